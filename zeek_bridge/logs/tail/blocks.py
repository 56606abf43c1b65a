"""Cuts the text of a log into blocks of whole records."""

import json
import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.lines import with_tabs
from zeek_bridge.logs.tail.bookmarks import Bookmark
from zeek_bridge.logs.tail.content import Content
from zeek_bridge.logs.tail.heads import SAMPLE_BYTES, Head, typical_time

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 8 << 20
CHECKED_BYTES = 256
PROBE_BYTES = 16_384


class Block(NamedTuple):
    """Whole lines of one log. `header + lines` can be parsed with nothing else known."""

    header: bytes  # The TSV header in force at the first line. For JSON, one line that cancels any header.
    lines: bytes

    def __bytes__(self) -> bytes:
        """The lines, after their header if they need one."""
        return self.header + self.lines if b"#fields" in self.header else self.lines


@dataclass(frozen=True)
class Cut:
    bookmark: Bookmark
    block: Block | None = None
    at_end: bool = False  # There are no more whole records for now.
    problem: str = ""  # Why a line was skipped, if one was.


class Diverged(Exception):
    """The text before the bookmark is not what was read there: this is another log."""


def next_cut(content: Content, head: Head, mark: Bookmark, size: int, *, finished: bool) -> Cut | None:
    """About `size` bytes from the bookmark on, or None if this copy of the log does not reach the bookmark.

    `finished` says that the log will not grow, so that a last line without a newline is all there will be.
    """
    content, known = head.lines_of(content), min(mark.offset, CHECKED_BYTES)
    for attempt in (size, max(size, MAX_LINE_BYTES)):
        available = content.window(mark.offset - known, known + attempt) - known
        if available < 0:
            return None
        end = _end_of_records(content, head, mark, available)
        if (at_end := available < attempt) or end:
            break
    if zlib.crc32(content.read(mark.offset - known, known)) != mark.checksum:
        raise Diverged

    def advanced(length: int, **changes: Any) -> Bookmark:
        offset = mark.offset + length
        checked = min(offset, CHECKED_BYTES)
        checksum = zlib.crc32(content.read(offset - checked, checked))
        return replace(mark, offset=offset, checksum=checksum, torn=False, **changes)

    if mark.skipping:
        return Cut(advanced(end or available, skipping=not end), at_end=at_end and not end)
    if not end and not at_end:
        return Cut(advanced(available, skipping=True), problem=f"is over {MAX_LINE_BYTES >> 20} MB long")
    if not end and not (available and finished):
        return Cut(mark, at_end=True)

    header = mark.header_in_force() or head.header
    lines = content.read(mark.offset, end or available)
    if not end:
        if not _is_whole(lines, header, head):  # The bookmark stays before it, in case the log does grow.
            return Cut(replace(mark, torn=True), at_end=True, problem="" if mark.torn else "is cut short")
        lines, end = lines + b"\n", available

    last_header = header.after(lines)
    bookmark = advanced(
        end,
        time=typical_time(lines[-SAMPLE_BYTES:].partition(b"\n")[2]) or mark.time or head.time,
        header=""
        if last_header == head.header and not head.is_headless
        else bytes(last_header).decode("latin-1"),
    )
    return Cut(bookmark, Block(bytes(header), lines), at_end)


def _end_of_records(content: Content, head: Head, mark: Bookmark, available: int) -> int:
    """How many of the available bytes are whole records, or the rest of a line that is being skipped."""
    if mark.skipping:
        return content.read(mark.offset, available).find(b"\n") + 1
    # Finding the end first lets the block be read at its exact size, and so never be copied.
    for start in (max(0, available - PROBE_BYTES), 0):
        text = content.read(mark.offset + start, available - start)
        if head.record_start != b"\n" and text.endswith((b"\n]\n", b"\n}\n")):
            return available
        if (last := text.rfind(head.record_start)) >= 0:
            return start + last + 1
    return 0


def _is_whole(line: bytes, header: Header, head: Head) -> bool:
    if head.record_start != b"\n" or line.startswith(b"#") or not line.strip(b" \t\r\0]"):
        return True  # The parser is the judge of these.
    if header.fields:
        cells = with_tabs(line, header.separator).split(b"\t")
        return len(cells) == len(header.fields) and bool(cells[-1] or not header.empty_field)
    try:
        json.loads(line if line.startswith(b"[{") else line[line.find(b"{") :].rstrip(b"]"))
    except (ValueError, RecursionError):
        return False
    return True

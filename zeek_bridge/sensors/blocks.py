"""Cuts the text of a log into blocks of whole records."""

import json
import zlib
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from zeek_bridge.sensors.bookmarks import Bookmark
from zeek_bridge.sensors.content import Content
from zeek_bridge.sensors.header import Header
from zeek_bridge.sensors.heads import SAMPLE_BYTES, Head, typical_time

BLOCK_BYTES = 8 << 20
MAX_LINE_BYTES = 8 << 20
CHECKED_BYTES = 256


class Block(NamedTuple):
    """Whole lines of one log. `header + lines` can be parsed with nothing else known."""

    header: bytes  # The TSV header in force at the first line. For JSON, one line that cancels any header.
    lines: bytes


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
    known = min(mark.offset, CHECKED_BYTES)
    before = content.read(mark.offset - known, known)
    if len(before) < known:
        return None
    if zlib.crc32(before) != mark.checksum:
        raise Diverged

    def advanced(text: bytes, **changes: Any) -> Bookmark:
        checksum = zlib.crc32((before + text[-CHECKED_BYTES:])[-CHECKED_BYTES:])
        return replace(mark, offset=mark.offset + len(text), checksum=checksum, torn=False, **changes)

    for attempt in (size, max(size, MAX_LINE_BYTES)):
        text = content.read(mark.offset - known, known + attempt)
        at_end = len(text) < known + attempt
        end = _end_of_records(text, known, head, mark)
        if end or at_end:
            break

    if mark.skipping:
        return Cut(advanced(text[known : end or None], skipping=not end), at_end=at_end and not end)
    if not end and not at_end:
        return Cut(advanced(text[known:], skipping=True), problem=f"is over {MAX_LINE_BYTES >> 20} MB long")

    header = Header().after(mark.header.encode("latin-1")) if mark.header else head.header
    if end:
        lines = consumed = text[known:end]
        at_end = at_end and end == len(text)
    elif not (rest := text[known:]) or not finished:
        return Cut(mark, at_end=True)
    elif _is_whole(rest, header, head):
        lines, consumed = rest + b"\n", rest
    else:  # The bookmark stays before the line, in case the log grows after all.
        return Cut(replace(mark, torn=True), at_end=True, problem="" if mark.torn else "is cut short")

    last_header = header.after(lines)
    bookmark = advanced(
        consumed,
        time=max(mark.time or head.time, typical_time(lines[-SAMPLE_BYTES:].partition(b"\n")[2])),
        header="" if last_header == head.header else bytes(last_header).decode("latin-1"),
    )
    return Cut(bookmark, Block(bytes(header), lines), at_end)


def _end_of_records(text: bytes, start: int, head: Head, mark: Bookmark) -> int:
    if mark.skipping:
        return text.find(b"\n", start) + 1
    if head.record_start != b"\n" and text.endswith((b"\n]\n", b"\n}\n"), start):
        return len(text)
    return text.rfind(head.record_start, start) + 1


def _is_whole(line: bytes, header: Header, head: Head) -> bool:
    if head.record_start != b"\n" or line.startswith(b"#") or not line.strip(b" \t\r\0]"):
        return True  # The parser is the judge of these.
    if header.fields:
        return line.count(header.separator) == len(header.fields) - 1 and not line.endswith(header.separator)
    try:
        json.loads(line[line.find(b"{") :].rstrip(b"]"))
    except (ValueError, RecursionError):
        return False
    return True

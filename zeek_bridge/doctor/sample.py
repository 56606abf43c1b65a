"""Reads a bounded part from the end of the newest logs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.tail.blocks import Block
from zeek_bridge.logs.tail.content import Content, Plain, content_of
from zeek_bridge.logs.tail.heads import Head, Kind, read_head

SAMPLE_BYTES = 32 << 20  # Of each kind of log.
MAX_LOGS = 24
MAX_FILES = 300  # To look into: Zeek's folder holds many other logs.
MAX_UNPACKED_BYTES = 512 << 20  # A gzip file's end can only be reached from its start.


@dataclass
class Sample:
    blocks: list[Block] = field(default_factory=list)  # Newest first.
    text_bytes: int = 0
    is_cut: bool = False  # Whether older records were left unread.


def read_sample(kind: Kind, newest_first: Sequence[str], named: Sequence[str]) -> Sample:
    """Passes over files of other kinds, unless they were `named` outright."""
    sample, logs = Sample(), set()
    for path in newest_first[:MAX_FILES]:
        with Path(path).open("rb") as file:
            content = content_of(file.fileno())
            text, head = read_head(content, finished=True, thorough=path in named)
            header = head.header if head else Header().after(text)
            if not (kind.shows_in(text, header) or (path in named and kind.may_follow(text))):
                if path in named and (head or not kind.is_only_begun(text, header, growing=True)):
                    raise UserError(kind.refusal(path, text, header))
                continue
            if not head or head.fingerprint in logs:  # Rotation leaves copies.
                continue
            lines, is_whole = _last_records(content, head, SAMPLE_BYTES - sample.text_bytes, Path(path))
        logs.add(head.fingerprint)
        sample.blocks.append(Block(bytes(head.header), lines))
        sample.text_bytes += len(lines)
        sample.is_cut = not is_whole or len(logs) == MAX_LOGS or sample.text_bytes >= SAMPLE_BYTES
        if sample.is_cut:
            break
    return sample


def _last_records(content: Content, head: Head, size: int, path: Path) -> tuple[bytes, bool]:
    """Up to `size` bytes of whole records, and whether those are all that the log has."""
    is_plain = isinstance(content, Plain)
    start = offset = max(0, content.unread_bytes(0, path.stat().st_size) - size) if is_plain else 0
    text = b""
    while offset - start < MAX_UNPACKED_BYTES and (length := content.window(offset, SAMPLE_BYTES)):
        text, offset = (text + content.read(offset, length))[-size:], offset + length
    is_whole = len(text) == offset
    first = 0 if is_whole else text.find(head.record_start) + 1
    return text[first : text.rfind(b"\n") + 1 or None], is_whole

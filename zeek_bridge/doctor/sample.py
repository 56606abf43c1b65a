"""Reads a bounded part from the end of the newest logs."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field

from zeek_bridge.logs.tail.blocks import Block
from zeek_bridge.logs.tail.catalogue import Catalogue
from zeek_bridge.logs.tail.copies import Copy, Replaced
from zeek_bridge.logs.tail.recognition import Kind

SAMPLE_BYTES = 32 << 20  # Of each kind of log.
COMPANION_BYTES = 1 << 20  # Of each log that accompanies it.
MAX_LOGS = 24
MAX_UNPACKED_BYTES = 512 << 20  # A packed file's end can only be reached from its start.


@dataclass
class Sample:
    blocks: list[Block] = field(default_factory=list)  # Newest first.
    companions: list[Block] = field(default_factory=list)
    text_bytes: int = 0
    is_cut: bool = False  # Whether older records were left unread.
    obstacles: dict[str, str] = field(default_factory=dict)  # Files that are not read well, each with why.


def read_sample(kind: Kind, patterns: Sequence[str]) -> Sample:
    """From the files that `run` would read."""
    with closing(Catalogue(kind, patterns, {}, follow=True)) as catalogue:
        sample, logs, companions = Sample(obstacles=dict(catalogue.obstacles)), set(), set()
        copies = sorted(catalogue.copies(), key=lambda copy: (copy.status.st_mtime, copy.path), reverse=True)
    for copy in copies:
        with closing(copy), suppress(OSError, Replaced):  # It may have been rotated away just now.
            if copy.is_companion and copy.name not in companions:
                companions.add(copy.name)
                sample.companions.append(_last_records(copy, COMPANION_BYTES)[0])
            elif not (copy.is_companion or sample.is_cut or copy.log in logs):  # Rotation leaves copies.
                block, is_whole = _last_records(copy, SAMPLE_BYTES - sample.text_bytes)
                logs.add(copy.log)
                sample.blocks.append(block)
                sample.text_bytes += len(block.lines)
                sample.is_cut = not is_whole or len(logs) == MAX_LOGS or sample.text_bytes >= SAMPLE_BYTES
    return sample


def _last_records(copy: Copy, size: int) -> tuple[Block, bool]:
    """Up to `size` bytes of whole records, and whether those are all that the log has."""
    assert copy.head
    content = copy.head.lines_of(copy.open())
    start = offset = 0 if copy.is_packed else max(0, content.unread_bytes(0, copy.status.st_size) - size)
    text = b""
    while offset - start < MAX_UNPACKED_BYTES and (length := content.window(offset, SAMPLE_BYTES)):
        text, offset = (text + content.read(offset, length))[-size:], offset + length
    is_whole = len(text) == offset
    first = 0 if is_whole else text.find(copy.head.record_start) + 1
    return Block(bytes(copy.head.header), text[first : text.rfind(b"\n") + 1 or None]), is_whole

"""The text of a log, read by offset, whether it is a plain file, a gzip file or a pipe."""

import os
import select
from collections import deque
from contextlib import suppress
from typing import Protocol

from isal import isal_zlib

GZIP_MAGIC = b"\x1f\x8b"
CHUNK_BYTES = 1 << 20

# Logs pack 5 to 50 times, one line repeated about 300 times, and gzip can reach 1,032.
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE_BYTES = 32 << 20


class Content(Protocol):
    complete: bool  # Whether a read has reached an end that the format itself marks.
    damage: str  # Why no more can be read, if that is so.

    def window(self, offset: int, size: int) -> int:
        """Makes up to `size` bytes readable, and says how many there are. Windows never move back."""

    def read(self, offset: int, size: int) -> bytes:
        """Text within the last window."""

    def unread_bytes(self, offset: int, file_bytes: int) -> int: ...


def content_of(descriptor: int) -> Content:
    return Gzip(descriptor) if os.pread(descriptor, 2, 0) == GZIP_MAGIC else Plain(descriptor)


class Plain:
    """A plain file, less the NUL bytes that lead it when a writer kept its place through a truncation."""

    complete = False
    damage = ""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.start = 0
        if os.pread(descriptor, 1, 0) == b"\0":
            with suppress(OSError):  # Raised where the file is all hole.
                self.start = os.lseek(descriptor, 0, os.SEEK_DATA)
            while (chunk := self.read(0, CHUNK_BYTES)).startswith(b"\0"):
                self.start += len(chunk) - len(chunk.lstrip(b"\0"))

    def window(self, offset: int, size: int) -> int:
        return max(0, min(size, os.fstat(self._descriptor).st_size - self.start - offset))

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._descriptor, size, self.start + offset)

    def unread_bytes(self, offset: int, file_bytes: int) -> int:
        return file_bytes - self.start - offset


class _Sequential:
    """Text that comes only in order. What has been fetched is kept until a window starts beyond it."""

    def __init__(self, descriptor: int) -> None:
        self.complete = False
        self.damage = ""
        self._descriptor = descriptor
        self._chunks: deque[tuple[int, bytes]] = deque()  # Each with its offset.
        self._fetched = 0

    def window(self, offset: int, size: int) -> int:
        while self._chunks and self._chunks[0][0] + len(self._chunks[0][1]) <= offset:
            self._chunks.popleft()
        while (wanted := offset + size - self._fetched) > 0 and (
            chunk := self._fetch(min(wanted, CHUNK_BYTES))
        ):
            if self._fetched + len(chunk) > offset:
                self._chunks.append((self._fetched, chunk))
            self._fetched += len(chunk)
        return max(0, min(size, self._fetched - offset))

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(
            memoryview(chunk)[max(0, offset - start) : max(0, offset + size - start)]
            for start, chunk in self._chunks
        )

    def _fetch(self, size: int) -> bytes:
        raise NotImplementedError


class Gzip(_Sequential):
    """A gzip file of any number of members, which may still be growing."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor)
        self._member = isal_zlib.decompressobj(wbits=31)
        self._consumed = 0

    def _fetch(self, size: int) -> bytes:
        while not self.damage:
            packed = os.pread(self._descriptor, size // 8 + 1024, self._consumed)
            self.complete = self._member.eof and not packed.startswith(GZIP_MAGIC[:1])
            if self.complete:
                break
            if self._member.eof:
                self._member = isal_zlib.decompressobj(wbits=31)
            try:
                text = self._member.decompress(packed, size)
            except isal_zlib.error:  # type: ignore[misc]
                self.damage = "it is corrupt"
                break
            left_over = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            self._consumed += len(packed) - len(left_over)
            if self._fetched > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * self._consumed:
                self.damage = f"it unpacks to over {MAX_EXPANSION} times its size"
            elif text or not packed:
                return text
        return b""

    def unread_bytes(self, offset: int, file_bytes: int) -> int:
        return file_bytes * self._fetched // max(1, self._consumed) - offset


class Pipe(_Sequential):
    def __init__(self, descriptor: int, *, wait: bool) -> None:
        super().__init__(descriptor)
        self._timeout_s = None if wait else 0

    def _fetch(self, size: int) -> bytes:
        if self.complete or not select.select([self._descriptor], [], [], self._timeout_s)[0]:
            return b""
        text = os.read(self._descriptor, size)
        self.complete = not text
        return text

    def unread_bytes(self, offset: int, file_bytes: int) -> int:
        return self._fetched - offset

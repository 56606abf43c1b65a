"""The text of a log, read by offset, whether it is a plain file, a packed file or a pipe."""

import bz2
import lzma
import os
import re
import select
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

import lz4.frame
from isal import igzip_lib

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_BYTES = 1 << 20

# Logs pack 5 to 100 times. One line repeated packs about 300 times with gzip, and far more with the others.
MAX_EXPANSION = 500
EXPANSION_ALLOWANCE_BYTES = 32 << 20
MAX_DICTIONARY_BYTES = 1 << 27  # An archive says how much memory it needs. `xz -9` asks for half of this.


class Packing(NamedTuple):
    name: str
    suffix: str
    magic: re.Pattern[bytes]
    unpacker: Callable[[], Any]  # Each has the interface of `bz2.BZ2Decompressor`.
    error: type[Exception]


PACKINGS = (
    Packing(
        "gzip",
        "gz",
        re.compile(rb"\x1f\x8b"),
        lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP),
        igzip_lib.IsalError,  # type: ignore[arg-type]
    ),
    Packing(
        "zstd",
        "zst",
        re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # pzstd starts with a frame to skip.
        lambda: zstd.ZstdDecompressor(
            options={zstd.DecompressionParameter.window_log_max: MAX_DICTIONARY_BYTES.bit_length() - 1}
        ),
        zstd.ZstdError,
    ),
    Packing(
        "xz",
        "xz",
        re.compile(rb"\xfd7zXZ\0"),
        lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ, MAX_DICTIONARY_BYTES),
        lzma.LZMAError,
    ),
    Packing("bzip2", "bz2", re.compile(rb"BZh[1-9]"), bz2.BZ2Decompressor, OSError),
    Packing("lz4", "lz4", re.compile(rb"\x04\x22\x4d\x18"), lz4.frame.LZ4FrameDecompressor, RuntimeError),
)


def packing_of(start: bytes) -> Packing | None:
    return next((packing for packing in PACKINGS if packing.magic.match(start)), None)


class Content(Protocol):
    @property
    def complete(self) -> bool:
        """Whether a read has reached an end that the format itself marks."""

    @property
    def damage(self) -> str:
        """Why no more can be read, if that is so."""

    def window(self, offset: int, size: int) -> int:
        """Makes up to `size` bytes readable, and says how many there are. Windows never move back."""

    def read(self, offset: int, size: int) -> bytes:
        """Text within the last window."""

    def unread_bytes(self, offset: int, file_bytes: int) -> int: ...


def content_of(descriptor: int) -> Content:
    packing = packing_of(os.pread(descriptor, 8, 0))
    return Packed(descriptor, packing) if packing else Plain(descriptor)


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


class Packed(_Sequential):
    """A packed file of any number of members, which may still be growing."""

    def __init__(self, descriptor: int, packing: Packing) -> None:
        super().__init__(descriptor)
        self._packing = packing
        self._member = packing.unpacker()
        self._consumed = 0
        self._may_have_more = False  # Whether the last call stopped at its limit.

    def _fetch(self, size: int) -> bytes:
        while not self.damage:
            if self._member.eof and not self._next_member():
                break
            is_hungry = self._member.needs_input or not self._may_have_more
            packed = os.pread(self._descriptor, size // 8 + 1024, self._consumed) if is_hungry else b""
            try:
                text: bytes = self._member.decompress(packed, size)
            except self._packing.error:
                self.damage = "it is corrupt"
                break
            self._consumed += len(packed) - (len(self._member.unused_data or b"") if self._member.eof else 0)
            self._may_have_more = bool(text)
            if self._fetched > EXPANSION_ALLOWANCE_BYTES + MAX_EXPANSION * self._consumed:
                self.damage = f"it unpacks to over {MAX_EXPANSION} times its size"
            elif text or (is_hungry and not packed and not self._member.eof):
                return text
        return b""

    def _next_member(self) -> bool:
        """Padding may follow the last. Anything else must be a member, or it will show as damage."""
        self.complete = not os.pread(self._descriptor, 1, self._consumed).strip(b"\0 \r\n")
        if not self.complete:
            self._member = self._packing.unpacker()
        return not self.complete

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


class WithLineFeeds:
    """Text whose lines end in a carriage return alone, as some spreadsheets save it."""

    def __init__(self, content: Content) -> None:
        self._content = content
        self.window, self.unread_bytes = content.window, content.unread_bytes

    @property
    def complete(self) -> bool:
        return self._content.complete

    @property
    def damage(self) -> str:
        return self._content.damage

    def read(self, offset: int, size: int) -> bytes:
        return self._content.read(offset, size).replace(b"\r", b"\n")

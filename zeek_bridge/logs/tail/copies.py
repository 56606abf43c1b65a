"""One file that holds a log. During rotation a log has several: renamed, copied, half packed."""

import os
import time

from zeek_bridge.logs.tail.content import Content, Packed, Plain, content_of
from zeek_bridge.logs.tail.heads import Head, read_head

QUIET_S = 300  # A file that has not changed for this long is taken to be finished, until it does change.
TYPICAL_EXPANSION = 6
_WITNESS_BYTES = 8192


class Replaced(Exception):
    """The file no longer holds the log that it held."""


class Copy:
    """Kept open while it may grow, so that it can be drained wherever it is moved, or once deleted."""

    def __init__(self, path: str, status: os.stat_result) -> None:
        self.path = path
        self.status = status
        self.head: Head | None = None
        self.log = ""  # The identity of its log, if that is of the kind wanted.
        self.is_wanted = False  # Whether it is of that kind, even if it has no record yet.
        self.name = ""  # That of the kind, or of a log that accompanies it, as dns does conn.
        self.is_companion = False
        self.is_packed = False
        self.is_damaged = False
        self.content: Content | None = None
        self.checked_version: tuple[int, int] | None = None  # Its version when it last had nothing to give.
        self._descriptor: int | None = None
        self._witness = (0, 0, 0)  # The offset, length and hash of its first bytes.

    @property
    def version(self) -> tuple[int, int]:
        return self.status.st_size, self.status.st_ctime_ns

    @property
    def is_quiet(self) -> bool:
        return abs(time.time() - self.status.st_mtime) > QUIET_S

    def identify(self, *, finished: bool, thorough: bool) -> bytes:
        """Reads the head, and returns the text that it came from."""
        try:
            content = self._open()
            self.is_packed = isinstance(content, Packed)
            start = content.start if isinstance(content, Plain) else 0
            before = self._first_bytes(start, _WITNESS_BYTES)
            text, self.head = read_head(content, finished=finished, thorough=thorough)
            after = self._first_bytes(start, _WITNESS_BYTES)
        finally:
            self.close()
        if not after.startswith(before):
            raise Replaced
        self._witness = start, len(after), hash(after)
        self.is_damaged = bool(content.damage) or (
            self.is_packed and finished and not (text or content.complete)
        )
        return text

    def open(self) -> Content:
        content = self.content or self._open()
        self.verify()
        return content

    def verify(self) -> None:
        """Checks that the file has not been truncated and written anew. Call it after reading."""
        start, length, expected = self._witness
        if hash(self._first_bytes(start, length)) != expected:
            raise Replaced

    def refresh(self) -> None:
        if self._descriptor is not None:
            self.status = os.fstat(self._descriptor)
        elif self.may_have(status := os.stat(self.path)):  # noqa: PTH116
            self.status = status
        else:
            raise Replaced

    def may_have(self, status: os.stat_result) -> bool:
        """Whether a status can be this file's. A changed archive may be a new one on a reused inode."""
        is_changed = (status.st_size, status.st_ctime_ns) != self.version
        return os.path.samestat(status, self.status) and not (
            self.is_packed and is_changed and not self.content
        )

    def unread_bytes(self, offset: int) -> int:
        if self.content:
            return max(0, self.content.unread_bytes(offset, self.status.st_size))
        return max(0, self.status.st_size * (TYPICAL_EXPANSION if self.is_packed else 1) - offset)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = self.content = None

    def _open(self) -> Content:
        self.close()
        self._descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        if not os.path.samestat(os.fstat(self._descriptor), self.status):
            raise Replaced
        self.content = content_of(self._descriptor)
        return self.content

    def _first_bytes(self, start: int, length: int) -> bytes:
        assert self._descriptor is not None
        return os.pread(self._descriptor, length, start)

"""Keeps track of which files hold logs of one kind, and which of those have changed."""

import errno
import heapq
import os
import re
import stat
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.tail.copies import Copy, Replaced
from zeek_bridge.logs.tail.discovery import Discovery
from zeek_bridge.logs.tail.heads import BACKWARDS, Head
from zeek_bridge.logs.tail.recognition import Kind, is_headless

SWEEP_S = 30  # How often every file is looked at. In between, only the active ones are.
ACTIVE_FILES = 128
MAX_OPEN_FILES = 128
MAX_HEADERS = 64
MAX_OBSTACLES = 10


class Catalogue:
    def __init__(
        self, kind: Kind, patterns: Sequence[str], headers: dict[str, Header], *, follow: bool
    ) -> None:
        self.headers = headers  # The latest of each name and width, for files that have lost theirs.
        self._header_times: dict[str, float] = {}
        self._has_all_headers = self._saw_every_file = False
        self._headless: list[Copy] = []
        self.obstacles: dict[str, str] = {}  # The first few files that were passed over, each with the cause.
        self._kind = kind
        self._follow = follow
        self._discovery = Discovery(patterns, kind.other_names, follow=follow, siblings=kind.siblings)
        self._named = self._discovery.named()
        self._complaints = Complaints()
        self._copies: dict[tuple[int, int], Copy] = {}  # By device and inode.
        self._active: list[Copy] = []
        self._open: dict[Copy, None] = {}  # Least recently read first.
        self._next_sweep = 0.0
        self._stale = False
        self._starting = True
        self.changed: set[Copy] = set()  # Copies that may have something new.
        self.sweep()
        self._starting = False

    def logs(self) -> dict[str, float]:
        """Every log that has a copy, with the time at which it starts."""
        return {copy.log: copy.head.time for copy in self._copies.values() if copy.log and copy.head}

    def poll(self) -> bool:
        """Brings `changed` up to date, and says whether the set of files may be different."""
        if self._follow:
            for copy in {*self._active, *self._open}:
                self._refresh(copy)
            self._stale |= self._discovery.changed() or time.monotonic() > self._next_sweep
        if stale := self._stale:
            self.sweep()
        return stale

    def copies(self) -> list[Copy]:
        return [copy for copy in self._copies.values() if copy.log]

    def is_complete(self) -> bool:
        """Whether the last sweep could look everywhere, so that a log that it missed is really gone."""
        return self._saw_every_file and self._discovery.saw_every_folder

    def is_current(self) -> bool:
        """False from when a file is found to have moved or been replaced until the next sweep."""
        return not self._stale

    def sweep(self) -> None:
        self._stale, self._next_sweep = False, time.monotonic() + SWEEP_S
        known, self._copies = self._copies, {_inode(copy.status): copy for copy in self._open}
        self._has_all_headers, self._headless, self._saw_every_file = False, [], True
        found = {
            pattern: [copy for path in paths if (copy := self._examine(path, known))]
            for pattern, paths in self._discovery.find().items()
        }
        self._has_all_headers = True
        for copy in self._headless:
            self._examine(copy.path, known)
        if self._starting:
            self._require_logs(found)
        self.changed &= set(self._copies.values())
        candidates = (copy for copy in self._copies.values() if copy.log or not copy.head)
        self._active = heapq.nlargest(ACTIVE_FILES, candidates, key=lambda copy: copy.status.st_mtime)

    def hold(self, copy: Copy) -> None:
        """Notes that a copy is being read, and closes the idlest if too many are open."""
        self._open.pop(copy, None)
        self._open[copy] = None
        if len(self._open) > MAX_OPEN_FILES:
            self.release(next(iter(self._open)))

    def release(self, copy: Copy) -> None:
        self._open.pop(copy, None)
        copy.close()

    def discard(self, copy: Copy, error: OSError | Replaced) -> None:
        """Forgets a file, so that the next sweep examines whatever is there afresh."""
        self.release(copy)
        self.changed.discard(copy)
        if copy in self._active:
            self._active.remove(copy)
        if isinstance(error, FileNotFoundError | Replaced):
            self._copies.pop(_inode(copy.status), None)
            self._stale = True
        else:  # The log is still there, and the next sweep tries it again.
            self._unreadable(copy.path, error)

    def close(self) -> None:
        for copy in list(self._open):
            self.release(copy)

    def _require_logs(self, found: dict[str, list[Copy]]) -> None:
        """Companions alone are not enough. Just after a rotation, a folder's only log may be empty."""
        has_flows = any(copy.is_wanted and not copy.is_companion for copy in self._copies.values())
        for pattern, copies in found.items():
            for copy in copies:
                if copy.is_companion and copy.path in self._named and copy.head and not has_flows:
                    raise UserError(self._kind.refusal(pattern, b"", copy.head.header))
            if not self._follow and not any(
                (copy.is_wanted and has_flows) or not copy.status.st_size for copy in copies
            ):
                causes = [
                    f"; {path!a} is passed over, since {cause}" for path, cause in self.obstacles.items()
                ]
                raise UserError(f"found no {self._kind.description} in {pattern}{''.join(causes[:1])}")

    def _refresh(self, copy: Copy) -> None:
        version = copy.version
        try:
            copy.refresh()
        except (OSError, Replaced) as error:
            self.discard(copy, error)
            return
        if not copy.log:
            self._stale |= copy.version != version
        elif copy.version != copy.checked_version or (copy.content and copy.is_quiet):
            self.changed.add(copy)

    def _examine(self, path: str, known: dict[tuple[int, int], Copy]) -> Copy | None:
        try:
            status = os.stat(path)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode):
                return None
            copy = self._copies.get(_inode(status)) or known.get(_inode(status))
            if not (copy and copy.may_have(status)):
                copy = Copy(path, status)
            copy.path, copy.status = path, status
            if not copy.log and copy.version != copy.checked_version:
                self._identify(copy)
        except (FileNotFoundError, Replaced):
            return None
        except OSError as error:
            self._saw_every_file = False
            self._unreadable(path, error)
            return None
        self._copies[_inode(status)] = copy
        if copy.log and copy.version != copy.checked_version:
            self.changed.add(copy)
        return copy

    def _identify(self, copy: Copy) -> None:
        is_named = copy.path in self._named
        text = copy.identify(finished=not self._follow, thorough=is_named)
        header = copy.head.header if copy.head else Header().after(text[: text.rfind(b"\n") + 1])
        if copy.head and is_headless(text, header):
            if not self._has_all_headers:
                self._headless.append(copy)
                return
            header = self._earlier_header(copy.path, text) or header
            copy.head = replace(copy.head, header=header, is_headless=True)
        copy.name = self._kind.recognise(text, header, is_named=is_named)
        if copy.name == self._kind.name and copy.head and copy.head.runs_backwards:
            if is_named and self._starting:
                raise UserError(f"cannot read {self._named[copy.path]}: {BACKWARDS}")
            copy.is_wanted, copy.checked_version = False, copy.version
            self._pass_over(copy, BACKWARDS)
            return
        copy.is_wanted, copy.is_companion = bool(copy.name), copy.name in self._kind.companions
        if copy.is_wanted and copy.head:
            copy.log = copy.head.fingerprint
            self._note(copy, copy.head)
            return
        copy.checked_version = copy.version
        obstacle = "" if copy.is_wanted else self._kind.obstacle(copy.path, text, header)
        if copy.is_damaged:
            self._unreadable(copy.path, OSError(errno.EIO, "its packed data is damaged"))
        elif is_named and not copy.is_wanted:
            if not copy.head and self._kind.is_only_begun(text, header, growing=self._follow):
                copy.is_wanted = True
            elif self._starting:
                raise UserError(self._kind.refusal(self._named[copy.path], text, header))
            else:
                self._pass_over(copy, obstacle or f"it is not a {self._kind.description}")
        elif obstacle:
            self._pass_over(copy, obstacle)

    def _note(self, copy: Copy, head: Head) -> None:
        key = _header_key(copy.path, len(head.header.fields))
        is_newest = head.time >= self._header_times.get(key, 0)
        has_room = key in self.headers or len(self.headers) < MAX_HEADERS
        if head.header.fields and not head.is_headless and is_newest and has_room:
            self.headers[key], self._header_times[key] = head.header, head.time

    def _earlier_header(self, path: str, text: bytes) -> Header | None:
        """After `copytruncate`, Zeek writes rows and no header. An earlier log of the name had it."""
        widths = (row.count(b"\t") + 1 for row in text.split(b"\n", 2)[:2])
        return next(filter(None, (self.headers.get(_header_key(path, width)) for width in widths)), None)

    def _pass_over(self, copy: Copy, cause: str) -> None:
        if len(self.obstacles) < MAX_OBSTACLES:
            self.obstacles[copy.path] = cause
        self._complaints.warn(f"Passing over a file, since {cause}", copy.path)

    def _unreadable(self, path: str, error: OSError) -> None:
        is_folder_closed = not self._discovery.saw_every_folder
        if self._starting and path in self._named and not (self._follow and is_folder_closed):
            raise UserError(f"cannot read {self._named[path]}: {error.strerror}") from error
        self._complaints.warn(f"Cannot read a file ({error.strerror})", path)


def _header_key(path: str, width: int) -> str:
    """`conn.log` and its rotated forms share the letters before the first dot or digit."""
    return f"{re.split(r'[.0-9]', Path(path).name)[0].rstrip('_-')[:32]}/{width}"


def _inode(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino

"""Finds the files that patterns name, and notices cheaply when that may have changed."""

import fnmatch
import glob
import heapq
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.tail.content import PACKINGS

STDIN = "-"
ACTIVE_FOLDERS = 32  # How many of the most recently changed folders each poll looks at.
MAX_DEPTH = 32
MTIME_RESOLUTION_NS = 2_000_000_000  # A folder can change again this soon and keep its modification time.

_SENSOR = "?sensor="
_STATE_FILE, _STATE_FOLDERS = "state.db", frozenset({"checkpoint", "models"})
_TWIN_PREFIX = "json_streaming_"  # That package writes every record a second time, beside the usual log.
_DAY = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"
_PACKED = rf"(?:\.(?:{'|'.join(packing.suffix for packing in PACKINGS)}))?$"
_ANY_NAME = re.compile("")


def by_sensor(patterns: Sequence[str], default: str = "") -> dict[str, list[str]]:
    """The patterns of each sensor. One that ends in `?sensor=NAME` names its own."""
    grouped: dict[str, list[str]] = {}
    for pattern in patterns:
        path, _, name = pattern.partition(_SENSOR)
        grouped.setdefault(unquote(name) or default, []).append(path)
    return grouped


def without_sensor(pattern: str) -> str:
    return pattern.partition(_SENSOR)[0]


def is_glob(pattern: str) -> bool:
    return glob.has_magic(pattern) and not os.path.lexists(pattern)


def fixed_folder(pattern: str) -> Path:
    """The deepest folder that a pattern names outright."""
    path = Path(pattern).expanduser()
    if is_glob(pattern):
        return Path(*takewhile(lambda part: not is_glob(part), path.parent.parts))
    return path if _is_folder(path) else path.parent


@dataclass(frozen=True)
class _Listing:
    version: tuple[int, int] | None  # Modification time and inode, or None if the folder is absent.
    settled: bool
    files: dict[str, int]  # Names and inodes.
    folders: frozenset[str]
    is_barred: bool = False


class Discovery:
    """A folder is listed again only when it has changed, so thousands of archives cost little."""

    def __init__(
        self,
        patterns: Sequence[str],
        other_names: re.Pattern[str],
        *,
        follow: bool,
        siblings: Sequence[str] = (),
    ) -> None:
        """Where a name has the first of `siblings`, files with the others in its place are found too."""
        self._siblings = siblings
        self._other_names = other_names
        self._follow = follow
        self._listings: dict[str, _Listing] = {}
        self._visited: dict[str, _Listing] = {}
        self._active: list[str] = []
        self.saw_every_folder = True
        self._twinned: set[str] = set()
        self._complaints = Complaints()
        self._patterns = {Path(pattern).expanduser().absolute(): pattern for pattern in patterns}
        for path, pattern in self._patterns.items():
            if follow and _is_absent(folder := fixed_folder(pattern)):
                raise UserError(f"cannot follow {pattern}: there is no folder {folder}")
            if not follow and not is_glob(pattern) and _is_absent(path):
                raise UserError(f"cannot read {pattern}: there is no such file or folder")

    def named(self) -> dict[str, str]:
        """The paths that were given as single files, each with the pattern as it was given."""
        paths = self._patterns.items()
        return {
            str(path): pattern for path, pattern in paths if not is_glob(pattern) and not _is_folder(path)
        }

    def find(self) -> dict[str, list[str]]:
        """The files of each pattern."""
        self._visited, self.saw_every_folder = {}, True
        found = {
            pattern: list(dict.fromkeys(self._files(path, pattern)))
            for path, pattern in self._patterns.items()
        }
        self._listings = self._visited
        self._twinned &= self._listings.keys()
        recency = {folder: (seen.version or (time.time_ns(),))[0] for folder, seen in self._listings.items()}
        roots = {str(fixed_folder(pattern).absolute()) for pattern in self._patterns.values()}
        self._active = [
            *{*heapq.nlargest(ACTIVE_FOLDERS, recency, key=recency.__getitem__), *roots} & {*recency}
        ]
        return found

    def changed(self) -> bool:
        """Whether an active folder has gained, lost or replaced an entry since the last call or `find`."""
        changed = False
        for folder in self._active:
            before, now = self._listings[folder], self._list(folder)
            changed |= now is not before and (now.files, now.folders) != (before.files, before.folders)
        return changed

    def _files(self, path: Path, pattern: str) -> Iterator[str]:
        if is_glob(pattern):
            root = fixed_folder(pattern).absolute()
            *inner, name = parts = path.relative_to(root).parts
            yield from self._matches(str(root), parts)
            if self._follow and inner and "**" not in inner:  # Such as every logger's conn.log.
                names = self._names(
                    fnmatch.translate(name.replace("*.log", "*.log*"))
                    if glob.has_magic(name)
                    else _rotated_names(name)
                )
                for folder in self._folders_at(root, inner):
                    yield from self._files_in(folder, names)
                    yield from self._archives(Path(folder), names)
        elif _is_folder(path):
            yield from self._matches(str(path), ("**",))
            if self._follow:
                yield from self._archives(path, _ANY_NAME)
        else:
            yield str(path)
            if not self._follow and len(self._siblings) > 1 and self._siblings[0] in path.name:
                yield from self._files_in(str(path.parent), self._names(_same_period(path.name), own=False))
            if self._follow:
                relatives = self._names(_rotated_names(path.name))
                yield from self._files_in(str(path.parent), relatives)
                yield from self._archives(path.parent, relatives)

    def _names(self, expression: str, *, own: bool = True) -> re.Pattern[str]:
        if len(self._siblings) > 1:
            words = self._siblings if own else self._siblings[1:]
            expression = expression.replace(self._siblings[0], f"(?:{'|'.join(words)})", 1)
        return re.compile(expression)

    def _archives(self, folder: Path, names: re.Pattern[str]) -> Iterator[str]:
        """Wherever ZeekControl and Zeek's supervisor take the logs of a folder."""
        places: list[tuple[Path, tuple[str, ...]]] = [(folder, ("log-queue",))]
        spool = Path(os.path.realpath(folder)).parent
        is_linked = folder.name == "current" and os.path.islink(folder)  # noqa: PTH114 (which never raises)
        if folder.name == "current":
            places.append((folder.parent, (_DAY,)))
            if is_linked:
                places.append((spool, ("logger*",)))
        elif spool.name == "spool":  # ZeekControl's own layout, which Malcolm's paths show.
            places.append((spool.parent / "logs", (_DAY,)))
        elif spool.parent.name == "spool":  # From Zeek 8.1 under systemd: var/spool/zeek and var/logs/zeek.
            places.append((spool.parent.parent / "logs" / spool.name, (_DAY,)))
        if is_linked or "spool" in (spool.name, spool.parent.name):
            places += [(spool, ("log-queue",)), (spool, ("tmp", "post-terminate-*"))]
        for root, parts in places:
            for place in self._folders_at(root, parts):
                yield from self._files_in(place, names)

    def _folders_at(self, root: Path, parts: Sequence[str]) -> list[str]:
        folders = [str(root)]
        for part in parts:
            folders = [inner for outer in folders for inner in self._folders_in(outer, part)]
        return folders

    def _matches(self, folder: str, parts: Sequence[str], depth: int = 0) -> Iterator[str]:
        part, *rest = parts
        if part == "**":
            yield from self._matches(folder, rest, depth) if rest else self._files_in(folder, _ANY_NAME)
            for inner in self._folders_in(folder, "*") if depth < MAX_DEPTH else ():
                if not _leads_back(inner):
                    yield from self._matches(inner, parts, depth + 1)
            return
        if not rest:
            yield from self._files_in(folder, self._names(fnmatch.translate(part)))
        for inner in self._folders_in(folder, part):
            yield from self._matches(inner, rest or ["**"], depth)

    def _folders_in(self, folder: str, pattern: str) -> list[str]:
        return [f"{folder}/{name}" for name in sorted(fnmatch.filter(self._list(folder).folders, pattern))]

    def _files_in(self, folder: str, pattern: re.Pattern[str]) -> list[str]:
        files = self._list(folder).files
        names = [name for name in files if pattern.match(name)]
        # This is remembered because conn.log is absent between a rotation and the next flow.
        if any(name.removeprefix(_TWIN_PREFIX) in files for name in files if name.startswith(_TWIN_PREFIX)):
            self._twinned.add(folder)
        if folder in self._twinned and pattern.match("conn.log"):
            names = [name for name in names if not name.startswith(_TWIN_PREFIX)]
        return [f"{folder}/{name}" for name in names]

    def _list(self, folder: str) -> _Listing:
        listing = self._listings.get(folder)
        try:
            status = os.stat(folder)  # noqa: PTH116 (pathlib would triple the cost of a poll)
            version = status.st_mtime_ns, status.st_ino
            if listing is None or listing.version != version or not listing.settled:
                settled = abs(time.time_ns() - status.st_mtime_ns) > MTIME_RESOLUTION_NS
                with os.scandir(folder) as scan:
                    entries = sorted((entry for entry in scan if entry.name[0] != "."), key=lambda e: e.name)
                folders = frozenset(entry.name for entry in entries if os.path.isdir(entry))  # noqa: PTH112
                files = {
                    entry.name: entry.inode()
                    for entry in entries
                    if entry.name not in folders and not self._other_names.match(entry.name)
                }
                if _STATE_FILE in files:  # Our own state is kept here, among the logs.
                    folders -= _STATE_FOLDERS
                listing = _Listing(version, settled, files, folders)
        except OSError as error:
            is_barred = not isinstance(error, FileNotFoundError | NotADirectoryError)
            if is_barred and not (listing and listing.is_barred):
                self._complaints.warn(f"Cannot list a folder ({error.strerror})", folder)
            self.saw_every_folder &= not is_barred
            listing = _Listing(None, False, {}, frozenset(), is_barred)
        self._listings[folder] = self._visited[folder] = listing
        return listing


def is_pipe(pattern: str) -> bool:
    pattern = without_sensor(pattern)
    try:
        return pattern == STDIN or stat.S_ISFIFO(Path(pattern).stat().st_mode)
    except OSError:
        return False


def _is_folder(path: Path) -> bool:
    return os.path.isdir(path)  # noqa: PTH112 (which never raises)


def _is_absent(path: Path) -> bool:
    """What cannot be looked at may well be there."""
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _leads_back(folder: str) -> bool:
    path = Path(folder)
    return path.is_symlink() and any(
        parent.resolve().is_relative_to(path.resolve()) for parent in path.parents
    )


def _same_period(name: str) -> str:
    """A name, packed or not. Logs that are rotated together differ in when they were opened."""
    before, *after = re.split(r"\d\d:\d\d:\d\d(?=-\d\d:)", re.sub(_PACKED, "", name), maxsplit=1)
    return r"[\d:]{8}".join(map(re.escape, [before, *after])) + _PACKED


def _rotated_names(name: str) -> str:
    """For eve.json: itself, eve.json.1, eve.json-20240501.gz, eve.2.json, eve-2024-05-01-13:00.json."""
    live = Path(re.sub(_PACKED, "", name))
    stem, suffix = re.escape(live.stem), re.escape(live.suffix)
    return rf"{stem}(?:[._-]+\d.*)?{suffix}(?:[._-]\d[\d_:.-]*)?{_PACKED}"

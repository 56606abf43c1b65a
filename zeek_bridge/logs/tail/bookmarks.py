"""How far each log has been read: the table behind a file source's positions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.schema import Positions

FORMAT = 1
MAX_BOOKMARKS = 50_000
_FORGOTTEN, _HEADERS, _COMPANIONS = "forgotten", "headers", "companions"
_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class Bookmark:
    offset: int = 0  # In the unpacked text.
    checksum: int = 0  # Of the text just before `offset`, which tells apart logs that only begin alike.
    time: float = 0.0  # About when the records there were written.
    header: str = ""  # The TSV header in force, if it is not the log's first.
    skipping: bool = False  # Whether `offset` is inside a line that is too long.
    torn: bool = False  # Whether the unfinished line at `offset` has been counted as bad.
    unfinished: bool = False  # Whether more was to come, so that losing the log leaves a gap.
    archive_bytes: int = 0  # The size of a packed copy that has nothing more to give.
    is_twin: bool = False  # Whether its records are read from another log, in another format.

    def header_in_force(self) -> Header | None:
        return Header().after(self.header.encode("latin-1")) if self.header else None


_BLANK = asdict(Bookmark())


class Bookmarks:
    """Bookmarks by log. Positions under another prefix belong to another source and are left alone."""

    def __init__(self, positions: Positions, prefix: str, limit: int = MAX_BOOKMARKS) -> None:
        self._prefix = prefix
        self._limit = limit
        self._changes: dict[str, Any] = {}
        stored = {
            key[len(prefix) :]: dict(value)
            for key, value in positions.items()
            if key.startswith(prefix) and value
        }
        if any(value.pop("format") > FORMAT for value in stored.values()):
            raise UserError("the log positions in this state were written by a newer zeek-bridge")
        self._forgotten: list[float] = stored.pop(_FORGOTTEN, {}).get("times", [])
        self._headers: dict[str, str] = stored.pop(_HEADERS, {})
        companions = stored.pop(_COMPANIONS, None)
        self.by_log = {log: Bookmark(**value) for log, value in stored.items()}
        # Release 0.2.0 read no companion logs. Their archives would describe flows that are long gone.
        reached = max((mark.time for mark in self.by_log.values()), default=0.0)
        self.companions_since: float = companions["since"] if companions else max(reached - _DAY_S, 0.0)
        self._has_stored_since = bool(companions)

    def get(self, log: str) -> Bookmark:
        return self.by_log.get(log) or Bookmark()

    def put(self, log: str, bookmark: Bookmark) -> None:
        if bookmark != self.get(log):
            self.by_log[log] = bookmark
            self._store(log, {key: value for key, value in asdict(bookmark).items() if value != _BLANK[key]})

    def headers(self) -> dict[str, Header]:
        """Those given to `keep_headers`."""
        return {name: Header().after(text.encode("latin-1")) for name, text in self._headers.items()}

    def keep_headers(self, headers: Mapping[str, Header]) -> None:
        texts = {name: bytes(header).decode("latin-1") for name, header in headers.items()}
        if texts != self._headers:
            self._headers = texts
            self._store(_HEADERS, texts)

    def was_forgotten(self, log: str, time: float) -> bool:
        """Whether a log dates from the period whose bookmarks were evicted, and so counts as read."""
        return (
            bool(self._forgotten)
            and log not in self.by_log
            and self._forgotten[0] <= time <= self._forgotten[1]
        )

    def is_overfull(self) -> bool:
        return len(self.by_log) > self._limit

    def evict(self, start_times: Mapping[str, float]) -> None:
        """Frees a tenth of the table: first the logs that are gone from `start_times`, then the oldest."""

        def worth(log: str) -> tuple[bool, bool, float]:
            return self.by_log[log].unfinished, log in start_times, self.by_log[log].time

        for log in sorted(self.by_log, key=worth)[: len(self.by_log) - self._limit * 9 // 10]:
            bookmark = self.by_log.pop(log)
            self._changes[self._prefix + log] = None
            if log in start_times:
                times = [*self._forgotten, start_times[log], bookmark.time]
                self._forgotten = [min(times), max(times)]
                self._store(_FORGOTTEN, {"times": self._forgotten})

    def take_changes(self) -> dict[str, Any]:
        if self._changes and not self._has_stored_since:
            self._store(_COMPANIONS, {"since": self.companions_since})
            self._has_stored_since = True
        changes, self._changes = self._changes, {}
        return changes

    def _store(self, key: str, value: dict[str, Any]) -> None:
        self._changes[self._prefix + key] = {"format": FORMAT, **value}

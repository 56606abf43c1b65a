"""Lets the daemon sleep until a log changes."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from watchdog import events
from watchdog.observers import Observer

from zeek_bridge.logs.tail.discovery import STDIN, fixed_folder, without_sensor

POLL_S = 0.25  # Notifications stop when ZeekControl moves its spool, and never come from network mounts.
REST_S = 5  # A busy log notifies of every line, which would cost a core. So after each change, only poll.

_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
]


class Wakeups(events.FileSystemEventHandler):
    """A context in which `wait` returns soon after any of the patterns' folders changes."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._patterns = [pattern for pattern in map(without_sensor, patterns) if pattern != STDIN]
        self._observer = Observer()
        self._woken = threading.Event()
        self._watch_again_at: float | None = None

    def __enter__(self) -> Self:
        self._observer.start()
        self._watch()
        return self

    def __exit__(self, *_: object) -> None:
        self._observer.stop()
        self._observer.join()

    def wait(self, timeout_s: float) -> None:
        """Returns when it is worth reading again: on a change, on `wake`, or when a poll is due."""
        if self._watch_again_at is not None and time.monotonic() >= self._watch_again_at:
            self._watch()
        if self._woken.wait(min(timeout_s, POLL_S)):
            self._woken.clear()

    def wake(self) -> None:
        """Ends the current wait, or else the next one. Any thread may call it."""
        self._woken.set()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self.wake()
        self._observer.unschedule_all()
        self._watch_again_at = time.monotonic() + REST_S

    def _watch(self) -> None:
        self._watch_again_at = None
        for folder in {fixed_folder(pattern).resolve() for pattern in self._patterns}:
            with suppress(OSError):  # The folder is absent or the system is out of watches: the poll serves.
                self._observer.schedule(self, str(folder), event_filter=_CHANGES)

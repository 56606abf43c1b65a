"""Lets the daemon sleep until a log changes."""

import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

from watchdog import events
from watchdog.observers import Observer

from zeek_bridge.sensors.discovery import STDIN, fixed_folder

POLL_S = 0.5  # Notifications stop when ZeekControl moves its spool, and never come from network mounts.
GATHER_S = 0.1  # A busy log changes all the time. Waiting this long makes its batches worth their cost.

_CHANGES: list[type[events.FileSystemEvent]] = [
    events.FileCreatedEvent,
    events.FileModifiedEvent,
    events.FileMovedEvent,
]


class Wakeups(events.FileSystemEventHandler):
    """A context in which `wait` returns soon after any of the patterns' folders changes."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._folders = {fixed_folder(pattern).resolve() for pattern in patterns if pattern != STDIN}
        self._observer = Observer()
        self._changed = threading.Event()
        self._woken = threading.Event()

    def __enter__(self) -> Self:
        self._observer.start()
        for folder in self._folders:
            with suppress(OSError):  # The folder is absent or the system is out of watches: the poll serves.
                self._observer.schedule(self, str(folder), event_filter=_CHANGES)
        return self

    def __exit__(self, *_: object) -> None:
        self._observer.stop()
        self._observer.join()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        self._changed.set()

    def wait(self, timeout_s: float) -> None:
        """Returns when it is worth reading again: on a change, on `wake`, or when a poll is due."""
        if not self._woken.wait(min(timeout_s, GATHER_S)):
            self._changed.wait(max(0.0, min(timeout_s, POLL_S) - GATHER_S))
        self._changed.clear()
        self._woken.clear()

    def wake(self) -> None:
        """Ends the current wait, or else the next one. Any thread may call it."""
        self._woken.set()
        self._changed.set()

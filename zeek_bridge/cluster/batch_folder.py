"""Files on their way from the scorers to the trainer's state, through shared storage."""

import logging
from collections.abc import Callable
from typing import TypeVar

from zeek_bridge.cluster import bundles
from zeek_bridge.cluster.shared import SharedFolder

log = logging.getLogger(__name__)

MAX_BATCHES = 10_000  # While nothing takes them, the oldest make room.
MAX_BATCH_BYTES = 512 << 20

T = TypeVar("T")


class BatchFolder:
    """Names are in order of time."""

    def __init__(self, location: str, name: str) -> None:
        self._folder = SharedFolder(location, name)
        self.damaged = 0

    def names(self) -> list[str]:
        return [name for name in self._folder.names() if name.endswith(".zip")]

    def add(self, name: str, bundle: bytes) -> None:
        self._folder.add(name, bundle)
        for oldest in self.names()[:-MAX_BATCHES]:
            log.warning("%s is full, so %s is dropped; is the training job running?", self._folder, oldest)
            self.remove(oldest)

    def read(self, name: str, unpack: Callable[[bytes], T]) -> T | None:
        """None if it is damaged, or has been taken."""
        try:
            return unpack(self._folder.read(name, MAX_BATCH_BYTES))
        except FileNotFoundError:
            return None
        except bundles.DAMAGE as error:
            log.error("%s in %s is damaged, and is skipped: %s", name, self._folder, error)
            self.damaged += 1
            return None

    def remove(self, name: str) -> None:
        self._folder.remove(name)

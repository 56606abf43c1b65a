"""Files that only their owner may read, and that survive a crash."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


def private(path: str | Path, flags: int) -> int:
    """An opener for files that only their owner may read."""
    return os.open(path, flags, 0o600)


@contextmanager
def durable_file(path: Path) -> Iterator[IO[bytes]]:
    """A private file that appears whole and on disk, or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with open(partial, "wb", opener=private) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)

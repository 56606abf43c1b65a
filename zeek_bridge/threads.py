"""Work that is shared with a second thread. Kernels and polars run without Python's lock."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

A = TypeVar("A")
B = TypeVar("B")

LEAST_ROWS = 20_000  # For fewer, a thread costs more than it saves.


def side_by_side(first: Callable[[], A], second: Callable[[], B], *, rows: int) -> tuple[A, B]:
    """The results of two jobs that share nothing which either changes."""
    if rows < LEAST_ROWS:
        return first(), second()
    with ThreadPoolExecutor(1, "beside") as helper:
        other = helper.submit(second)
        return first(), other.result()

"""Keeps the log rows that show a channel, for as long as a finding may need them."""

from bisect import bisect_right
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.state import State
from zeek_bridge.texts import copied

LATEST_ROWS = 20_000  # Stay whether or not a channel refers to them yet.
MAX_PARTS = 64


class Rows:
    """Rows of one log, by numbers that start at 1 and rise."""

    def __init__(self) -> None:
        self.next_number = 1
        self._parts: list[pl.DataFrame] = []
        self._numbers: list[NDArray[np.int64]] = []  # For each part.
        self._trim_at = 2 * LATEST_ROWS

    def add(self, rows: pl.DataFrame) -> NDArray[np.int64]:
        numbers = np.arange(self.next_number, self.next_number + len(rows))
        self.next_number += len(rows)
        if len(rows):
            self._parts.append(copied(rows))
            self._numbers.append(numbers)
        if len(self._parts) > MAX_PARTS:
            self._merge(MAX_PARTS // 2)
        return numbers

    def get(self, number: int) -> dict[str, Any]:
        """Empty if there is no such row."""
        if part := bisect_right(self._numbers, number, key=lambda numbers: numbers[0]):
            numbers = self._numbers[part - 1]
            if (place := int(numbers.searchsorted(number))) < len(numbers) and numbers[place] == number:
                return self._parts[part - 1].row(place, named=True)
        return {}

    def trim(self, *in_use: NDArray[np.int64]) -> None:
        """Once the rows have doubled, drops the older ones that are not in use."""
        if sum(map(len, self._numbers)) > self._trim_at:
            wanted = np.concatenate([*in_use, np.arange(self.next_number - LATEST_ROWS, self.next_number)])
            numbers = np.concatenate(self._numbers)
            kept = np.isin(numbers, wanted)
            rows = copied(pl.concat(self._parts).filter(kept))
            self._parts, self._numbers, self._trim_at = [rows.rechunk()], [numbers[kept]], 2 * len(rows)

    def saved(self) -> State:
        if not self._parts:
            return {"next_number": self.next_number}
        rows = pl.concat(self._parts).with_columns(number=np.concatenate(self._numbers))
        return {"next_number": self.next_number, "rows": rows}

    def restore(self, state: State, /) -> None:
        self.next_number = state["next_number"]
        if "rows" in state:
            self._parts, self._numbers = [state["rows"].drop("number")], [state["rows"]["number"].to_numpy()]

    def _merge(self, start: int) -> None:
        self._parts[start:] = [pl.concat(self._parts[start:], rechunk=True)]
        self._numbers[start:] = [np.concatenate(self._numbers[start:])]

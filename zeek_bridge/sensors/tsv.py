"""Turns the rows of a Zeek TSV log into columns.

Zeek quotes nothing and writes numbers in one way, which a general CSV reader cannot count on. polars' takes
three times as long, and about as long as the rest of the pipeline together.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import nanoarrow as na
import numpy as np
import polars as pl
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.instructions import SPAN_BYTES
from zeek_bridge.sensors import fields
from zeek_bridge.sensors.fields import NEWLINE, SPARE_WORDS, Offsets, Text, Words

# Each column takes a pass over the text, which is therefore read in stretches that stay in the cache.
STRETCH_BYTES = 1 << 18

_STRING, _INTEGER, _FLOAT = map(na.c_schema, (na.string_view(), na.int64(), na.float64()))


class Column(NamedTuple):
    field: int
    dtype: pl.DataType


class _Cells(NamedTuple):
    """The kernel's orders and results. Each array but `store` has a row for each column."""

    text_fields: NDArray[np.int64]
    views: Words
    store: Words
    number_fields: NDArray[np.int64]
    are_floats: NDArray[np.bool_]
    numbers: NDArray[np.int64]
    present: NDArray[np.bool_]
    are_plain: NDArray[np.bool_]


class Table:
    """The lines that have `width` fields, as a `frame`.

    A column of numbers comes as text if any is spelled otherwise than Zeek would, for the caller to cast.
    """

    def __init__(
        self, parts: Sequence[bytes], width: int, columns: Mapping[str, Column], *, may_end_empty: bool
    ) -> None:
        """Each part is whole lines. An empty last field is usually that of a row cut short."""
        valid = (part if part.isascii() else part.decode(errors="replace").encode() for part in parts)
        self._parts = [np.frombuffer(part, np.uint8) for part in valid]
        self._width, self._may_end_empty = width, may_end_empty
        numbers = {name: column for name, column in columns.items() if column.dtype.is_numeric()}
        found = self._read(numbers, {name: columns[name] for name in columns if name not in numbers})
        if odd := {name: numbers[name] for name in numbers if name not in found}:
            found |= self._read({}, odd)
        self.frame = pl.DataFrame([column.alias(name) for name, column in found.items()])

    def lines_but(self, rows: pl.Series) -> bytes:
        """All the lines other than the rows that are marked."""
        starts, stops = self._lines
        if rows.all() and (stops - starts).sum() == sum(map(len, self._parts)):
            return b""
        text = np.concatenate(self._parts)
        lengths = np.diff(self._lines.T[rows.to_numpy()].ravel(), prepend=0, append=len(text))
        return text[np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)].tobytes()

    def _read(self, numbers: Mapping[str, Column], texts: Mapping[str, Column]) -> dict[str, pl.Series]:
        room, size = (
            sum(fields.most_rows(part, self._width) for part in self._parts),
            sum(map(len, self._parts)),
        )
        cells = _Cells(
            np.array([column.field for column in texts.values()], np.int64),
            np.empty((len(texts), 2 * room), np.uint64),
            np.empty(
                size // 6 + SPARE_WORDS, np.uint64
            ),  # Rounded up to words, a text takes a third more at most.
            np.array([column.field for column in numbers.values()], np.int64),
            np.array([column.dtype.is_float() for column in numbers.values()], np.bool_),
            np.empty((len(numbers), room), np.int64),
            np.empty((len(numbers), room), np.bool_),
            np.ones(len(numbers), np.bool_),
        )
        lines, rows, stored, offset = np.empty((2, room), np.int32), 0, 0, 0
        for part in self._parts:
            rows, stored = _fill(part, self._width, self._may_end_empty, cells, lines, rows, stored, offset)
            offset += len(part)
        self._lines = lines[:, :rows]
        return dict(_columns(cells, list(numbers), list(texts), rows, cells.store[:stored].copy()))


def _columns(
    cells: _Cells, numbers: list[str], texts: list[str], rows: int, store: Words
) -> Iterator[tuple[str, pl.Series]]:
    def series(kind: Any, *buffers: np.ndarray | None) -> pl.Series:
        return pl.Series(na.c_array_from_buffers(kind, rows, buffers, validation_level="none"))

    for name, views in zip(texts, cells.views, strict=True):
        yield name, series(_STRING, None, views, store, np.array([store.nbytes]))
    present = np.packbits(cells.present, axis=1, bitorder="little")
    for place, name in enumerate(numbers):
        if cells.are_plain[place]:
            yield (
                name,
                series(_FLOAT if cells.are_floats[place] else _INTEGER, present[place], cells.numbers[place]),
            )


@njit(cache=True, nogil=True)
def _fill(
    part: Text,
    width: int,
    may_end_empty: bool,
    cells: _Cells,
    lines: Offsets,
    rows: int,
    stored: int,
    offset: int,
) -> tuple[int, int]:
    """Adds a part's rows to `cells`, and where each starts and stops to `lines`. Returns the new totals."""
    start = 0
    while start < len(part):
        stop = min(start + STRETCH_BYTES, len(part))
        while stop < len(part) and part[stop - 1] != NEWLINE:
            stop += 1
        text = _with_margins(part[start:stop])
        bounds, count = fields.split(text, width, may_end_empty)
        for row in range(count):
            for side, bound in enumerate((0, width + 1)):
                lines[side, rows + row] = offset + start + bounds[bound, row] + 1 - SPAN_BYTES
        for place, field in enumerate(cells.text_fields):
            views = cells.views[place, 2 * rows :]
            stored = fields.views(
                text, bounds[field, :count], bounds[field + 1, :count], views, cells.store, stored
            )
        for place, field in enumerate(cells.number_fields):
            before, after = bounds[field, :count], bounds[field + 1, :count]
            numbers = cells.numbers[place, rows : rows + count]
            if cells.are_floats[place]:
                fields.decimals(text, before, after, numbers.view(np.float64))
            else:
                fields.integers(text, before, after, numbers)
            cells.are_plain[place] &= fields.mark_numbers(before, after, numbers, cells.present[place, rows:])
        start, rows = stop, rows + count
    return rows, stored


@njit(cache=True, nogil=True)
def _with_margins(stretch: Text) -> Text:
    text = np.empty(len(stretch) + 2 * SPAN_BYTES, np.uint8)
    text[:SPAN_BYTES] = text[-SPAN_BYTES:] = 0
    inside = text[SPAN_BYTES:]
    for at in range(len(stretch)):
        inside[at] = stretch[at]
    return text

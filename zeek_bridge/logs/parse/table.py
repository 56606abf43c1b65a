"""Turns lines of TSV or JSON into columns.

Logs are far more regular than general readers can count on. polars' take three times as long over either
kind, which would be half of a replay's work.
"""

import mmap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import nanoarrow as na
import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.instructions import SPAN_BYTES, kernel
from zeek_bridge.logs.parse import cells, jsonl, tsv
from zeek_bridge.logs.parse.cells import NEWLINE, SPARE_WORDS, Fields, Offsets, Text, Words
from zeek_bridge.logs.parse.lines import as_utf8, split_lines

# Each column takes a pass over the text, which is therefore read in stretches that stay in the cache.
STRETCH_BYTES = 1 << 18

_STRING, _INTEGER, _FLOAT = map(na.c_schema, (na.string_view(), na.int64(), na.float64()))


class Column(NamedTuple):
    field: int
    dtype: pl.DataType
    group: int = 0  # The rows for which it is read. Group 0 has them all.


class Groups(NamedTuple):
    """Sorts rows by the text in one field, so that a column which few rows have costs the others nothing."""

    field: int
    words: Words  # Texts of under eight bytes.
    groups: NDArray[np.int64]  # That of each word, from 1 on.

    @classmethod
    def of(cls, field: int, groups: Sequence[Sequence[str]]) -> "Groups":
        numbers = {text: number for number, texts in enumerate(groups, 1) for text in texts}
        words = [cells.short_word(text.encode()) for text in numbers]
        return cls(field, np.array(words, np.uint64), np.array([*numbers.values()], np.int64))

    @property
    def total(self) -> int:
        return int(self.groups.max(initial=0)) + 1


_NO_GROUPS = Groups.of(0, ())


class _Sheet(NamedTuple):
    """What the kernel is to read, and room for it. Texts and numbers each have a row for each column."""

    text_fields: NDArray[np.int64]  # Each with its group.
    views: Words
    store: Words
    number_fields: NDArray[np.int64]
    are_floats: NDArray[np.bool_]
    numbers: NDArray[np.int64]
    present: NDArray[np.bool_]
    are_plain: NDArray[np.bool_]
    lines: Offsets  # Where each row starts and stops.
    groups: Groups
    counts: NDArray[np.int64]  # The rows so far in each group.
    members: Offsets  # The rows of each group.

    @classmethod
    def blank(
        cls, texts: list[Column], numbers: list[Column], groups: Groups, rows: int, text_bytes: int
    ) -> "_Sheet":
        return cls(
            np.array([(column.field, column.group) for column in texts], np.int64).reshape(-1, 2),
            _sparse(len(texts), 2 * rows)
            if groups.total > 1
            else np.empty((len(texts), 2 * rows), np.uint64),
            np.empty(text_bytes // 6 + SPARE_WORDS, np.uint64),  # At worst, 18 bytes take three words.
            np.array([(column.field, column.group) for column in numbers], np.int64).reshape(-1, 2),
            np.array([column.dtype.is_float() for column in numbers], np.bool_),
            np.empty((len(numbers), rows), np.int64),
            np.empty((len(numbers), rows), np.bool_),
            np.ones(len(numbers), np.bool_),
            np.empty((rows, 2), np.int32),
            groups,
            np.zeros(groups.total, np.int64),
            np.empty((groups.total, rows), np.int32),
        )

    def columns(self, stored: int) -> Iterator[pl.Series | None]:
        """The texts, then the numbers; None for numbers that were not all plain."""

        def series(kind: Any, group: int, *buffers: np.ndarray | None) -> pl.Series:
            rows = int(self.counts[group])
            return pl.Series(na.c_array_from_buffers(kind, rows, buffers, validation_level="none"))

        store, present = self.store[:stored].copy(), np.packbits(self.present, axis=1, bitorder="little")
        for views, (_, group) in zip(self.views, self.text_fields, strict=True):
            yield series(_STRING, group, None, views, store, np.array([store.nbytes]))
        for place, numbers in enumerate(self.numbers):
            kind, group = _FLOAT if self.are_floats[place] else _INTEGER, self.number_fields[place, 1]
            yield series(kind, group, present[place], numbers) if self.are_plain[place] else None


class Table:
    """The lines that are rows of the `layout`, as a `frame` of texts, Int64 and Float64.

    A missing text is empty. A column of numbers comes as text unless all are plain digits, with or without
    a point, so that other spellings are for the caller to cast. The columns of further `groups` are in
    `frames`, and `members` says which rows those have.
    """

    def __init__(
        self,
        parts: Sequence[bytes],
        layout: tsv.Shape | jsonl.Keys,
        columns: Mapping[str, Column],
        groups: Groups = _NO_GROUPS,
    ) -> None:
        self._groups = groups
        self._parts, self._layout = [_as_lines(part) for part in parts if part], layout
        found = self._read(columns)
        if odd := {name: columns[name]._replace(dtype=pl.String()) for name in columns if name not in found}:
            found |= self._read(odd)
        self.frames = [
            pl.DataFrame(
                [column.alias(name) for name, column in found.items() if columns[name].group == group]
            )
            for group in range(groups.total)
        ]
        self.frame = self.frames[0]

    def lines(self) -> pl.Series:
        """The line of each row."""
        return self._lines_of(rows=True)

    def strays(self) -> pl.Series:
        """The lines that are no rows."""
        if (self._lines[:, 1] - self._lines[:, 0]).sum() == sum(map(len, self._parts)):
            return pl.Series("line", dtype=pl.String)
        return self._lines_of(rows=False)

    def _lines_of(self, *, rows: bool) -> pl.Series:
        text = np.frombuffer(b"".join(part.data for part in self._parts), np.uint8)
        lengths = np.diff(self._lines.ravel(), prepend=0, append=len(text))
        return split_lines(text[np.repeat(np.arange(len(lengths)) % 2 == rows, lengths)].tobytes())

    def _read(self, columns: Mapping[str, Column]) -> dict[str, pl.Series]:
        layout = self._layout
        if isinstance(layout, tsv.Shape):
            shape, keys, least_bytes = layout, None, layout.width
        else:
            shape, keys, least_bytes = None, layout, jsonl.MIN_RECORD_BYTES
        numbers = {name: column for name, column in columns.items() if column.dtype.is_numeric()}
        texts = {name: column for name, column in columns.items() if name not in numbers}
        room = sum(cells.most_rows(part, least_bytes) for part in self._parts)
        sheet = _Sheet.blank(
            [*texts.values()], [*numbers.values()], self._groups, room, sum(map(len, self._parts))
        )
        stored = offset = 0
        for part in self._parts:
            stored = _fill(sheet, stored, part, offset, shape, keys)
            offset += len(part)
        self._lines = sheet.lines[: sheet.counts[0]]
        self.members = [rows[:count] for rows, count in zip(sheet.members, sheet.counts, strict=True)]
        named = zip([*texts, *numbers], sheet.columns(stored), strict=True)
        return {name: column for name, column in named if column is not None}


def _sparse(height: int, width: int) -> Words:
    """Room that will stay mostly unused. numpy would ask for huge pages, and have all of them cleared."""
    pages = mmap.mmap(-1, 8 * height * width, mmap.MAP_PRIVATE) if height * width else bytearray()
    return np.frombuffer(pages, np.uint64).reshape(height, width)


def _as_lines(part: bytes) -> Text:
    """Valid UTF-8 that ends with a newline, which polars and the kernels take for granted."""
    valid = as_utf8(part)
    return np.frombuffer(valid if valid.endswith(b"\n") else valid + b"\n", np.uint8)


@kernel
def _fill(
    sheet: _Sheet,
    stored: int,
    part: Text,
    offset: int,
    shape: tsv.Shape | None,
    keys: jsonl.Keys | None,
) -> int:
    """Adds a part to the sheet, after the words `stored` so far. Returns how many there then are."""
    start = 0
    while start < len(part):
        stop = min(start + STRETCH_BYTES, len(part))
        while part[stop - 1] != NEWLINE:
            stop += 1
        text = _with_margins(part[start:stop])
        if shape is not None:  # Settled when the kernel is compiled.
            fields = tsv.split(text, shape)
        if keys is not None:
            fields = jsonl.split(text, keys)
        stored = _add_rows(sheet, stored, text, offset + start - SPAN_BYTES, fields)
        start = stop
    return stored


@kernel
def _with_margins(stretch: Text) -> Text:
    text = np.empty(len(stretch) + 2 * SPAN_BYTES, np.uint8)
    text[:SPAN_BYTES] = text[-SPAN_BYTES:] = 0
    inside = text[SPAN_BYTES:]
    for at in range(len(stretch)):
        inside[at] = stretch[at]
    return text


@kernel
def _add_rows(sheet: _Sheet, stored: int, text: Text, offset: int, fields: Fields) -> int:
    starts, lines = sheet.counts.copy(), sheet.lines[sheet.counts[0] :]
    for row in range(len(fields.after_line)):
        lines[row, 0] = offset + fields.before_line[row] + 1
        lines[row, 1] = offset + fields.after_line[row] + 1
        sheet.members[0, starts[0] + row] = starts[0] + row
    sheet.counts[0] += len(fields.after_line)
    _sort_into_groups(sheet, text, fields, starts[0])
    for place, (field, group) in enumerate(sheet.text_fields):
        before, after = _cells(sheet, starts, fields, field, group)
        out = sheet.views[place, 2 * starts[group] :]
        stored = cells.views(text, before, after, out, sheet.store, stored)
    for place, (field, group) in enumerate(sheet.number_fields):
        before, after = _cells(sheet, starts, fields, field, group)
        numbers = sheet.numbers[place, starts[group] : sheet.counts[group]]
        if sheet.are_floats[place]:
            cells.decimals(text, before, after, numbers.view(np.float64))
        else:
            cells.integers(text, before, after, numbers)
        present = sheet.present[place, starts[group] :]
        sheet.are_plain[place] &= cells.mark_numbers(before, after, numbers, present)
    return stored


@kernel
def _sort_into_groups(sheet: _Sheet, text: Text, fields: Fields, first_row: int) -> None:
    field, words, groups = sheet.groups
    before, after, counts, members = fields.before[field], fields.after[field], sheet.counts, sheet.members
    for row in range(len(fields.after_line) if len(words) else 0):
        word = cells.short_word_at(text, before[row], after[row])
        for place in range(len(words)):
            if word == words[place]:
                members[groups[place], counts[groups[place]]] = first_row + row
                counts[groups[place]] += 1


@kernel
def _cells(
    sheet: _Sheet, starts: NDArray[np.int64], fields: Fields, field: int, group: int
) -> tuple[Offsets, Offsets]:
    """Where a field is in the rows that a group has gained since `starts`."""
    rows = sheet.members[group, starts[group] : sheet.counts[group]]
    before, after = fields.before[field], fields.after[field]
    if not group:
        return before[: len(rows)], after[: len(rows)]
    chosen = np.empty((2, len(rows)), np.int32)
    for place in range(len(rows)):
        chosen[0, place], chosen[1, place] = before[rows[place] - starts[0]], after[rows[place] - starts[0]]
    return chosen[0], chosen[1]

"""Reads lines of JSON as columns, and sets the broken ones aside."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from zeek_bridge.logs.parse.jsonl import PADDING, Keys, Path
from zeek_bridge.logs.parse.lines import joined, mended, split_lines
from zeek_bridge.logs.parse.table import Column, Groups, Table

VERBATIM = pl.Binary()  # The type for a text that is to stay JSON.
_LEAST_LINE_LIMIT = 400  # In bytes. The lowest limit that syslog allows is a little above this.

# After a crash, a writer appends its next record to the line that it had half written.
_LAST_RECORD = r'^.*\{.*(\{"(?:timestamp|ts|_path)":.*)$'
_MEMBERS = (
    pl.first()
    .str.strip_prefix('["')
    .str.strip_suffix('"]')
    .str.strip_prefix("[]")
    .str.replace_all('","', ",", literal=True)
    .str.replace_all('", "', ",", literal=True)
)


class Wanted(NamedTuple):
    dtype: pl.DataType
    paths: Sequence[Path]  # Where a record may have it.
    only: tuple[str, ...] = ()  # If given, it is read only for the records of these types.


class Layout:
    def __init__(self, wanted: Mapping[str, Wanted], type_column: str = "") -> None:
        self.types = list(dict.fromkeys([(), *(column.only for column in wanted.values())]))
        self.groups = Groups.of(list(wanted).index(type_column) if type_column else 0, self.types[1:])
        self.keys = Keys.of([column.paths for column in wanted.values()])
        self.columns = {
            name: Column(field, column.dtype, self.types.index(column.only))
            for field, (name, column) in enumerate(wanted.items())
        }
        self.texts = [name for name, column in wanted.items() if column.dtype in (pl.String, pl.List)]
        self.lists = [name for name, column in wanted.items() if column.dtype == pl.List]


class Records:
    """A `frame` as `Table` gives it, and the `broken` lines. Texts are unescaped, and lists joined."""

    def __init__(self, parts: Sequence[bytes], layout: Layout) -> None:
        self._table = Table(parts, layout.keys, layout.columns, layout.groups)
        self.broken = _unless_blank(self._table.strays())
        if len(torn := self.broken.filter(self.broken.str.contains(_LAST_RECORD)).unique()):
            lines = split_lines(b"\n".join(parts))
            mended = joined(lines.replace(torn, torn.str.extract(_LAST_RECORD)))
            self._table = Table([mended], layout.keys, layout.columns, layout.groups)
        self._layout, self._has_escapes = layout, any(b"\\" in part for part in parts)
        self.frame = self._decoded(self._table.frame)

    def of_types(self, types: tuple[str, ...]) -> tuple[pl.Series, pl.DataFrame]:
        """The rows of `frame` that are of these types, and the columns that are wanted `only` for them."""
        group = self._layout.types.index(types)
        return pl.Series(self._table.members[group]), self._decoded(self._table.frames[group])

    def lines(self, rows: pl.Series) -> pl.Series:
        """The lines of the rows that are marked."""
        return self._table.lines().filter(rows) if rows.any() else self.broken.clear()

    def _decoded(self, frame: pl.DataFrame) -> pl.DataFrame:
        columns = frame.to_dict()
        columns |= {name: _joined(columns[name]) for name in self._layout.lists if name in columns}
        if self._has_escapes:
            columns |= {name: _unescaped(columns[name]) for name in self._layout.texts if name in columns}
        return pl.DataFrame(columns)


def why_broken(lines: pl.Series) -> str:
    """What is wrong with lines that should have been JSON."""
    sizes = lines.str.len_bytes()
    if not lines.str.contains("{", literal=True).any():
        return "they are not JSON"
    if len(lines) > 1 and sizes[0] >= _LEAST_LINE_LIMIT and 2 * (sizes == sizes[0]).sum() > len(lines):
        return f"they are cut off at {sizes[0]:,} bytes, as by syslog's limit on the size of a message"
    return "they are cut short or are not valid JSON"


def _unless_blank(lines: pl.Series) -> pl.Series:
    return lines.filter(lines.str.strip_chars(PADDING.decode()) != "") if len(lines) else lines


def _joined(lists: pl.Series) -> pl.Series:
    def members(arrays: pl.Series) -> pl.Series:
        return arrays.to_frame().select_seq(_MEMBERS).to_series()

    return mended(lists, lists != "", members)


def _unescaped(texts: pl.Series) -> pl.Series:
    escaped = texts.filter(texts.str.contains("\\", literal=True)).unique()
    if escaped.is_empty():
        return texts
    return texts.replace(escaped, ('"' + escaped + '"').str.json_path_match("$").fill_null(""))

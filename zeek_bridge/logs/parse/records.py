"""Reads lines of JSON as columns, and sets the broken ones aside."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from zeek_bridge.logs.parse.jsonl import PADDING, Keys, Path
from zeek_bridge.logs.parse.lines import joined, mended, split_lines
from zeek_bridge.logs.parse.table import Column, Table

VERBATIM = pl.Binary()  # The type for a text that is to stay JSON.
_LEAST_LINE_LIMIT = 400  # In bytes. The lowest limit that syslog allows is a little above this.

# After a crash, a writer appends its next record to the line that it had half written.
_LAST_RECORD = r'^.*\{.*(\{"(?:timestamp|ts|_path)":.*)$'


class Wanted(NamedTuple):
    dtype: pl.DataType
    paths: Sequence[Path]  # Where a record may have it.


class Layout:
    def __init__(self, wanted: Mapping[str, Wanted]) -> None:
        self.keys = Keys.of([column.paths for column in wanted.values()])
        self.columns = {name: Column(field, wanted[name].dtype) for field, name in enumerate(wanted)}
        self.texts = [name for name, column in wanted.items() if column.dtype in (pl.String, pl.List)]
        self.lists = [name for name, column in wanted.items() if column.dtype == pl.List]


class Records:
    """A `frame` as `Table` gives it, and the `broken` lines. Texts are unescaped, and lists joined."""

    def __init__(self, parts: Sequence[bytes], layout: Layout) -> None:
        self._table = Table(parts, layout.keys, layout.columns)
        self.broken = _unless_blank(self._table.strays())
        if len(torn := self.broken.filter(self.broken.str.contains(_LAST_RECORD)).unique()):
            lines = split_lines(b"\n".join(parts))
            mended = joined(lines.replace(torn, torn.str.extract(_LAST_RECORD)))
            self._table = Table([mended], layout.keys, layout.columns)
        self.frame = self._table.frame.with_columns(_joined(self._table.frame[name]) for name in layout.lists)
        if any(b"\\" in part for part in parts):
            self.frame = self.frame.with_columns(_unescaped(self.frame[name]) for name in layout.texts)

    def lines(self, rows: pl.Series) -> pl.Series:
        """The lines of the rows that are marked."""
        return self._table.lines().filter(rows) if rows.any() else self.broken.clear()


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
        texts = arrays.str.strip_prefix('["').str.strip_suffix('"]').str.strip_prefix("[]")
        return texts.str.replace_all('","', ",", literal=True).str.replace_all('", "', ",", literal=True)

    return mended(lists, lists != "", members)


def _unescaped(texts: pl.Series) -> pl.Series:
    escaped = texts.filter(texts.str.contains("\\", literal=True)).unique()
    if escaped.is_empty():
        return texts
    return texts.replace(escaped, ('"' + escaped + '"').str.json_path_match("$").fill_null(""))

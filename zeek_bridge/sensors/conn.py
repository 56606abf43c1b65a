"""Parses Zeek's conn log, as TSV or JSON."""

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import groupby
from typing import Any

import polars as pl
from polars.exceptions import ComputeError

from zeek_bridge.sensors.columns import (
    ENDPOINTS,
    LOOKALIKE_LOGS,
    READ_AS,
    REQUIRED,
    TELLTALES,
    column_of,
    conform,
    convert,
)
from zeek_bridge.sensors.complaints import Complaints
from zeek_bridge.sensors.header import Header
from zeek_bridge.sensors.lines import as_plain_text, joined, json_lines, json_records, split_lines
from zeek_bridge.sensors.schema import FLOWS, FlowBatch

__all__ = ["ConnParser", "conform", "describes_conn"]

_SURPLUS = "#surplus"  # A column after the last, which only two rows run together can fill.
_LOG_NAME_KEYS = ("_path", "@stream")
_SCOPE_SEPARATOR = re.compile(rb'"id([!#-/:-@^_|~]{1,3})orig_h"')
_USUAL_OPENING = re.compile(rb'\{"ts":\d+\.\d+,"uid":"\w+","id\.orig_h"')
_FITS_USUAL_FORM = pl.all_horizontal(
    pl.col("ts").is_between(1e8, 1e11), *(pl.col(f"id.{name}").is_not_null() for name in ENDPOINTS)
).all(ignore_nulls=False)


class ConnParser:
    """Turns whole lines into flows. It remembers the last TSV header, and passes over other logs."""

    def __init__(self, sensor: str = "") -> None:
        self._sensor = sensor
        self._header = Header()
        self._complaints = Complaints()
        self._bad_lines = 0

    def parse(self, *blocks: bytes) -> FlowBatch:
        """Several blocks make one batch, at the cost of one."""
        self._bad_lines = 0
        frames = []
        for header, sections in groupby(self._sections(blocks), key=lambda section: section[0]):
            rows = b"".join(rows for _, rows in sections)
            frames.append(self._tsv(rows, header) if header else self._json(rows))
        flows = pl.concat(frames).rechunk() if frames else FLOWS.to_frame()
        return FlowBatch(flows, bad_lines=self._bad_lines)

    def _sections(self, blocks: tuple[bytes, ...]) -> Iterator[tuple[Header | None, bytes]]:
        """Stretches of conn rows with their header, and stretches of JSON with none."""
        for block in blocks:
            for header, span in self._header.sections(block):
                self._header = header
                if not (rows := block[span]):
                    continue
                if not rows.endswith(b"\n"):
                    rows += b"\n"
                if not header.fields or (b"\t" not in rows and b'{"' in rows):
                    yield None, rows
                elif describes_conn(header):
                    yield header, rows

    def _skip(self, lines: pl.Series) -> None:
        if count := len(lines):
            self._bad_lines += count
            self._complaints.warn(f"Skipped {count} bad line(s) of a conn log, such as", lines[0])

    def _tsv(self, rows: bytes, header: Header) -> pl.DataFrame:
        if header.separator != b"\t":
            rows = rows.replace(header.separator, b"\t")
        rows = as_plain_text(rows)
        schema = _tsv_schema(header)
        *_, last, _ = schema
        # A row takes a byte per field at least. The limit keeps a flood of tiny lines from filling memory.
        most_rows = len(rows) // len(header.fields) + 2  # Above any real count, with a leading blank line.
        scan = partial(
            pl.scan_csv,
            rows,
            schema=schema,
            has_header=False,
            separator="\t",
            quote_char=None,
            n_rows=most_rows,
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        unset = header.unset_field.decode(errors="replace"), header.empty_field.decode(errors="replace")
        is_whole = pl.col(_SURPLUS).is_null() & (pl.col(last).is_not_null() if all(unset) else True)
        try:  # Forgiving errors makes polars check each text by itself, which is slower.
            table = scan(null_values={name: "-" for name, dtype in schema.items() if dtype != pl.String})
            flows, usable = convert(table, schema, self._sensor, unset, is_whole)
        except ComputeError:
            table = scan(ignore_errors=True, encoding="utf8-lossy")
            flows, usable = convert(table, schema, self._sensor, unset, is_whole)
        if flows.height == most_rows:
            return self._tsv_without_scraps(rows, header)
        if not all(unset):  # An empty last field is then a value. Only the separators show that it is there.
            usable &= split_lines(rows).str.count_matches("\t", literal=True) >= len(header.fields) - 1
        if usable.all():
            return flows
        return pl.concat([flows.filter(usable), self._strays(split_lines(rows).filter(~usable))])

    def _tsv_without_scraps(self, rows: bytes, header: Header) -> pl.DataFrame:
        lines = split_lines(rows)
        long_enough = lines.str.len_bytes() >= len(header.fields)
        self._skip(lines.filter(~long_enough & (lines != "")))
        rest = lines.filter(long_enough)
        return self._tsv(joined(rest) + b"\n", header) if len(rest) else FLOWS.to_frame()

    def _strays(self, lines: pl.Series) -> pl.DataFrame:
        """Lines among TSV rows that are not rows: blank, JSON from a second writer, or bad."""
        is_json = lines.str.starts_with("{")
        self._skip(lines.filter(~is_json & (lines != "")))
        return self._json(joined(lines.filter(is_json))) if is_json.any() else FLOWS.to_frame()

    def _json(self, block: bytes) -> pl.DataFrame:
        lines, misshapen = json_lines(block)
        self._skip(misshapen)
        gathered, broken = _gather_json(lines, block)
        self._skip(broken)
        is_conn, lines = gathered.drop_in_place("is_conn"), gathered.drop_in_place("line")
        flows, usable = convert(gathered.lazy(), gathered.schema, self._sensor)
        self._skip(lines.filter(is_conn & ~usable))
        return flows.filter(is_conn & usable)


@lru_cache(maxsize=64)
def describes_conn(header: Header) -> bool:
    columns = _tsv_schema(header).keys()
    return (
        columns >= set(REQUIRED)
        and not columns.isdisjoint(TELLTALES)
        and header.path.decode(errors="replace") not in LOOKALIKE_LOGS
    )


@lru_cache(maxsize=64)
def _tsv_schema(header: Header) -> dict[str, pl.DataType]:
    schema: dict[str, pl.DataType] = {}
    for index, field in enumerate(header.fields):
        name = column_of(field.decode(errors="replace"))
        if name not in READ_AS or name in schema:
            name = f"#{index}"
        # The last column is read as text, in which a field that is unset differs from one that is missing.
        as_text = index == len(header.fields) - 1 or READ_AS.get(name) == pl.Boolean
        schema[name] = pl.String() if as_text else READ_AS.get(name, pl.String())
    return schema | {_SURPLUS: pl.String()}


def _gather_json(lines: pl.Series, block: bytes) -> tuple[pl.DataFrame, pl.Series]:
    """The columns of READ_AS with `is_conn` and `line`, and the broken lines."""
    if _USUAL_OPENING.match(block):  # Allowing for other spellings of keys and times is a third slower.
        schema, columns = _json_layout((".",), pl.Float64(), tagged=False)
        records, broken = json_records(lines, schema, block)
        if records.select(_FITS_USUAL_FORM).item():
            return records.select(columns), broken
    scope = _SCOPE_SEPARATOR.search(block)
    scopes = tuple(dict.fromkeys([scope[1].decode() if scope else ".", ".", "_"]))
    schema, columns = _json_layout(
        scopes, pl.String(), tagged=lines.str.contains('"conn":', literal=True).any()
    )
    records, broken = json_records(lines, schema, block)
    return records.select(columns), broken


@lru_cache(maxsize=16)
def _json_layout(
    scopes: tuple[str, ...], time: pl.DataType, *, tagged: bool
) -> tuple[dict[str, Any], list[pl.Expr]]:
    """The keys to decode, and the expressions that gather each column from the keys that may hold it."""
    keys = {
        name: [f"id{scope}{name}" for scope in scopes] if name in ENDPOINTS else [name] for name in READ_AS
    }
    types = READ_AS | {"ts": time}
    fields: dict[str, Any] = {key: types[name] for name in keys for key in keys[name]}

    def gathered(name: str) -> pl.Expr:
        inner = [pl.col("conn").struct.field(key) for key in keys[name]] if tagged else []
        return pl.coalesce(*keys[name], *inner).alias(name)

    log_name = pl.coalesce(*_LOG_NAME_KEYS, pl.lit(""))
    has_telltale = pl.any_horizontal(gathered(name).is_not_null() for name in TELLTALES)
    is_conn = (log_name == "conn") | (has_telltale & ~log_name.is_in(LOOKALIKE_LOGS))
    schema = (
        fields | dict.fromkeys(_LOG_NAME_KEYS, pl.String) | ({"conn": pl.Struct(fields)} if tagged else {})
    )
    return schema, [*map(gathered, keys), is_conn.alias("is_conn"), pl.col("line")]

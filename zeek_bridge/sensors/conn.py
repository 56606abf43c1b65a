"""Parses Zeek's conn log, as TSV or JSON."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby
from typing import Any

import polars as pl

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
from zeek_bridge.sensors.lines import joined, json_lines, json_records, split_lines
from zeek_bridge.sensors.schema import FLOWS, FlowBatch
from zeek_bridge.sensors.tsv import Column, Table

__all__ = ["ConnParser", "conform", "describes_conn"]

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
            parts = [rows for _, rows in sections]
            frames.append(self._tsv(parts, header) if header else self._json(b"".join(parts)))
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

    def _tsv(self, parts: list[bytes], header: Header) -> pl.DataFrame:
        if header.separator != b"\t":
            parts = [rows.replace(header.separator, b"\t") for rows in parts]
        unset = header.unset_field.decode(errors="replace"), header.empty_field.decode(errors="replace")
        table = Table(parts, len(header.fields), _tsv_columns(header), may_end_empty=not all(unset))
        flows, usable = convert(table.frame, self._sensor, unset)
        if others := table.lines_but(usable):
            return pl.concat([flows.filter(usable), self._strays(split_lines(others))])
        return flows

    def _strays(self, lines: pl.Series) -> pl.DataFrame:
        """Lines among TSV rows that are no usable rows: blank, JSON from a second writer, or bad."""
        is_json = lines.str.starts_with("{")
        self._skip(lines.filter(~is_json & (lines != "")))
        return self._json(joined(lines.filter(is_json))) if is_json.any() else FLOWS.to_frame()

    def _json(self, block: bytes) -> pl.DataFrame:
        lines, misshapen = json_lines(block)
        self._skip(misshapen)
        gathered, broken = _gather_json(lines, block)
        self._skip(broken)
        is_conn, lines = gathered.drop_in_place("is_conn"), gathered.drop_in_place("line")
        flows, usable = convert(gathered, self._sensor)
        self._skip(lines.filter(is_conn & ~usable))
        return flows.filter(is_conn & usable)


@lru_cache(maxsize=64)
def describes_conn(header: Header) -> bool:
    columns = _tsv_columns(header).keys()
    return (
        columns >= set(REQUIRED)
        and not columns.isdisjoint(TELLTALES)
        and header.path.decode(errors="replace") not in LOOKALIKE_LOGS
    )


@lru_cache(maxsize=64)
def _tsv_columns(header: Header) -> dict[str, Column]:
    """Those of READ_AS that the log has."""
    names = [column_of(field.decode(errors="replace")) for field in header.fields]
    return {name: Column(names.index(name), dtype) for name, dtype in READ_AS.items() if name in names}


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

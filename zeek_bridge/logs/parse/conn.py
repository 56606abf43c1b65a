"""Parses Zeek's conn log, as TSV or JSON."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

import polars as pl

from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.parse.columns import (
    ENDPOINTS,
    LOOKALIKE_LOGS,
    READ_AS,
    REQUIRED,
    TELLTALES,
    column_of,
    conform,
    convert,
)
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.jsonl import Path
from zeek_bridge.logs.parse.lines import joined, one_record_a_line
from zeek_bridge.logs.parse.records import Layout, Records, Wanted
from zeek_bridge.logs.parse.table import Column, Table
from zeek_bridge.logs.parse.tsv import Shape
from zeek_bridge.logs.schema import FLOWS, FlowBatch

__all__ = ["ConnParser", "conform", "describes_conn"]

_FEW_PARTS = 4
_PEEK_BYTES = 4096
_SCOPE_SEPARATOR = re.compile(rb'"id([!#-/:-@^_|~]{1,3})orig_h"')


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
            if len(parts) > _FEW_PARTS:  # Joining copies them, but each costs some Python.
                parts = [b"".join(rows if rows.endswith(b"\n") else rows + b"\n" for rows in parts)]
            frames.append(self._tsv(parts, header) if header else self._json(parts))
        flows = pl.concat(frames).rechunk() if frames else FLOWS.to_frame()
        return FlowBatch(flows, bad_lines=self._bad_lines)

    def _sections(self, blocks: tuple[bytes, ...]) -> Iterator[tuple[Header | None, bytes]]:
        """Stretches of conn rows with their header, and stretches of JSON with none."""
        for block in blocks:
            for header, span in self._header.sections(block):
                self._header = header
                if not (rows := block[span]):
                    continue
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
        table = Table(parts, Shape(len(header.fields), may_end_empty=not all(unset)), _tsv_columns(header))
        flows, usable = convert(table.frame, self._sensor, unset)
        if not usable.all():
            self._skip(table.lines().filter(~usable))
            flows = flows.filter(usable)
        return pl.concat([flows, self._strays(strays)]) if len(strays := table.strays()) else flows

    def _strays(self, lines: pl.Series) -> pl.DataFrame:
        """Lines among TSV rows that are not rows: blank, JSON from a second writer, or bad."""
        is_json = lines.str.starts_with("{")
        self._skip(lines.filter(~is_json & (lines != "")))
        return self._json([joined(lines.filter(is_json))]) if is_json.any() else FLOWS.to_frame()

    def _json(self, parts: list[bytes]) -> pl.DataFrame:
        scope = next(filter(None, map(_SCOPE_SEPARATOR.search, parts)), None)
        layout = _json_layout(scope[1].decode() if scope else ".", iso=b'"ts":"' in parts[0][:_PEEK_BYTES])
        records = Records(list(map(one_record_a_line, parts)), layout)
        flows, usable = convert(records.frame, self._sensor)
        is_conn = _is_conn(records.frame)
        self._skip(records.broken)
        self._skip(records.lines(is_conn & ~usable))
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


@lru_cache(maxsize=16)
def _json_layout(scope: str, *, iso: bool) -> Layout:
    def paths(name: str) -> list[Path]:
        keys = [f"id{each}{name}" for each in {scope, ".", "_"}] if name in ENDPOINTS else [name]
        return [(*tag, key) for key in keys for tag in ((), ("conn",))]

    # Where a column seldom holds plain numbers, asking for text saves reading it twice.
    types = READ_AS | dict.fromkeys(["duration", "ts"] if iso else ["duration"], pl.String())
    wanted = {name: Wanted(dtype, paths(name)) for name, dtype in types.items()}
    return Layout(wanted | {"log": Wanted(pl.String(), [("_path",), ("@stream",)])})


def _is_conn(records: pl.DataFrame) -> pl.Series:
    def has(name: str) -> pl.Expr:
        return pl.col(name) != "" if records[name].dtype == pl.String else pl.col(name).is_not_null()

    log, has_telltale = pl.col("log"), pl.any_horizontal(map(has, TELLTALES))
    return records.select_seq((log == "conn") | (has_telltale & ~log.is_in(LOOKALIKE_LOGS))).to_series()

"""Parses Zeek's logs, as TSV or JSON: the conn log and those that accompany it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby

import polars as pl

from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.kinds import CONN, KINDS, LOOKALIKE_LOGS, LogKind
from zeek_bridge.logs.parse.columns import conform, conform_details, convert
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.jsonl import Path
from zeek_bridge.logs.parse.lines import joined, one_record_a_line
from zeek_bridge.logs.parse.records import Layout, Records, Wanted
from zeek_bridge.logs.parse.table import Column, Table
from zeek_bridge.logs.parse.tsv import Shape
from zeek_bridge.logs.schema import Details, FlowBatch, stacked

__all__ = ["ConnParser", "conform", "conform_details", "kind_of", "kinds_in"]

_FEW_PARTS = 4
_PEEK_BYTES = 4096
_SCOPE_SEPARATOR = re.compile(rb'"(?:id|certificate)([!#-/:-@^_|~]{1,3})(?:orig_h|subject)"')


class ConnParser:
    """Turns whole lines into flows and their details. It remembers the last TSV header."""

    def __init__(self, sensor: str = "") -> None:
        self._sensor = sensor
        self._header = Header()
        self._complaints = Complaints()
        self._frames: dict[str, list[pl.DataFrame]] = defaultdict(list)
        self._bad_lines = 0

    def parse(self, *blocks: bytes) -> FlowBatch:
        """Several blocks make one batch, at the cost of one. Logs of other kinds are passed over."""
        self._bad_lines = 0
        self._frames.clear()
        # Blocks of different logs come in turns, and each stretch of one log is a pass with a fixed cost.
        sections = sorted(self._sections(blocks), key=lambda section: section[0].name)
        for (kind, header), stretch in groupby(sections, key=lambda section: section[:2]):
            parts = [rows for *_, rows in stretch]
            if len(parts) > _FEW_PARTS:  # Joining copies them, but each costs some Python.
                parts = [b"".join(rows if rows.endswith(b"\n") else rows + b"\n" for rows in parts)]
            if header:
                self._tsv(kind, parts, header)
            else:
                self._json(kind, parts)
        rows = {log: stacked(self._frames.pop(log)).rechunk() for log in list(self._frames)}
        flows = rows.pop(CONN.name) if CONN.name in rows else CONN.schema.to_frame()
        return FlowBatch(flows, Details(**rows), bad_lines=self._bad_lines)

    def _sections(self, blocks: tuple[bytes, ...]) -> Iterator[tuple[LogKind, Header | None, bytes]]:
        """Stretches of TSV with their kind and header, and stretches of JSON with their likeliest kind."""
        for block in blocks:
            for header, span in self._header.sections(block):
                self._header = header
                if not (rows := block[span]):
                    continue
                if not header.fields or (b"\t" not in rows and b'{"' in rows):
                    yield next(kinds_in(rows[:_PEEK_BYTES]), CONN), None, rows
                elif kind := kind_of(header):
                    yield kind, header, rows

    def _skip(self, kind: LogKind, lines: pl.Series) -> None:
        if count := len(lines):
            self._bad_lines += count
            # The rest of an http row may hold a password.
            example = lines[0] if kind is CONN else re.split("[/?]", lines[0])[0][:80]
            self._complaints.warn(f"Skipped {count} bad line(s) of a {kind.name} log, such as", example)

    def _tsv(self, kind: LogKind, parts: list[bytes], header: Header) -> None:
        if header.separator != b"\t":
            parts = [rows.replace(header.separator, b"\t") for rows in parts]
        unset = header.unset_field.decode(errors="replace"), header.empty_field.decode(errors="replace")
        shape = Shape(len(header.fields), may_end_empty=not all(unset))
        table = Table(parts, shape, _tsv_columns(kind, header))
        frame = table.frame
        if any(b"\\" in rows for rows in parts):  # TSV doubles each backslash.
            frame = frame.with_columns(pl.col(pl.String).str.replace_all("\\\\", "\\", literal=True))
        rows, usable = convert(frame, self._sensor, unset, kind)
        if not usable.all():
            self._skip(kind, table.lines().filter(~usable))
            rows = rows.filter(usable)
        self._frames[kind.name].append(rows)
        # Lines that are not rows are blank, JSON from a second writer, or bad.
        if len(strays := table.strays()):
            is_json = strays.str.starts_with("{")
            self._skip(kind, strays.filter(~is_json & (strays != "")))
            if is_json.any():
                self._json(kind, [joined(strays.filter(is_json))])

    def _json(self, likeliest: LogKind, parts: list[bytes]) -> None:
        """Most streams hold one log. The lines that prove to be of another are read a second time."""
        others = self._records(likeliest, list(map(one_record_a_line, parts)))
        for kind in KINDS.values():
            if len(others) and kind is not likeliest:
                is_candidate = others.str.contains(_telltale_key(kind).pattern.decode())
                if is_candidate.any():
                    rest = self._records(kind, [joined(others.filter(is_candidate))])
                    others = pl.concat([others.filter(~is_candidate), rest])

    def _records(self, kind: LogKind, parts: list[bytes]) -> pl.Series:
        """Takes the records of one kind, and returns the lines of the others."""
        scope = next(filter(None, map(_SCOPE_SEPARATOR.search, parts)), None)
        is_iso = b'"ts":"' in parts[0][:_PEEK_BYTES]
        records = Records(parts, _json_layout(kind, scope[1].decode() if scope else ".", iso=is_iso))
        rows, usable = convert(records.frame, self._sensor, kind=kind)
        is_of_kind = _is_of(kind, records.frame)
        self._skip(kind, records.broken)
        self._skip(kind, records.lines(is_of_kind & ~usable))
        self._frames[kind.name].append(rows.filter(is_of_kind & usable))
        return records.lines(~is_of_kind)


@lru_cache(maxsize=64)
def kind_of(header: Header) -> LogKind | None:
    """The kind of log that a TSV header describes, if it is one that can be read."""
    path, fields = header.path.decode(errors="replace"), header.names
    for kind in KINDS.values():
        columns = kind.columns_in(fields)
        is_named = path == kind.name and kind is not CONN  # A flow needs some counts or states.
        has_telltale = not columns.keys().isdisjoint(kind.telltales) and path not in _others_than(kind)
        if (
            (is_named or has_telltale)
            and columns.keys().isdisjoint(kind.foreign)
            and not kind.missing_from(fields)
        ):
            return kind
    return None


def kinds_in(text: bytes) -> Iterator[LogKind]:
    """The kinds of log whose keys show in some JSON."""
    return (kind for kind in KINDS.values() if _telltale_key(kind).search(text))


def _others_than(kind: LogKind) -> list[str]:
    return [*LOOKALIKE_LOGS, *(name for name in KINDS if name != kind.name)]


@lru_cache
def _telltale_key(kind: LogKind) -> re.Pattern[bytes]:
    fields = (field for column in kind.telltales for field in kind.fields_of(column))
    keys = "|".join(field.replace(".", "[^a-z]{1,3}") for field in fields)
    return re.compile(rf'"(?:{keys})": ?["0-9tf-]'.encode())


@lru_cache(maxsize=64)
def _tsv_columns(kind: LogKind, header: Header) -> dict[str, Column]:
    given = kind.columns_in(header.names).items()
    return {name: Column(header.names.index(field), kind.types[name]) for name, field in given}


@lru_cache(maxsize=32)
def _json_layout(kind: LogKind, scope: str, *, iso: bool) -> Layout:
    def paths(column: str) -> list[Path]:
        keys = {field.replace(".", each) for field in kind.fields_of(column) for each in (scope, ".", "_")}
        return [(*tag, key) for key in keys for tag in ((), (kind.name,))]

    # Where a column seldom holds plain numbers, asking for text saves reading it twice.
    texts = {"duration", "ts"} if iso else {"duration"}
    wanted = {
        name: Wanted(pl.String() if name in texts else dtype, paths(name))
        for name, dtype in kind.types.items()
    }
    return Layout(wanted | {"log": Wanted(pl.String(), [("_path",), ("@stream",)])})


def _is_of(kind: LogKind, records: pl.DataFrame) -> pl.Series:
    def has(name: str) -> pl.Expr:
        return pl.col(name) != "" if records[name].dtype == pl.String else pl.col(name).is_not_null()

    log = pl.col("log")
    has_telltale = pl.all_horizontal(
        pl.any_horizontal(map(has, kind.telltales)), *(~has(name) for name in kind.foreign)
    )
    return records.select_seq(
        (log == kind.name) | (has_telltale & ~log.is_in(_others_than(kind)))
    ).to_series()

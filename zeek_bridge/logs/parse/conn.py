"""Parses Zeek's logs, as TSV or JSON: the conn log and those that accompany it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby

import polars as pl

from zeek_bridge.logs.complaints import Skipped
from zeek_bridge.logs.kinds import CONN, INTEL, KINDS, LOOKALIKE_LOGS, LogKind
from zeek_bridge.logs.parse.columns import conform, conform_details, convert
from zeek_bridge.logs.parse.envelopes import unwrapped
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.parse.jsonl import Path
from zeek_bridge.logs.parse.lines import joined, with_tabs
from zeek_bridge.logs.parse.records import Layout, Records, Wanted, why_broken
from zeek_bridge.logs.parse.table import Column, Table
from zeek_bridge.logs.parse.tsv import Shape
from zeek_bridge.logs.schema import ALERTS, Details, FlowBatch, stacked
from zeek_bridge.texts import copied

__all__ = ["ConnParser", "ZeekParser", "bare_records", "conform", "conform_details", "kind_of", "kinds_in"]

_ALL = tuple(KINDS.values())
_FEW_PARTS = 4
_PEEK_BYTES = 4096
_MAX_OPEN_HITS = 10_000
_ENDS = {"src_ip": "orig_h", "src_port": "orig_p", "dest_ip": "resp_h", "dest_port": "resp_p"}
_SCOPE_SEPARATOR = re.compile(rb'"(?:id|certificate)([!#-/:-@^_|~]{1,3})(?:orig_h|subject)"')


class ConnParser:
    """Turns whole lines into flows and their details."""

    def __init__(self, sensor: str = "") -> None:
        self._skipped = Skipped()
        self._zeek = ZeekParser(_ALL, sensor, self._skipped)
        self._open_hits = ALERTS.to_frame()  # Those whose flows have yet to be logged.

    def parse(self, *blocks: bytes) -> FlowBatch:
        """Several blocks make one batch, at the cost of one."""
        rows = self._zeek.parse(blocks)
        flows, hits = rows.pop(CONN.name), rows.pop(INTEL.name).drop_nulls("signature_id")
        bad_lines, cause = self._skipped.take()
        hits = self._with_protocols(hits, flows) if len(hits) or len(self._open_hits) else hits
        return FlowBatch(flows, Details(**rows), hits, bad_lines=bad_lines, bad_because=cause)

    def _with_protocols(self, new: pl.DataFrame, flows: pl.DataFrame) -> pl.DataFrame:
        """A hit's protocol is a guess until its flow shows. If it went out wrong, it goes out again."""
        hits, actual = stacked([self._open_hits, new]), pl.col("actual")
        ends = flows.select_seq(**_ENDS, actual="proto").filter(
            pl.col("src_port").is_in(hits["src_port"].implode())
        )
        hits = hits.join(ends.unique(list(_ENDS)), list(_ENDS), "left", maintain_order="left")
        is_due = (pl.int_range(pl.len()) >= len(self._open_hits)) | (actual != pl.col("proto"))
        waiting = hits.filter(actual.is_null()).drop("actual").drop_nulls("src_ip").tail(_MAX_OPEN_HITS)
        self._open_hits = copied(waiting)
        return hits.filter(is_due).with_columns_seq(proto=actual.fill_null(pl.col("proto"))).drop("actual")


class ZeekParser:
    """Reads the logs of some kinds, and passes over others. It remembers the last TSV header."""

    def __init__(self, kinds: tuple[LogKind, ...], sensor: str, skipped: Skipped) -> None:
        self._kinds = kinds
        self._sensor = sensor
        self._skipped = skipped
        self._header = Header()
        self._frames: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def parse(self, blocks: Sequence[bytes]) -> dict[str, pl.DataFrame]:
        """The rows of each kind, by its name."""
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
        return {
            kind.name: stacked(self._frames.pop(kind.name, [kind.schema.to_frame()])).rechunk()
            for kind in self._kinds
        }

    def _sections(self, blocks: Sequence[bytes]) -> Iterator[tuple[LogKind, Header | None, bytes]]:
        """Stretches of TSV with their kind and header, and stretches of JSON with their likeliest kind."""
        for block in blocks:
            for header, span in self._header.sections(block):
                self._header = header
                if not (rows := block[span]):
                    continue
                if not header.fields or (b"\t" not in rows and b'{"' in rows):
                    rows = bare_records(rows)
                    yield next(kinds_in(rows[:_PEEK_BYTES], self._kinds), self._kinds[0]), None, rows
                elif kind := kind_of(header, self._kinds):
                    yield kind, header, rows

    def _tsv(self, kind: LogKind, parts: list[bytes], header: Header) -> None:
        if header.separator != b"\t":
            parts = [with_tabs(rows, header.separator) for rows in parts]
        unset = header.unset_field.decode(errors="replace"), header.empty_field.decode(errors="replace")
        shape = Shape(len(header.fields), may_end_empty=not all(unset))
        table = Table(parts, shape, _tsv_columns(kind, header))
        frame = table.frame
        if any(b"\\" in rows for rows in parts):  # TSV doubles each backslash.
            frame = frame.with_columns(pl.col(pl.String).str.replace_all("\\\\", "\\", literal=True))
        rows, usable = convert(frame, self._sensor, (unset[0], unset[1] or "(empty)"), kind)
        if not usable.all():
            self._skip_unusable(kind, rows.filter(~usable), table.lines().filter(~usable))
            rows = rows.filter(usable)
        self._frames[kind.name].append(rows)
        # Lines that are not rows are blank, JSON from a second writer, or bad.
        if len(strays := table.strays()):
            is_json = strays.str.starts_with("{")
            if len(bad := strays.filter(~is_json & (strays != ""))):
                cause = f"they do not have the {shape.width} fields of the {kind.name} log's header"
                self._skipped.add(len(bad), cause, bad[0])
            if is_json.any():
                self._json(kind, [joined(strays.filter(is_json))])

    def _json(self, likeliest: LogKind, parts: list[bytes]) -> None:
        """Most streams hold one log. The lines that prove to be of another are read a second time."""
        others = self._records(likeliest, parts)
        for kind in self._kinds:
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
        if len(broken := records.broken):
            self._skipped.add(len(broken), why_broken(broken), broken[0])
        if (is_bad := is_of_kind & ~usable).any():
            self._skip_unusable(kind, rows.filter(is_bad), records.lines(is_bad))
        is_good = is_of_kind & usable
        self._frames[kind.name].append(rows if is_good.all() else rows.filter(is_good))
        return records.lines(~is_of_kind)

    def _skip_unusable(self, kind: LogKind, rows: pl.DataFrame, lines: pl.Series) -> None:
        column = next((name for name in kind.required if rows[name][0] is None), "ts")
        cause = f"the {kind.name} log's {kind.fields_of(column)[0]} is missing or impossible in them"
        self._skipped.add(len(rows), cause, lines[0])


def bare_records(block: bytes) -> bytes:
    """Zeek's JSON, one record a line. A tag that names the log, as in `{"dns": {...}}`, is left on."""
    return unwrapped(block, "ts", (*KINDS, *LOOKALIKE_LOGS))


@lru_cache(maxsize=64)
def kind_of(header: Header, kinds: tuple[LogKind, ...] = _ALL) -> LogKind | None:
    """The kind of log that a TSV header describes, if it is one that can be read."""
    path, fields = header.path.decode(errors="replace"), header.names
    for kind in kinds:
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


def kinds_in(text: bytes, kinds: tuple[LogKind, ...] = _ALL) -> Iterator[LogKind]:
    """The kinds of log whose keys show in some JSON."""
    return (kind for kind in kinds if _telltale_key(kind).search(text))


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
        nested = {tuple(field.split(".")) for field in kind.fields_of(column)}
        return [(*tag, *path) for path in nested | {(key,) for key in keys} for tag in ((), (kind.name,))]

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

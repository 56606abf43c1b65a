"""Writes batches as Zeek and Suricata write their logs. A name ending in .gz gives gzip."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Literal, NamedTuple

import polars as pl
from isal import igzip

from zeek_bridge.evaluation.traffic import eve_events
from zeek_bridge.evaluation.traffic.eve_events import as_json, iso
from zeek_bridge.evaluation.traffic.world import Chunk
from zeek_bridge.evaluation.traffic.zeek_rows import LAYOUTS
from zeek_bridge.logs.schema import Details

ZeekFormat = Literal["tsv", "json", "json-iso", "json-millis"]


class Logs(NamedTuple):
    zeek: Path
    eve: Path
    truth: Path
    flows: int
    alerts: int


def write_logs(
    chunks: Iterable[Chunk],
    folder: Path,
    *,
    format: ZeekFormat = "tsv",
    gzip: bool = False,
    other_events: bool = False,
) -> Logs:
    """Writes conn.log, eve.json, truth.csv and the logs of any details, in place of any that are there."""
    folder.mkdir(parents=True, exist_ok=True)
    zeek, eve, truth = (folder / (name + ".gz" * gzip) for name in ("conn.log", "eve.json", "truth.csv"))
    of_zeek = {log: zeek.with_name(zeek.name.replace("conn", log)) for log in LAYOUTS}
    for path in (*of_zeek.values(), eve, truth):
        path.unlink(missing_ok=True)
    flows, alerts, latest = 0, 0, 0.0
    for number, chunk in enumerate(chunks):
        append_flows(zeek, chunk.flows, format)
        for log, rows in chunk.details.by_log().items():
            if len(rows):
                append_rows(of_zeek[log], log, rows, format)
        others = (chunk.flows, chunk.details) if other_events else (None, None)
        append_eve(eve, chunk.alerts, chunk.activity, *others)
        with _append(truth) as file:
            chunk.truth.write_csv(file, include_header=number == 0)
        flows, alerts = flows + len(chunk.flows), alerts + len(chunk.alerts)
        latest = chunk.flows["ts"].to_numpy().max(initial=latest)
    if format == "tsv":
        for path in filter(Path.exists, of_zeek.values()):
            close_zeek_log(path, latest)
    return Logs(zeek, eve, truth, flows, alerts)


def append_flows(path: Path, flows: pl.DataFrame, format: ZeekFormat = "tsv") -> None:
    """Appends FLOWS to a conn log."""
    append_rows(path, "conn", flows, format)


def append_rows(path: Path, log: str, ours: pl.DataFrame, format: ZeekFormat = "tsv") -> None:
    """Appends to one of Zeek's logs. A new or empty TSV file gets its header first."""
    is_new = not path.exists() or path.stat().st_size == 0
    rows, types = LAYOUTS[log].rows(ours), LAYOUTS[log].types
    with _append(path) as file:
        if format == "tsv":
            if is_new:
                file.write(_tsv_header(log, opened=ours["ts"][0] if len(ours) else 0))
            text = pl.col("^(uid|service|history)$")
            rows.with_columns(
                pl.col(pl.Boolean).replace_strict({True: "T", False: "F"}, default=None),
                text.str.replace_many(["\t", "\n"], [r"\x09", r"\x0a"]),
            ).write_csv(
                file,
                include_header=False,
                separator="\t",
                null_value="-",
                quote_style="never",
                float_precision=6,
            )
        else:
            time = pl.col(name for name, kind in types.items() if kind == "time")
            times = {"json": time, "json-iso": iso(time, "Z"), "json-millis": (time * 1000).cast(pl.Int64)}
            lists = (name for name, kind in types.items() if "[" in kind)
            as_lists = (pl.when(pl.col(name).is_not_null()).then(pl.concat_list(name)) for name in lists)
            _write_lines(file, rows.with_columns(times[format], *as_lists).select(as_json(pl.all())))


def close_zeek_log(path: Path, ts: float) -> None:
    """Ends a TSV log as Zeek does when it rotates or stops."""
    with _append(path) as file:
        file.write(f"#close\t{_wall_clock(ts)}\n".encode())


def append_eve(
    path: Path,
    alerts: pl.DataFrame,
    activity: pl.DataFrame | None = None,
    flows: pl.DataFrame | None = None,
    details: Details | None = None,
) -> None:
    """Appends ALERTS, the `stats` rows of ACTIVITY and the events of FLOWS and details, in order of time."""
    events = [eve_events.of_alerts(alerts)]
    if activity is not None:
        events.append(eve_events.of_activity(activity))
    if details is not None:
        events += eve_events.of_details(details)
    if flows is not None:
        events.append(eve_events.of_flows(flows))
    with _append(path) as file:
        _write_lines(file, pl.concat(events).sort("ts", maintain_order=True).select("line"))


def _tsv_header(log: str, opened: float) -> bytes:
    types = LAYOUTS[log].types
    lines = (
        ["#separator \\x09"],
        ["#set_separator", ","],
        ["#empty_field", "(empty)"],
        ["#unset_field", "-"],
        ["#path", log],
        ["#open", _wall_clock(opened)],
        ["#fields", *types],
        ["#types", *types.values()],
    )
    return "".join("\t".join(line) + "\n" for line in lines).encode()


def _wall_clock(ts: float) -> str:
    return f"{datetime.fromtimestamp(ts, UTC):%Y-%m-%d-%H-%M-%S}"


def _write_lines(file: IO[bytes], lines: pl.DataFrame) -> None:
    lines.write_csv(file, include_header=False, quote_style="never")


def _append(path: Path) -> IO[bytes]:
    if path.suffix == ".gz":
        return igzip.open(path, "ab")  # type: ignore[no-any-return]
    return path.open("ab")

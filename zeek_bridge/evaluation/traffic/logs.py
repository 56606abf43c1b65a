"""Writes batches as Zeek and Suricata write their logs. A name ending in .gz gives gzip."""

import json
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from ipaddress import ip_address
from pathlib import Path
from typing import IO, Literal, NamedTuple

import polars as pl
from isal import igzip

from zeek_bridge.evaluation.traffic.world import Chunk
from zeek_bridge.evaluation.traffic.zeek_rows import LAYOUTS
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP

ZeekFormat = Literal["tsv", "json", "json-iso", "json-millis"]

_EVE_PROTOCOLS = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP", ICMP6: "IPv6-ICMP", 47: "GRE", 50: "ESP", 132: "SCTP"}
_PAIRED_ICMP_TYPES = {
    ICMP: (0, 8, 9, 10, 13, 14, 15, 16, 17, 18),
    ICMP6: (128, 129, 130, 131, 133, 134, 135, 136, 139, 140, 144, 145),
}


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
        append_eve(eve, chunk.alerts, chunk.activity, chunk.flows if other_events else None)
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
            times = {"json": time, "json-iso": _iso(time, "Z"), "json-millis": (time * 1000).cast(pl.Int64)}
            lists = (name for name, kind in types.items() if "[" in kind)
            as_lists = (pl.when(pl.col(name).is_not_null()).then(pl.concat_list(name)) for name in lists)
            _write_lines(file, rows.with_columns(times[format], *as_lists).select(_json(pl.all())))


def close_zeek_log(path: Path, ts: float) -> None:
    """Ends a TSV log as Zeek does when it rotates or stops."""
    with _append(path) as file:
        file.write(f"#close\t{_wall_clock(ts)}\n".encode())


def append_eve(
    path: Path, alerts: pl.DataFrame, activity: pl.DataFrame | None = None, flows: pl.DataFrame | None = None
) -> None:
    """Appends ALERTS, the `stats` rows of ACTIVITY and a `flow` event for each of FLOWS, in order of time."""
    events = [_alert_events(alerts)]
    if activity is not None:
        capture = pl.struct(kernel_packets="packets", kernel_drops="drops")
        stats = pl.struct("uptime", capture=pl.when(pl.col("packets").is_not_null()).then(capture))
        events.append(_events(activity.drop_nulls("uptime"), "stats", stats=stats))
    if flows is not None:
        events.append(_flow_events(flows))
    with _append(path) as file:
        _write_lines(file, pl.concat(events).sort("ts", maintain_order=True).select("line"))


def _alert_events(alerts: pl.DataFrame) -> pl.DataFrame:
    alert = pl.struct(
        pl.lit("allowed").alias("action"), pl.lit(1).alias("gid"), "signature_id", pl.lit(1).alias("rev"),
        "signature", "category", "severity",
    )  # fmt: skip
    events = _events(alerts, "alert", **_endpoints(alerts), alert=alert)
    # Metadata keys differ from rule to rule, which no struct can hold, so they are spliced in as text.
    pairs = alerts["metadata"].list.join("\0").fill_null("")
    endings = {joined: _metadata(joined) + "}}" for joined in pairs.unique()}
    ending = pairs.replace_strict(endings, return_dtype=pl.String).cast(pl.String)
    return events.with_columns(pl.col("line").str.strip_suffix("}}") + ending)


def _metadata(joined_pairs: str) -> str:
    values = defaultdict(list)
    for pair in filter(None, joined_pairs.split("\0")):
        key, _, value = pair.partition("=")
        values[key].append(value)
    return ',"metadata":' + json.dumps(values, separators=(",", ":")) if values else ""


def _flow_events(flows: pl.DataFrame) -> pl.DataFrame:
    rows = flows.with_columns(
        src_ip="orig_h", src_port="orig_p", dest_ip="resp_h", dest_port="resp_p",
        start="ts", ts=pl.col("ts") + pl.col("duration").fill_null(0),
    )  # fmt: skip
    flow = pl.struct(
        pkts_toserver="orig_pkts", pkts_toclient="resp_pkts",
        bytes_toserver="orig_ip_bytes", bytes_toclient="resp_ip_bytes",
        start=_iso(pl.col("start")), end=_iso(pl.col("ts")),
    )  # fmt: skip
    return _events(rows, "flow", **_endpoints(rows), flow=flow)


def _endpoints(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    """Suricata's spelling: IPv6 in full, protocols in capitals, and type and code for ICMP."""
    addresses = pl.concat([rows["src_ip"], rows["dest_ip"]])
    short = addresses.filter(addresses.str.contains(":", literal=True)).unique()
    full = pl.Series([ip_address(address).exploded for address in short], dtype=pl.String)
    proto = pl.col("proto")
    has_ports, is_icmp = proto.is_in([TCP, UDP, 132]), proto.is_in([ICMP, ICMP6])
    is_paired = pl.any_horizontal(
        (proto == version) & pl.col("src_port").is_in(types) for version, types in _PAIRED_ICMP_TYPES.items()
    )
    return {
        "src_ip": pl.col("src_ip").replace(short, full),
        "src_port": pl.when(has_ports).then("src_port"),
        "dest_ip": pl.col("dest_ip").replace(short, full),
        "dest_port": pl.when(has_ports).then("dest_port"),
        "proto": proto.replace_strict(_EVE_PROTOCOLS, default=proto.cast(pl.String)),
        "icmp_type": pl.when(is_icmp).then("src_port"),
        "icmp_code": pl.when(is_paired).then(0).when(is_icmp).then("dest_port"),
    }


def _events(rows: pl.DataFrame, event_type: str, **fields: pl.Expr) -> pl.DataFrame:
    return rows.select(
        "ts", line=_json(timestamp=_iso(pl.col("ts")), event_type=pl.lit(event_type), **fields)
    )


def _json(*columns: pl.Expr, **fields: pl.Expr) -> pl.Expr:
    """An object for each row. Both sensors leave out what is unset."""
    return (
        pl.struct(*columns, *(field.alias(name) for name, field in fields.items()))
        .struct.json_encode()
        .str.replace_all(r',"[\w.]+":null', "")
    )


def _iso(seconds: pl.Expr, zone: str = "+0000") -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime(f"%FT%T%.6f{zone}")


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

"""Our tables as Suricata's events. Each function gives a `line` of JSON and a `ts` for each event."""

import json
from collections import defaultdict
from collections.abc import Callable
from functools import reduce
from ipaddress import ip_address
from operator import or_
from typing import Any

import polars as pl

from zeek_bridge.features.keys import text_keys
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP, Details

_EVE_PROTOCOLS = {TCP: "TCP", UDP: "UDP", ICMP: "ICMP", ICMP6: "IPv6-ICMP", 47: "GRE", 50: "ESP", 132: "SCTP"}
_PAIRED_ICMP_TYPES = {
    ICMP: (0, 8, 9, 10, 13, 14, 15, 16, 17, 18),
    ICMP6: (128, 129, 130, 131, 133, 134, 135, 136, 139, 140, 144, 145),
}
_APP_PROTOCOLS = {"ssl": "tls", "quic,ssl": "quic"}
_TCP_FLAGS = {
    "F": 0x11,
    "S": 0x02,
    "H": 0x12,
    "R": 0x04,
    "D": 0x18,
    "A": 0x10,
}  # By letter of Zeek's history.
_ETHERNET_BYTES = 14


def of_alerts(alerts: pl.DataFrame) -> pl.DataFrame:
    alert = pl.struct(
        pl.lit("allowed").alias("action"), pl.lit(1).alias("gid"), "signature_id", pl.lit(1).alias("rev"),
        "signature", "category", pl.lit(3).alias("severity"),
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


def of_activity(activity: pl.DataFrame) -> pl.DataFrame:
    capture = pl.struct(kernel_packets="packets", kernel_drops="drops")
    return _events(activity.drop_nulls("packets"), "stats", stats=pl.struct(capture=capture))


def of_flows(flows: pl.DataFrame) -> pl.DataFrame:
    rows = flows.with_columns(start="ts", ts=pl.col("ts") + pl.col("duration").fill_null(0))
    flow = pl.struct(
        pkts_toserver="orig_pkts", pkts_toclient="resp_pkts",
        bytes_toserver=pl.col("orig_ip_bytes") + _ETHERNET_BYTES * pl.col("orig_pkts"),
        bytes_toclient=pl.col("resp_ip_bytes") + _ETHERNET_BYTES * pl.col("resp_pkts"),
        start=iso(pl.col("start")), end=iso(pl.col("ts")), age=pl.col("duration").fill_null(0).cast(pl.Int64),
        state=pl.lit("closed"), reason=pl.lit("timeout"), alerted=False,
    )  # fmt: skip
    flags = {
        name: pl.col("history").replace_strict(
            {each: _tcp_flags(each, sent) for each in rows["history"].drop_nulls().unique()},
            default="00",
            return_dtype=pl.String,
        )
        for name, sent in (
            ("tcp_flags", str.isalpha),
            ("tcp_flags_ts", str.isupper),
            ("tcp_flags_tc", str.islower),
        )
    }
    tcp = pl.when(pl.col("proto") == TCP).then(_object(**flags, syn=True, state=pl.lit("closed")))
    return _of_flow(rows, "flow", app_proto=pl.col("service").replace(_APP_PROTOCOLS), flow=flow, tcp=tcp)


def _tcp_flags(history: str, was_sent: Callable[[str], bool]) -> str:
    return (
        f"{reduce(or_, (_TCP_FLAGS.get(letter.upper(), 0) for letter in filter(was_sent, history)), 0):02x}"
    )


def of_details(details: Details) -> list[pl.DataFrame]:
    return [*_of_look_ups(details.dns), _of_handshakes(details.ssl), _of_requests(details.http)]


def _of_look_ups(dns: pl.DataFrame) -> list[pl.DataFrame]:
    """A question for each and a reply for most, as Suricata 7 writes them."""
    rows, asked = dns.with_columns(proto=UDP), {"id": "orig_p", "rrname": "query", "rrtype": "qtype"}
    answer = pl.struct(rrname="query", rrtype="qtype", ttl=300, rdata="answers")
    has_answer = pl.col("answers").is_not_null()
    grouped = {kind: pl.when(qtype=kind).then(pl.concat_list("answers")) for kind in ("A", "AAAA")}
    question = _object(version=2, type=pl.lit("query"), **asked, tx_id=0, opcode=0)
    reply = _object(
        version=2, type=pl.lit("answer"), flags=pl.lit("8180"), qr=True, rd=True, ra=True, opcode=0,
        **asked, rcode="rcode", answers=pl.when(has_answer).then(pl.concat_list(answer)),
        grouped=pl.when(has_answer).then(_object(**grouped)),
    )  # fmt: skip
    return [_of_flow(rows, "dns", dns=question), _of_flow(rows.drop_nulls("rcode"), "dns", dns=reply)]


def _of_handshakes(ssl: pl.DataFrame) -> pl.DataFrame:
    tls = pl.struct(
        version=pl.col("version").str.replace("v1", " 1.", literal=True),
        session_resumed=pl.when("resumed").then(True),
        fingerprint=pl.col("certificate").str.head(40).str.replace_all("(..)", "$1:").str.head(-1),
        subject="subject",
        issuerdn="issuer",
        sni="server_name",
    )
    return _of_flow(ssl.with_columns(proto=TCP), "tls", tls=tls)


def _of_requests(http: pl.DataFrame) -> pl.DataFrame:
    request = pl.struct(
        hostname="host", url="uri", http_user_agent="user_agent", http_content_type="response_type",
        http_refer=pl.when("has_referrer").then(pl.format("http://{}/index.html", "host")),
        http_method="method", protocol=pl.lit("HTTP/1.1"), status="status", length="response_bytes",
    )  # fmt: skip
    return _of_flow(http.with_columns(proto=TCP), "http", tx_id=pl.lit(0), http=request)


def _of_flow(rows: pl.DataFrame, event_type: str, **fields: pl.Expr) -> pl.DataFrame:
    """Events that share a `flow_id` where their rows share a uid."""
    rows = rows.with_columns(
        src_ip="orig_h", src_port="orig_p", dest_ip="resp_h", dest_port="resp_p",
        flow_id=text_keys(rows["uid"]) >> 13,  # Suricata's have 51 bits.
    )  # fmt: skip
    return _events(
        rows, event_type, flow_id=pl.col("flow_id"), in_iface=pl.lit("eth0"), **_endpoints(rows), **fields
    )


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
        "ts", line=as_json(timestamp=iso(pl.col("ts")), event_type=pl.lit(event_type), **fields)
    )


def as_json(*columns: pl.Expr, **fields: pl.Expr) -> pl.Expr:
    """An object for each row. Both sensors leave out what is unset."""
    return (
        pl.struct(*columns, *(field.alias(name) for name, field in fields.items()))
        .struct.json_encode()
        .str.replace_all(r',"[\w.]+":null', "")
    )


def iso(seconds: pl.Expr, zone: str = "+0000") -> pl.Expr:
    return (seconds * 1e6).round().cast(pl.Int64).cast(pl.Datetime("us")).dt.strftime(f"%FT%T%.6f{zone}")


def _object(**fields: Any) -> pl.Expr:
    struct: pl.Expr = pl.struct(**fields)  # Named for a type checker, which takes any field for an option.
    return struct

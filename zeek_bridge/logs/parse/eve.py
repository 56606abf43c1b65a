"""Parses Suricata's EVE log: its alerts, and the signs that Suricata was running."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from socket import AF_INET6, inet_ntop, inet_pton
from typing import Any, NamedTuple

import polars as pl

from zeek_bridge.logs.complaints import Skipped
from zeek_bridge.logs.kinds import CORELIGHT
from zeek_bridge.logs.parse.columns import number_in
from zeek_bridge.logs.parse.conn import ZeekParser
from zeek_bridge.logs.parse.envelopes import unwrapped
from zeek_bridge.logs.parse.jsonl import Path
from zeek_bridge.logs.parse.lines import joined, mended, split_lines
from zeek_bridge.logs.parse.records import VERBATIM, Layout, Records, Wanted, why_broken
from zeek_bridge.logs.parse.times import iso_seconds
from zeek_bridge.logs.schema import (
    ACTIVITY,
    ALERTS,
    ICMP,
    ICMP6,
    MAX_TEXT_BYTES,
    TCP,
    UDP,
    UNKNOWN_PROTOCOL,
    EveBatch,
    stacked,
)

# Our incidents and exported rules. Learning from them would be learning from our own verdicts.
OWN_SIGNATURE_IDS = range(1_990_000, 2_000_000)

PROTOCOLS = {
    "HOPOPT": 0, "ICMP": ICMP, "IGMP": 2, "IP-IN-IP": 4, "IPIP": 4, "TCP": TCP, "EGP": 8, "UDP": UDP,
    "DCCP": 33, "IPV6": 41, "IPV6-ROUTE": 43, "IPV6-FRAG": 44, "RSVP": 46, "GRE": 47, "ESP": 50, "AH": 51,
    "IPV6-ICMP": ICMP6, "IPV6-NONXT": 59, "IPV6-OPTS": 60, "EIGRP": 88, "OSPF": 89, "OSPFIGP": 89,
    "PIM": 103, "VRRP": 112, "L2TP": 115, "SCTP": 132, "UDPLITE": 136,
}  # fmt: skip

_ICMP_PAIRS = {
    ICMP: [(8, 0), (13, 14), (15, 16), (10, 9), (17, 18)],
    ICMP6: [(128, 129), (130, 131), (133, 134), (135, 136), (139, 140), (144, 145)],
}
_ICMP_PARTNERS = {
    proto * 256 + one: other
    for proto, pairs in _ICMP_PAIRS.items()
    for pair in pairs
    for one, other in (pair, pair[::-1])
}

# Counters of `stats.capture`, under the names that most capture methods, DPDK and AF_XDP give them.
_PACKETS, _DROPS = ("kernel_packets", "packets", "afxdp_packets"), ("kernel_drops", "rx_errors")

_COLUMNS: dict[Path, dict[str, Any]] = {
    (): {
        **dict.fromkeys(["timestamp", "event_type", "src_ip", "dest_ip", "proto", "zeek_bridge"], pl.String),
        **dict.fromkeys(["src_port", "dest_port"], pl.UInt16),
        **dict.fromkeys(["icmp_type", "icmp_code"], pl.UInt8),
    },
    ("alert",): {
        "signature_id": pl.Int64,
        "signature": pl.String,
        "category": pl.String,
    },
}
WANTED = {
    **{
        key: Wanted(dtype(), [(*parent, key)])
        for parent in _COLUMNS
        for key, dtype in _COLUMNS[parent].items()
    },
    "metadata": Wanted(VERBATIM, [("alert", "metadata")]),  # Its keys are the rule writer's choice.
    "vlan": Wanted(VERBATIM, [("vlan",)]),
    "flow_start": Wanted(pl.String(), [("flow", "start")]),
    "xff": Wanted(pl.String(), [("http", "xff")]),
    **{key: Wanted(pl.Int64(), [("stats", "capture", key)]) for key in _PACKETS + _DROPS},
}
_OPENING = '{"timestamp":"'
_PEEK_BYTES, _SAMPLE_BYTES = 4096, 1 << 16
_ZEEK_STYLE = re.compile(rb'#fields|"_path": ?"|alert[._]signature_id')

_TYPE = pl.col("event_type")
_SIGNATURE_ID = pl.col("signature_id")
_HAS_OUR_SIGNATURE = _SIGNATURE_ID.is_between(OWN_SIGNATURE_IDS[0], OWN_SIGNATURE_IDS[-1]).fill_null(False)
_IS_SURICATAS = _TYPE.is_not_null() & pl.col("zeek_bridge").is_null() & ~_HAS_OUR_SIGNATURE
_IS_ALERT = _TYPE == "alert"
_IS_STATS = _TYPE == "stats"
_IS_USABLE = ((pl.col("ts") >= 0) & (~_IS_ALERT | (_SIGNATURE_ID >= 0))).fill_null(False)

# Alerts, stats, lines of unusual form and two lines of each minute: a small share of a full log.
_MINUTE_TEXT = pl.col("line").cast(pl.Binary).bin.slice(len(_OPENING + "2024-05-"), len("01T14:00"))
_MINUTE = _MINUTE_TEXT.bin.reinterpret(dtype=pl.UInt64)
_IS_WORTH_DECODING = (
    pl.col("line").str.contains(r'"event_type": ?"(?:alert|stats)"')
    | ~pl.col("line").str.starts_with(_OPENING)
    | ~pl.col("line").str.ends_with("}")
    | _MINUTE.is_first_distinct()
    | _MINUTE.is_last_distinct()  # When summer time ends, a minute comes twice.
)


class Events(NamedTuple):
    frame: (
        pl.DataFrame
    )  # The columns that are wanted of all types, and `ts`. Endpoints are spelled as Zeek's.
    is_usable: pl.Series
    records: Records
    wanted: Mapping[str, Wanted]

    def of_types(self, types: tuple[str, ...], shared: Sequence[str]) -> pl.DataFrame:
        """The usable events of some types, in their own columns and the `shared` ones."""
        rows, own = self.records.of_types(types)
        events = self.frame.select_seq(pl.col(shared).gather(rows)).hstack(_typed(own, self.wanted))
        return events.filter(self.is_usable.gather(rows))


class EveParser:
    """Turns whole lines into alerts and activity. Our own output is passed over."""

    def __init__(self, sensor: str = "", wanted: Mapping[str, Wanted] = WANTED) -> None:
        name = pl.lit(sensor, pl.String).alias("sensor")
        self.skipped = Skipped()
        self._wanted, self._layout = wanted, Layout(wanted, "event_type")
        self._corelight = ZeekParser((CORELIGHT,), sensor, self.skipped)
        self._alert_columns = [name, *_alert_columns()]
        self._report_columns = [name, *_report_columns()]
        self._minute_columns = [name, *_minute_columns()]

    def parse(self, *blocks: bytes) -> EveBatch:
        """Several blocks make one batch, at the cost of one."""
        _, batch = self.parse_all(blocks, _worth_decoding)
        bad_lines, cause = self.skipped.take()
        return replace(batch, bad_lines=bad_lines, bad_because=cause)

    def parse_all(
        self, blocks: Sequence[bytes], sift: Callable[[bytes], bytes] = lambda block: block
    ) -> tuple[Events, EveBatch]:
        """Also gives every event. Bad lines are left in `skipped`."""
        zeek_style = [block for block in blocks if _is_zeek_style(block)]
        parts = [sift(bare_events(block)) for block in blocks if not _is_zeek_style(block)]
        records = Records(parts, self._layout)
        events = _typed(records.frame, self._wanted)
        events = events.with_columns_seq(ts=iso_seconds(events["timestamp"]), vlan=_outer_tag(events["vlan"]))
        events = _endpoints(events)
        is_theirs, usable = events.select_seq(_IS_SURICATAS, _IS_USABLE)
        if len(broken := records.broken):
            self.skipped.add(len(broken), why_broken(broken), broken[0])
        if len(bad := records.lines(is_theirs & ~usable)):
            self.skipped.add(len(bad), "their timestamp or signature_id is missing or impossible", bad[0])
        every = Events(events, is_theirs & usable, records, self._wanted)
        events = events.filter(every.is_usable)
        alerts = self._alerts(events.filter(_IS_ALERT))
        if zeek_style:
            theirs = self._corelight.parse(zeek_style)[CORELIGHT.name].filter(~_HAS_OUR_SIGNATURE)
            alerts = stacked([alerts, theirs])
        return every, EveBatch(alerts, self._activity(events))

    def _alerts(self, records: pl.DataFrame) -> pl.DataFrame:
        if records.is_empty():
            return ALERTS.to_frame()
        alerts = records.select_seq(self._alert_columns)
        return alerts.with_columns_seq(
            _metadata(alerts["metadata"]), iso_seconds(alerts["flow_start"]).alias("flow_start")
        )

    def _activity(self, events: pl.DataFrame) -> pl.DataFrame:
        minutes = events.select_seq(self._minute_columns)
        reports = events.filter(_IS_STATS).select_seq(self._report_columns)
        return minutes.vstack(reports).sort("ts", maintain_order=True) if len(events) else ACTIVITY.to_frame()


def bare_events(block: bytes) -> bytes:
    return unwrapped(block, "event_type")


def _is_zeek_style(block: bytes) -> bool:
    """Whether a block is from Corelight, which logs Suricata's alerts as it does Zeek's records."""
    return bool(_ZEEK_STYLE.search(block, 0, _PEEK_BYTES)) and b'"event_type' not in block


def _endpoints(events: pl.DataFrame) -> pl.DataFrame:
    """With the addresses, ports and protocol spelled as Zeek would."""
    events = events.with_columns_seq(_protocols(events["proto"])).with_columns_seq(_ports())
    return events.with_columns_seq(shorten_ipv6(events["src_ip"]), shorten_ipv6(events["dest_ip"]))


def _worth_decoding(block: bytes) -> bytes:
    if block.count(b'"alert"', 0, _SAMPLE_BYTES) > block.count(b"\n", 0, _SAMPLE_BYTES):
        return block  # An alert has the word twice, so they are most of it, and sifting would save nothing.
    lines = split_lines(block).to_frame()
    worth = lines.select((pl.col("line") != "") & _IS_WORTH_DECODING).to_series()
    return block if worth.all() else joined(lines.to_series().filter(worth))


def _outer_tag(lists: pl.Series) -> pl.Series:
    if lists.null_count() == len(lists):
        return lists.cast(pl.UInt16)
    distinct = lists.unique()
    return lists.replace_strict(distinct, distinct.str.extract(r"(\d+)"), return_dtype=pl.String).cast(
        pl.UInt16, strict=False
    )


def _typed(found: pl.DataFrame, wanted: Mapping[str, Wanted]) -> pl.DataFrame:
    return found.select_seq(
        _as_wanted(name, dtype, wanted[name].dtype) for name, dtype in found.schema.items()
    )


@cache
def _as_wanted(name: str, found: pl.DataType, wanted: pl.DataType) -> pl.Expr:
    column = pl.col(name)
    if not wanted.is_numeric():
        return pl.when(column != "").then(column)
    return number_in(column, wanted) if found == pl.String else column.cast(wanted, strict=False)


def _minute_columns() -> list[pl.Expr]:
    starts = (pl.col("ts").cast(pl.Int64) // 60 * 60).unique().cast(pl.Float64)
    return [starts, *(pl.lit(None, pl.Int64).alias(name) for name in ("packets", "drops"))]


def _report_columns() -> list[pl.Expr]:
    counters = {"packets": pl.coalesce(_PACKETS), "drops": pl.coalesce(_DROPS)}
    return [pl.col("ts"), *(pl.when(count >= 0).then(count).alias(name) for name, count in counters.items())]


def _protocols(names: pl.Series) -> pl.Series:
    def looked_up(_: pl.Series) -> pl.Series:
        rare = names.filter(usual == 0)
        numbers = rare.str.to_uppercase().replace_strict(PROTOCOLS, default=None, return_dtype=pl.UInt8)
        return numbers.fill_null(rare.cast(pl.UInt8, strict=False)).fill_null(UNKNOWN_PROTOCOL)

    usual = names.eq_missing("TCP").cast(pl.UInt8) * TCP + names.eq_missing("UDP").cast(pl.UInt8) * UDP
    return mended(usual, usual == 0, looked_up)


@cache
def _ports() -> list[pl.Expr]:
    proto, icmp_type = pl.col("proto"), pl.col("icmp_type")
    partner = (proto.cast(pl.Int32) * 256 + icmp_type).replace_strict(
        _ICMP_PARTNERS, default=pl.col("icmp_code"), return_dtype=pl.UInt8
    )

    def port(name: str, of_icmp: pl.Expr) -> pl.Expr:
        # Zeek knows the ports of TCP and UDP only, so SCTP's are 0 too.
        number = pl.when(proto.is_in([ICMP, ICMP6])).then(of_icmp).when(proto.is_in([TCP, UDP])).then(name)
        return number.fill_null(0).cast(pl.UInt16).alias(name)

    return [port("src_port", icmp_type), port("dest_port", partner)]


def _alert_columns() -> list[pl.Expr]:
    return [
        pl.col("ts"),
        pl.col("src_ip").str.head(MAX_TEXT_BYTES),
        pl.col("src_port"),
        pl.col("dest_ip").str.head(MAX_TEXT_BYTES),
        pl.col("dest_port", "proto", "signature_id"),
        pl.col("signature", "category").fill_null("").str.head(MAX_TEXT_BYTES),
        pl.col("metadata").fill_null("{}"),
        pl.col("vlan", "flow_start"),
        pl.col("xff").str.head(MAX_TEXT_BYTES),
    ]


def shorten_ipv6(addresses: pl.Series) -> pl.Series:
    def shortened(written_out: pl.Series) -> pl.Series:
        distinct = written_out.unique()
        short = pl.Series(list(map(_as_zeek_spells, distinct.to_list())), dtype=pl.String)
        return written_out.replace_strict(distinct, short)

    return mended(addresses, addresses.str.contains(":", literal=True), shortened)


def _as_zeek_spells(text: str) -> str | None:
    try:
        short = inet_ntop(AF_INET6, inet_pton(AF_INET6, text))
    except (OSError, ValueError):
        return None
    return short.removeprefix("::ffff:") if "." in short else short


def _metadata(objects: pl.Series) -> pl.Series:
    """Decodes each rule's metadata once, however many alerts the rule raised."""
    distinct = objects.unique()
    pairs = pl.Series("metadata", [_pairs_as_json(text) for text in distinct]).str.json_decode(
        ALERTS["metadata"]
    )
    return pairs.gather(objects.replace_strict(distinct, pl.int_range(len(distinct), eager=True)))


def _pairs_as_json(text: str) -> str:
    """The "key=value" list of a metadata object. polars builds lists much faster from JSON."""
    metadata = None
    with suppress(ValueError, RecursionError):  # A string comes unquoted.
        metadata = json.loads(text)
    pairs = [
        f"{key}={value}".encode(errors="replace").decode()  # JSON can spell half a character.
        for key, values in (metadata.items() if isinstance(metadata, dict) else ())
        for value in (values if isinstance(values, list) else [values])
    ]
    return json.dumps(pairs)

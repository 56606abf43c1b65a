"""Makes Zeek's records out of EVE's flow, dns, tls, quic and http events, for a site without Zeek.

docs/logs.md lists where the two sensors' records differ.
"""

from collections.abc import Sequence
from functools import lru_cache

import polars as pl

from zeek_bridge.logs import kinds
from zeek_bridge.logs.kinds import LIST, TEXT
from zeek_bridge.logs.parse.columns import conform, convert
from zeek_bridge.logs.parse.eve import WANTED, EveParser, shorten_ipv6
from zeek_bridge.logs.parse.lines import mended
from zeek_bridge.logs.parse.readers import without_values
from zeek_bridge.logs.parse.records import VERBATIM, Wanted
from zeek_bridge.logs.parse.times import iso_seconds
from zeek_bridge.logs.schema import TCP, UDP, Details, FlowBatch
from zeek_bridge.threads import side_by_side

REPLY_WAIT_S = 10  # Zeek gives up on a look-up after as long.
MAX_UNANSWERED = 100_000

_COUNTS = ("pkts_toserver", "pkts_toclient", "bytes_toserver", "bytes_toclient")
_ANSWER_TYPES = ("CNAME", "A", "AAAA", "PTR", "MX", "NS", "TXT")
_FIELDS: dict[str, dict[str, pl.DataType]] = {
    "flow": {**dict.fromkeys(_COUNTS, pl.Int64()), "end": TEXT},
    "tcp": {"tcp_flags_ts": TEXT, "tcp_flags_tc": TEXT},
    "dns": {
        **dict.fromkeys(["type", "id", "rrname", "rrtype", "rcode"], TEXT),
        **dict.fromkeys(["queries", "answers"], VERBATIM),
    },
    "tls": {
        **dict.fromkeys(["subject", "issuerdn", "fingerprint", "notbefore", "notafter"], TEXT),
        **{"version": TEXT, "session_resumed": TEXT, "server_alpns": LIST},
    },
    "http": {
        **dict.fromkeys(["hostname", "url", "http_method", "http_user_agent", "http_content_type"], TEXT),
        **{"http_refer": TEXT, "status": pl.UInt16(), "length": pl.Int64()},
        **dict.fromkeys(["request_headers", "response_headers"], VERBATIM),
    },
}
_FLOW, _DNS, _HANDSHAKE, _HTTP = ("flow",), ("dns",), ("tls", "quic"), ("http",)  # Types of event.
_TYPES_WITH = {"flow": _FLOW, "tcp": _FLOW, "dns": _DNS, "tls": _HANDSHAKE, "http": _HTTP}
_WANTED = {
    **WANTED,
    "flow_id": Wanted(TEXT, [("flow_id",)]),
    "app_proto": Wanted(TEXT, [("app_proto",)], _FLOW),
    **{
        key: Wanted(dtype, [(part, key)], _TYPES_WITH[part])
        for part in _FIELDS
        for key, dtype in _FIELDS[part].items()
    },
    **{key: Wanted(LIST, [("dns", "grouped", key)], _DNS) for key in _ANSWER_TYPES},
    **{key: Wanted(TEXT, [("tls", key), ("quic", key)], _HANDSHAKE) for key in ("sni", "ja4")},
    "ja3": Wanted(TEXT, [("tls", "ja3", "hash"), ("quic", "ja3", "hash")], _HANDSHAKE),
}
_PACKET = {"src_ip": "orig_h", "src_port": "orig_p", "dest_ip": "resp_h", "dest_port": "resp_p"}

_SERVICES = {"tls": "ssl", "quic": "quic,ssl", "http2": "http", "krb5": "krb", "dcerpc": "dce_rpc"}
_VERSIONS = {"TLSv1": "TLSv10", "TLS 1.1": "TLSv11", "TLS 1.2": "TLSv12", "TLS 1.3": "TLSv13"}
_DNS_PORT, _DHCP_CLIENT_PORT, _FIRST_CLIENT_PORT = 53, 68, 1024
_SIDES = [("orig_h", "resp_h"), ("orig_p", "resp_p")]
_PERCENT_CODES = {spelling % code: chr(code) for code in range(32, 127) for spelling in ("%%%02x", "%%%02X")}
_FULL_IPV6 = "(?:[0-9a-f]{4}:){7}[0-9a-f]{4}"
_FIN, _SYN, _RST, _PUSH, _ACK = 1, 2, 4, 8, 16
_ETHERNET_BYTES, _VLAN_BYTES = 14, 4

_TYPE = pl.col("event_type")
_OF_FLOW = ("ts", "uid", "orig_h", "orig_p", "resp_h", "resp_p")


class EveFlowParser:
    """Turns whole lines into flows and their details, together with the alerts and activity among them."""

    def __init__(self, sensor: str = "") -> None:
        self._sensor = sensor
        self._eve = EveParser(sensor, _WANTED)
        self._unanswered = pl.DataFrame()

    def parse(self, *blocks: bytes) -> FlowBatch:
        events, eve = self._eve.parse_all(blocks)

        def of_types(types: tuple[str, ...], *more: str) -> pl.DataFrame:
            rows = events.of_types(types, ["ts", "flow_id", *_PACKET, *more])
            return rows.rename(_PACKET).with_columns_seq(uid="S" + pl.col("flow_id"))

        def flows_and_look_ups() -> tuple[pl.DataFrame, pl.Series, pl.DataFrame]:
            flows, usable = convert(_flows(of_types(_FLOW, "proto", "flow_start", "vlan")), self._sensor)
            now = events.frame["ts"].filter(events.is_usable).tail(5).median()
            look_ups = self._paired(_look_ups(of_types(_DNS)), flows, now)
            return flows, usable, conform(look_ups, self._sensor, kinds.DNS)

        def other_details() -> list[pl.DataFrame]:
            is_clients = pl.coalesce("sni", "ja3", "ja4").is_not_null()
            handshakes = _handshakes(of_types(_HANDSHAKE, "event_type").filter((_TYPE == "tls") | is_clients))
            certificates = handshakes.drop_nulls("certificate").unique("certificate", maintain_order=True)
            rows = {kinds.SSL: handshakes, kinds.HTTP: _requests(of_types(_HTTP)), kinds.X509: certificates}
            return [conform(frame, self._sensor, kind) for kind, frame in rows.items()]

        first, others = side_by_side(flows_and_look_ups, other_details, rows=len(events.frame))
        flows, usable, dns = first
        details = Details(dns, *others)
        if unusable := len(flows) - int(usable.sum()):
            self._eve.skipped.add(unusable, "a flow event has no flow_id, flow.start or addresses")
        bad_lines, why = self._eve.skipped.take()
        return FlowBatch(
            flows.filter(usable), details, eve.alerts, eve.activity, bad_lines=bad_lines, bad_because=why
        )

    def _paired(self, messages: pl.DataFrame, flows: pl.DataFrame, now: object) -> pl.DataFrame:
        """One row for each look-up: its reply or, once none can be expected, its question."""
        replies, questions = messages.filter("is_reply"), messages.filter(~pl.col("is_reply"))
        questions = pl.concat([self._unanswered, questions]) if len(self._unanswered) else questions
        questions = questions.join(replies, ["uid", "id"], "anti", maintain_order="left")
        if questions.is_empty():
            self._unanswered = questions
            return replies
        ended = flows["uid"].filter(flows["uid"].is_in(questions["uid"].implode()))  # The few are indexed.
        is_over = pl.col("uid").is_in(ended.implode()).fill_null(True)
        is_over |= (pl.col("ts") + REPLY_WAIT_S < pl.lit(now, pl.Float64)).fill_null(False)
        is_over |= pl.int_range(pl.len()) + MAX_UNANSWERED < pl.len()
        given_up = questions.select_seq(is_over).to_series()
        self._unanswered = questions.filter(~given_up)
        return pl.concat([questions.filter(given_up), replies]).sort("ts", maintain_order=True)


def _flows(events: pl.DataFrame) -> pl.DataFrame:
    proto = pl.col("proto")
    events = _client_first(events)
    flags = (events["tcp_flags_ts"].fill_null("00") + events["tcp_flags_tc"].fill_null("00")).str.head(4)
    bits = flags.str.to_integer(base=16, strict=False).fill_null(0).alias("bits")
    courses = {each: _tcp_course(each >> 8, each & 255) for each in bits.unique()}
    start, end = iso_seconds(events["flow_start"]), iso_seconds(events["end"])
    events = events.with_columns(bits, ts=start, duration=(end - start).round(6))
    has_lasted = pl.col("duration") > 0  # Otherwise Zeek leaves the duration and the payload unset.

    def side(name: str, way: str, push: int) -> dict[str, pl.Expr]:
        """Suricata counts whole frames. TCP's options and Ethernet's padding are unknown, and stay in."""
        packets = pl.col(f"pkts_{way}")
        link = _ETHERNET_BYTES + _VLAN_BYTES * pl.col("vlan").is_not_null()
        ip_bytes = (pl.col(f"bytes_{way}") - packets * link).clip(0)
        headers = 20 + 20 * pl.col("orig_h").str.contains(":", literal=True) + 8 + 12 * (proto == TCP)
        has_payload = (proto != TCP) | (pl.col("bits") & push > 0)
        payload = pl.when(has_lasted).then((ip_bytes - packets * headers).clip(0) * has_payload)
        return {f"{name}_pkts": packets, f"{name}_ip_bytes": ip_bytes, f"{name}_bytes": payload}

    def course(part: int, answered: str, unanswered: str) -> pl.Expr:
        of_tcp = pl.col("bits").replace_strict(
            {key: value[part] for key, value in courses.items()}, return_dtype=pl.String
        )
        of_udp = pl.when(pl.col("pkts_toclient") > 0).then(pl.lit(answered)).otherwise(pl.lit(unanswered))
        return pl.when(proto == TCP).then(of_tcp).when(proto == UDP).then(of_udp)

    service = pl.col("app_proto")
    return events.select_seq(
        *_OF_FLOW,
        "vlan",
        ip_proto=proto,
        service=pl.when(~service.is_in(["failed", "unknown"])).then(service.replace(_SERVICES)),
        duration=pl.when(has_lasted).then("duration"),
        conn_state=course(0, "SF", "S0").fill_null("OTH"),
        history=course(1, "Dd", "D"),
        **side("orig", "toserver", _PUSH << 8),
        **side("resp", "toclient", _PUSH),
    )


def _client_first(events: pl.DataFrame) -> pl.DataFrame:
    """Suricata takes a server's stray packet for the start of a flow. Like Zeek, we go by the ports."""
    has_syn = pl.col("tcp_flags_ts").str.to_integer(base=16, strict=False).fill_null(0) & _SYN > 0
    to_client = (pl.col("resp_p") >= _FIRST_CLIENT_PORT) | (pl.col("resp_p") == _DHCP_CLIENT_PORT)
    from_server = pl.col("orig_p").is_between(1, _FIRST_CLIENT_PORT - 1) & pl.col("proto").is_in([TCP, UDP])
    pairs = [*_SIDES, _COUNTS[:2], _COUNTS[2:], ("tcp_flags_ts", "tcp_flags_tc")]
    return _swapped(events, from_server & to_client & ~has_syn, pairs)


def _swapped(events: pl.DataFrame, which: pl.Expr, pairs: Sequence[tuple[str, ...]]) -> pl.DataFrame:
    rows = events.select_seq(which).to_series()
    if not rows.any():
        return events
    both_ways = [way for pair in pairs for way in (pair, pair[::-1])]
    return events.with_columns_seq(
        pl.when(rows).then(other).otherwise(own).alias(own) for own, other in both_ways
    )


@lru_cache(maxsize=1024)
def _tcp_course(client: int, server: int) -> tuple[str, str]:
    """Zeek's conn_state and history, from the flags that each side sent. Their order is not known."""
    seen = {
        "S": client & _SYN,
        "h": server & _SYN,
        "A": client & _ACK and (server & _SYN or not client & _RST),
        "D": client & _PUSH,
        "a": server & _ACK and client & _PUSH,
        "d": server & _PUSH,
        "F": client & _FIN,
        "f": server & _FIN,
        "R": client & _RST,
        "r": server & _RST,
    }
    history = "".join(letter for letter, was_seen in seen.items() if was_seen)
    states = {
        "ShFf": "SF", "ShR": "RSTO", "Shr": "RSTR", "ShF": "S2", "Shf": "S3", "Sh": "S1",
        "Sr": "REJ", "SR": "RSTOS0", "SF": "SH", "S": "S0", "hr": "RSTRH", "hf": "SHR", "": "OTH",
    }  # fmt: skip
    return next(state for signs, state in states.items() if set(signs) <= set(history)), history


def _look_ups(events: pl.DataFrame) -> pl.DataFrame:
    """Suricata 7 writes version 2 of these events. Suricata 8 writes version 3, with a list of `queries`."""

    def asked(key: str) -> pl.Expr:
        return pl.coalesce(key, pl.col("queries").str.extract(rf'"{key}": ?"([^"]*)"'))

    grouped = events.select_seq(pl.concat_str(_ANSWER_TYPES, separator=",", ignore_nulls=True)).to_series()
    is_ungrouped = (grouped == "") & events["answers"].is_not_null()
    answers = mended(grouped, is_ungrouped, lambda _: _rdata(events["answers"].filter(is_ungrouped)))
    answers = mended(answers, answers.str.contains(":", literal=True), _with_short_ipv6)
    is_reply = pl.col("type").is_in(["answer", "response"]).fill_null(False)
    # Version 3 puts the server first in a reply, though over TCP not always, and over HTTP/2 never.
    is_to_server = (pl.col("resp_p") == _DNS_PORT) | (pl.col("resp_p") < pl.col("orig_p"))
    is_to_server &= pl.col("orig_p") != _DNS_PORT
    is_reversed = (pl.col("type") == "response") & ~is_to_server
    return _swapped(events, is_reversed, _SIDES).select_seq(
        *(*_OF_FLOW, "id"),
        answers=answers,
        query=asked("rrname"),
        qtype=asked("rrtype"),
        rcode=pl.when(is_reply).then("rcode"),
        is_reply=is_reply,
    )


def _rdata(answers: pl.Series) -> pl.Series:
    pairs = answers.str.extract_all(r'"rdata": ?"[^"]*').list.join(",")
    return pairs.str.replace_all('"rdata": ?"', "")


def _with_short_ipv6(answers: pl.Series) -> pl.Series:
    """An answer names a later flow's address only if the two are spelled alike."""
    full = answers.str.extract_all(_FULL_IPV6).explode().drop_nulls().unique()
    return answers.str.replace_many(full.to_list(), shorten_ipv6(full).to_list()) if len(full) else answers


def _handshakes(events: pl.DataFrame) -> pl.DataFrame:
    version = pl.col("version")
    return events.select_seq(
        *(*_OF_FLOW, "ja3", "ja4"),
        version=pl.when(_TYPE == "quic")
        .then(pl.lit("TLSv13"))
        .when(version != "UNDETERMINED")
        .then(version.replace(_VERSIONS)),
        server_name="sni",
        next_protocol="server_alpns",
        resumed=pl.col("session_resumed").eq_missing("true"),
        certificate=pl.col("fingerprint").str.replace_all(":", "", literal=True),
        subject=_as_zeek_spells(events["subject"]),
        issuer=_as_zeek_spells(events["issuerdn"]),
        not_before="notbefore",
        not_after="notafter",
    )


def _as_zeek_spells(names: pl.Series) -> pl.Series:
    """Zeek writes a certificate's names as RFC 2253 does: last part first, with commas in a part escaped."""
    distinct = names.drop_nulls().unique()
    parts = distinct.str.replace_all(r", ([\w.]+=)", "\n$1").str.replace_all(",", "\\,", literal=True)
    return names.replace(distinct, parts.str.split("\n").list.reverse().list.join(","))


def _requests(events: pl.DataFrame) -> pl.DataFrame:
    """Zeek decodes a URI. Its values go first, since a decoded one could pass for the name of another."""

    def header(side: str, name: str) -> pl.Expr:
        """Of HTTP/2, these show only in the lists of all headers."""
        return pl.col(f"{side}_headers").str.extract(rf'"name": ?"{name}", ?"value": ?"([^"]+)"')

    # HTTP/2's settings and other frames of the connection are events too.
    events = events.filter(
        pl.col("url").is_not_null() | pl.col("http_method").is_not_null() | (pl.col("status") > 0)
    )
    uris = without_values(events["url"])
    uris = mended(
        uris, uris.str.contains("%", literal=True), lambda some: some.str.replace_many(_PERCENT_CODES)
    )
    return events.select_seq(
        *(*_OF_FLOW, "status"),
        method="http_method",
        host=pl.coalesce("hostname", header("request", ":authority")),
        uri=uris,
        referrer=pl.coalesce("http_refer", header("request", "referer")),
        user_agent="http_user_agent",
        response_bytes="length",
        response_type=pl.coalesce(
            "http_content_type", header("response", "content-type").str.replace(";.*", "")
        ),
    )

"""Puts the kernel's notes, and the rows that they refer to, in an analyst's terms."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from zeek_bridge.channels.findings import Channel, Likeness
from zeek_bridge.channels.names import registered_domain
from zeek_bridge.channels.rows import Rows
from zeek_bridge.channels.signs import BIT, signs_in
from zeek_bridge.channels.traits import HANDSHAKE_TRAITS, KINDS, REQUEST_TRAITS
from zeek_bridge.logs.schema import FLOWS, TCP, UDP
from zeek_bridge.model.lessons import Lesson
from zeek_bridge.wording import span

MAX_TEXT = 300
TELLING_RARITY = 0.2  # A commoner trait is shared with too much to be worth naming.

# Our columns, under the names that EVE gives them.
_EVE_DNS = {"rrname": "query", "rrtype": "qtype", "rcode": "rcode"}
_EVE_TLS = {
    "sni": "server_name",
    "version": "version",
    "subject": "subject",
    "issuerdn": "issuer",
    "ja4": "ja4",
}
_EVE_HTTP = {
    "hostname": "host",
    "http_method": "method",
    "url": "uri",
    "http_user_agent": "user_agent",
    "status": "status",
    "length": "response_bytes",
    "http_content_type": "response_type",
}

Row = dict[str, Any]


class Labelled(NamedTuple):
    channel: Channel
    signature_id: int
    signature: str
    is_alerted: bool  # Or else it is an odd channel that began near an alert on its host.
    is_credible: bool = True  # Or else it is part of the site's routine, and the rule may have strayed.
    alerted_at: float = 0.0

    def lesson(self) -> Lesson:
        lesson = lesson_of(self.channel, self.signature_id, self.signature)
        return replace(lesson, seen_at=max(lesson.seen_at, self.alerted_at))


def channel_of(note: np.void, rows: Mapping[str, Rows]) -> Channel | None:
    """None if every row that showed it has been lost."""
    entry = note["channel"]
    conn, dns, ssl, http = (
        rows[log].get(int(entry[field]))
        for log, field in (("conn", "flow"), ("dns", "lookup"), ("ssl", "handshake"), ("http", "request"))
    )
    if not (shown := http or ssl or conn or dns):
        return None
    flow = conn if conn.get("uid") == shown["uid"] else _open_flow(shown, UDP if shown is dns else TCP)
    names = (http.get("host"), ssl.get("server_name"), dns.get("query"))
    name, domain = next(((n, d) for n in names if n and (d := registered_domain(n))), (None, None))
    if entry["destination"] == entry["address"]:  # Any name is only claimed.
        name = domain = None
    traits = {
        **{
            kind: row.get(kind)
            for row, kinds in ((http, REQUEST_TRAITS), (ssl, HANDSHAKE_TRAITS))
            for kind in kinds
        },
        **(_flow_traits(conn) if conn else {}),
        "interval": f"about {span(math.exp(entry['log_gap']))}",
        "domain ending": domain and domain[domain.index(".") :],
    }
    keys = {kind: key for kind, key in zip(KINDS, entry["traits"].tolist(), strict=True) if key}
    tls = _renamed(ssl, _EVE_TLS) | ({"ja3": {"hash": ssl["ja3"]}} if ssl.get("ja3") else {})
    return Channel(
        sensor=shown["sensor"],
        host=shown["orig_h"],
        destination=domain
        or (http.get("host") if entry["signs"] & BIT.address_host else None)
        or shown["resp_h"],
        port=int(entry["port"]),
        name=name and name[-MAX_TEXT:],
        flow=flow | {"end": flow["ts"] + (flow["duration"] or 0)},
        first_seen=float(entry["first_seen"]),
        last_seen=float(max(entry["last_seen"], entry["last_start"])),
        flows=max(int(entry["flows"]), 1),
        sent_bytes=int(entry["sent"]),
        received_bytes=int(entry["received"]),
        interval_s=math.exp(entry["log_gap"]) if entry["signs"] & BIT.regular else None,
        other_hosts=int(note["other_hosts"]),
        destination_since=float(note["since"]),
        dns=_renamed(dns, _EVE_DNS),
        tls=tls,
        http=_renamed(http, _EVE_HTTP),
        traits={kind: text[:MAX_TEXT] for kind in keys if (text := traits.get(kind))},
        keys=keys,
        signs=[sign.name for sign in signs_in(int(entry["signs"]))],
    )


def likeness_of(note: np.void, channel: Channel, lesson: Lesson) -> Likeness:
    rarity = dict(zip(KINDS, note["rarity"].tolist(), strict=True))
    shared = [kind for kind, key in channel.keys.items() if lesson.keys.get(kind) == key]
    return Likeness(
        signature_id=lesson.signature_id,
        signature=lesson.signature,
        seen_at=lesson.seen_at,
        host=lesson.host,
        capture=lesson.capture,
        destination=lesson.destination,
        traits=lesson.traits,
        shared=sorted(
            (kind for kind in shared if rarity[kind] >= TELLING_RARITY), key=lambda kind: -rarity[kind]
        ),
    )


def reasons_of(note: np.void, channel: Channel, like: Likeness | None) -> list[str]:
    """What speaks for an attack, the weightiest first, and then what speaks against one."""
    signs = sorted(signs_in(int(note["channel"]["signs"])), key=lambda sign: -sign.weight)
    said = {"regular": f"it recurs about every {span(channel.interval_s or 0)}"}
    reasons = [f"it has the same {_listed(like.shared)} as the taught example"] if like else []
    reasons += [said.get(sign.name, sign.words) for sign in signs if sign.weight > 0]
    if note["channel"]["together"] >= 0.5:
        reasons.append("the host opened other odd channels at about the same time")
    if note["has_vote"]:
        reasons.append("the stream learner finds these signs typical of what was taught")
    if not channel.other_hosts:
        reasons.append(f"no other host here has used this {'name' if channel.name else 'address'}")
    return reasons + [f"but {sign.words}" for sign in reversed(signs) if sign.weight < 0]


def lesson_of(channel: Channel, signature_id: int, signature: str) -> Lesson:
    return Lesson(
        signature_id=signature_id,
        signature=signature,
        seen_at=channel.first_seen,
        host=channel.host,
        destination=channel.destination,
        traits=channel.traits,
        keys=channel.keys,
        signs=channel.signs,
    )


def from_capture(lesson: Lesson, capture: str) -> Lesson:
    """Its traits alone. Who did it, and to whom, means nothing elsewhere."""
    return replace(lesson, host=None, destination=None, capture=capture)


def _open_flow(row: Row, proto: int) -> Row:
    """For a connection whose conn row is not at hand."""
    return {name: row.get(name) for name in FLOWS} | {"proto": proto, "local_orig": True}


def _flow_traits(conn: Row) -> dict[str, str]:
    protocol = {TCP: "tcp", UDP: "udp"}.get(conn["proto"], f"protocol {conn['proto']}")
    service = f"{conn['resp_p']}/{protocol} {conn['service'] or 'of no known service'}"
    sent, received = conn["orig_bytes"] or 0, conn["resp_bytes"] or 0
    return {"port": service, "flow sizes": f"{sent:,} bytes out, {received:,} in", "bytes sent": f"{sent:,}"}


def _renamed(row: Row, names: Mapping[str, str]) -> Row:
    values = {theirs: row.get(ours) for theirs, ours in names.items()}
    return {
        key: value[:MAX_TEXT] if isinstance(value, str) else value
        for key, value in values.items()
        if value is not None
    }


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))

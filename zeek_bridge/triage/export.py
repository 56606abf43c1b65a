"""Writes indicators as Suricata rules and as a Zeek Intel file. Neither holds any text from a log."""

import zlib
from collections.abc import Mapping

from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP
from zeek_bridge.triage.indicators import Indicator

SIGNATURE_IDS = OWN_SIGNATURE_IDS[1000:]  # The first are for incidents.
MAX_RULES = len(SIGNATURE_IDS) // 2
# New flows in a minute that make a scan, of one port and of any. A host's everyday use stays below them.
SCAN_OF_PORT, SCAN_OF_ANY = 30, 100

_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmp"}
_KINDS = {
    "attacker": ("Traffic from a confirmed attacker", "misc-attack"),
    "server": ("Traffic to a confirmed hostile server", "trojan-activity"),
    "channel": ("Confirmed attack repeated on the same target", "misc-attack"),
    "scan": ("Confirmed scanner is scanning again", "network-scan"),
}

Exported = Mapping[Indicator, str]  # The id of the first incident that gave each, oldest first.


def as_rules(indicators: Exported) -> str:
    lines = ["# Confirmed incidents, written by `zeek-bridge export`, which replaces this file."]
    used: set[int] = set()
    for indicator, incident in indicators.items():
        # An id follows from the indicator, so that it stays the same from one export to the next.
        place = zlib.crc32(repr(tuple(indicator)).encode())
        while (signature_id := SIGNATURE_IDS[place % len(SIGNATURE_IDS)]) in used:
            place += 1
        used.add(signature_id)
        lines.append(_rule(indicator, incident, signature_id))
    return "\n".join([*lines, ""])


def as_intel(indicators: Exported) -> str:
    hostile = {
        indicator.hostile_address: incident for indicator, incident in reversed(list(indicators.items()))
    }
    rows = [
        ("#fields", "indicator", "indicator_type", "meta.source", "meta.desc"),
        *(
            (address, "Intel::ADDR", "zeek-bridge", f"incident {id}")
            for address, id in hostile.items()
            if address
        ),
    ]
    return "".join("\t".join(row) + "\n" for row in rows)


def _rule(indicator: Indicator, incident: str, signature_id: int) -> str:
    kind, source, destination, proto, port = indicator
    message, classtype = _KINDS[kind]
    options = [f'msg:"ZEEK-BRIDGE {message} (incident {incident})"', "flow:to_server"]
    if proto is not None and proto not in _PROTOCOLS:
        options.append(f"ip_proto:{proto}")
    if kind == "scan":
        options.append("flags:S,CE" if proto == TCP else "flow.age:0")
        threshold = (
            f"type both, track by_src, count {SCAN_OF_ANY if port is None else SCAN_OF_PORT}, seconds 60"
        )
    else:
        threshold = "type limit, track by_src, count 1, seconds 3600"
    options += [f"threshold:{threshold}", f"classtype:{classtype}", f"sid:{signature_id}", "rev:1"]
    endpoints = f"{source or 'any'} any -> {destination or 'any'} {'any' if port is None else port}"
    return f"alert {_PROTOCOLS.get(proto or 0, 'ip')} {endpoints} ({'; '.join(options)};)"

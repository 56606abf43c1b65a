"""Writes indicators as Suricata rules and as a Zeek Intel file. Only plain names of a log reach them."""

import zlib
from collections.abc import Mapping

from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.logs.schema import ICMP, ICMP6, OWN_INTEL_SOURCE, TCP, UDP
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
    "dns": ("Look-up of a confirmed hostile name", "trojan-activity"),
    "tls": ("TLS to a confirmed hostile name", "trojan-activity"),
    "http": ("HTTP to a confirmed hostile name", "trojan-activity"),
}
# Suricata lowers the case of an HTTP host itself, and warns if it is asked to.
_NAME_MATCHES = {
    "dns": 'dns.query; dotprefix; content:".{}"; nocase; endswith',
    "tls": 'tls.sni; dotprefix; content:".{}"; nocase; endswith',
    "http": 'http.host; dotprefix; content:".{}"; endswith',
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
    rows: list[tuple[str, ...]] = [("#fields", "indicator", "indicator_type", "meta.source", "meta.desc")]
    hostile = {
        indicator.hostile_address or indicator.hostile_name: (indicator, incident)
        for indicator, incident in reversed(list(indicators.items()))
    }
    for text, (indicator, incident) in hostile.items():
        if text:
            kind = "Intel::DOMAIN" if indicator.hostile_name else "Intel::ADDR"
            rows.append((text, kind, OWN_INTEL_SOURCE, f"incident {incident}"))
    return "".join("\t".join(row) + "\n" for row in rows)


def _rule(indicator: Indicator, incident: str, signature_id: int) -> str:
    kind, source, destination, proto, port = indicator
    message, classtype = _KINDS[kind]
    options = [f'msg:"ZEEK-BRIDGE {message} (incident {incident})"', "flow:to_server"]
    if proto is not None and proto not in _PROTOCOLS:
        options.append(f"ip_proto:{proto}")
    if name := indicator.hostile_name:
        options.append(_NAME_MATCHES[kind].format(name))
    if kind == "scan":
        # Only a flow's first packet counts, whatever its flags.
        options += [f"flowbits:{step},zeek_bridge.{signature_id}" for step in ("isnotset", "set")]
        threshold = (
            f"type both, track by_src, count {SCAN_OF_ANY if port is None else SCAN_OF_PORT}, seconds 60"
        )
    else:
        threshold = "type limit, track by_src, count 1, seconds 3600"
    options += [f"threshold:{threshold}", f"classtype:{classtype}", f"sid:{signature_id}", "rev:1"]
    if name:
        return f"alert {kind} any any -> any any ({'; '.join(options)};)"
    endpoints = f"{source or 'any'} any -> {destination or 'any'} {'any' if port is None else port}"
    return f"alert {_PROTOCOLS.get(proto or 0, 'ip')} {endpoints} ({'; '.join(options)};)"

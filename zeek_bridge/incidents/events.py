"""Incidents as EVE alerts, in the shape that EveBox, Filebeat and Wazuh read."""

import base64
import hashlib
import struct
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

from zeek_bridge.incidents.ranking import CRITICAL, HIGH, LEVELS
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP

FORMAT = 1
# For each level, one where only the model saw the incident, then one where Suricata also alerted.
SIGNATURE_IDS = OWN_SIGNATURE_IDS[: 2 * len(LEVELS)]

Event = dict[str, Any]

_PROTOCOLS = {ICMP: "ICMP", TCP: "TCP", UDP: "UDP", ICMP6: "IPv6-ICMP"}
# The ICMP types that have a partner, and so a direction that the Community ID disregards.
_PAIRED = {
    ICMP: {0, 8, 9, 10, 13, 14, 15, 16, 17, 18},
    ICMP6: {128, 129, 130, 131, 133, 134, 135, 136, 139, 140, 144, 145},
}


def as_event(incident: dict[str, Any]) -> Event:
    """Takes one of `News.outgoing`."""
    flow, level, alerted = incident["flow"], incident["level"], bool(incident["signatures"])
    origin = "a local host" if level >= HIGH else "outside"
    manner = "Persistent attack" if level % 2 else "Attack"
    seen_by = "Suricata also alerted" if alerted else "model only"
    optional = {"host": flow["sensor"], "community_id": community_id(flow)}
    return {
        "timestamp": _timestamp(incident["last_seen"]),
        "event_type": "alert",
        "src_ip": flow["orig_h"],
        "dest_ip": flow["resp_h"],
        **_ports(flow),
        "proto": _PROTOCOLS.get(flow["proto"], str(flow["proto"])),
        **{key: value for key, value in optional.items() if value},
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": SIGNATURE_IDS[2 * level + alerted],
            "rev": 1,
            "signature": f"ZEEK-BRIDGE {manner} from {origin} ({seen_by})",
            "category": "Misc Attack",
            "severity": min(CRITICAL - level + 1, 3),
        },
        "zeek_bridge": {
            "format": FORMAT,
            "incident": incident["id"],
            "level": LEVELS[level],
            "pattern": incident["pattern"],
            "suricata_alerted": alerted,
            "suricata_signatures": incident["signatures"],
            "first_seen": _timestamp(incident["first_seen"]),
            "flows": incident["flows"],
            "uid": flow["uid"],
            "model_version": incident["model_version"],
        },
    }


def community_id(flow: dict[str, Any]) -> str | None:
    """Version 1, with seed 0. None where Zeek's row lacks what the hash needs."""
    proto = flow["proto"]
    if proto not in _PROTOCOLS:
        return None
    try:
        ends = [(ip_address(flow[f"{side}_h"]).packed, flow[f"{side}_p"]) for side in ("orig", "resp")]
    except ValueError:
        return None
    if proto not in _PAIRED or flow["orig_p"] in _PAIRED[proto]:
        ends.sort()
    (host_a, port_a), (host_b, port_b) = ends
    hashed = b"\0\0" + host_a + host_b + struct.pack("!BxHH", proto, port_a, port_b)
    return "1:" + base64.b64encode(hashlib.sha1(hashed, usedforsecurity=False).digest()).decode()


def _ports(flow: dict[str, Any]) -> dict[str, int]:
    if flow["proto"] in _PAIRED:
        has_partner = flow["orig_p"] in _PAIRED[flow["proto"]]
        return {"icmp_type": flow["orig_p"], "icmp_code": 0 if has_partner else flow["resp_p"]}
    return {"src_port": flow["orig_p"], "dest_port": flow["resp_p"]} if flow["proto"] in (TCP, UDP) else {}


def _timestamp(epoch_s: float) -> str:
    return datetime.fromtimestamp(epoch_s, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f%z")

"""Incidents as EVE alerts, in the shape that EveBox, Filebeat and Wazuh read."""

import base64
import hashlib
import struct
from datetime import UTC, datetime
from ipaddress import ip_address
from typing import Any

from zeek_bridge.incidents import views, wording
from zeek_bridge.incidents.dispatch import Cause, Report
from zeek_bridge.incidents.records import CRITICAL, LEVELS, Destination
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP

FORMAT = 1
# For each level, one where only the model saw the incident, then one where Suricata also alerted.
# The last is the daily summary's.
SIGNATURE_IDS = OWN_SIGNATURE_IDS[: 2 * len(LEVELS) + 1]
SHOWN_DESTINATIONS = 10  # And any more that no event has named yet.

Event = dict[str, Any]

_PROTOCOLS = {ICMP: "ICMP", TCP: "TCP", UDP: "UDP", ICMP6: "IPv6-ICMP"}
# The ICMP types that have a partner, and so a direction that the Community ID disregards.
_PAIRED = {
    ICMP: {0, 8, 9, 10, 13, 14, 15, 16, 17, 18},
    ICMP6: {128, 129, 130, 131, 133, 134, 135, 136, 139, 140, 144, 145},
}


def as_event(report: Report) -> Event:
    incident, shown = report.incident, report.destination
    flow, level, alerted = shown.flow, incident.level, bool(incident.signatures)
    is_summary = report.cause == Cause.SUMMARY
    optional = {"host": flow["sensor"], "community_id": community_id(flow)}
    if channel := shown.finding and shown.finding.channel:
        optional |= {"dns": channel.dns, "tls": channel.tls, "http": channel.http}
    return {
        "timestamp": _timestamp(max(each.incident.last_seen for each in (report, *report.others))),
        "event_type": "alert",
        "src_ip": flow["orig_h"],
        "dest_ip": flow["resp_h"],
        **_ports(flow),
        "proto": _PROTOCOLS.get(flow["proto"], str(flow["proto"])),
        **{key: value for key, value in optional.items() if value},
        "alert": {
            "action": "allowed",
            "gid": 1,
            "signature_id": SIGNATURE_IDS[-1 if is_summary else 2 * level + alerted],
            "rev": 2,
            "signature": f"ZEEK-BRIDGE {_message(report)}",
            "category": "Misc Attack",
            "severity": min(CRITICAL - level + 1, 3),
        },
        "zeek_bridge": {
            "format": FORMAT,
            "incident": incident.id,
            "cause": report.cause.value,
            "level": LEVELS[level],
            "pattern": incident.pattern,
            "suricata_alerted": alerted,
            "suricata_signatures": list(incident.signatures),
            "first_seen": _timestamp(incident.first_seen),
            "flows": incident.flows,
            "uid": flow["uid"],
            "model_version": incident.model_version,
            **{key: value for key, value in _particulars(report).items() if value},
        },
    }


def _message(report: Report) -> str:
    """The same for all events of a kind, so that a SIEM can group by it."""
    incident = report.incident
    if report.cause == Cause.SUMMARY:
        return "Daily summary of attacks from outside"
    like = "".join(f", like {name}" for name in incident.family[:1])
    others = ", among others" * bool(report.others)
    return f"{wording.headline(incident)}{like}{others} ({wording.seen_by(incident)})"


def _particulars(report: Report) -> dict[str, Any]:
    incident, shown = report.incident, report.destination
    listed = [each for each in incident.ranked if not each.covered]
    listed = [
        each for at, each in enumerate(listed) if at < SHOWN_DESTINATIONS or incident.is_unreported(each)
    ]
    finding = shown.finding
    return {
        **views.judgement(incident, shown),
        "destinations": list(map(_destination, listed)),
        "earlier_alerts": finding and list(map(wording.alert, finding.alerts)),
        "before": finding and [wording.step(each, finding.channel.first_seen) for each in finding.before],
        "hosts": report.hosts,
        "others": list(map(_mention, report.others)),
    }


def _destination(destination: Destination) -> dict[str, Any]:
    times = {"first_seen": _timestamp(destination.first_seen), "last_seen": _timestamp(destination.last_seen)}
    return {key: value for key, value in (views.outline(destination) | times).items() if value is not None}


def _mention(report: Report) -> dict[str, Any]:
    incident, shown = report.incident, report.destination
    ends = {"src_ip": incident.orig_h, "dest_ip": shown.address, "dest_port": shown.port}
    news = [
        each.address for each in incident.destinations if each is not shown and incident.is_unreported(each)
    ]
    optional = {"host": incident.sensor, "family": next(iter(incident.family), None), "also_to": news}
    told = {"incident": incident.id, "level": LEVELS[incident.level], **ends}
    return told | {key: value for key, value in optional.items() if value}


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

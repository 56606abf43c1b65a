"""The entries that `review` and `hunt` list. Imports nothing heavy."""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from zeek_bridge.channels.findings import Channel, Finding, Likeness
from zeek_bridge.incidents import views, wording
from zeek_bridge.incidents.records import ChannelId, Destination
from zeek_bridge.store import incidents

GIVEN = 0  # The signature id of an example that `hunt` was given. Its message describes it.


@dataclass
class Entry:
    """Some channels of one host, the most telling first."""

    id: str
    findings: list[Finding]
    suspicion: float
    also_on: list[str] = field(default_factory=list)  # Other listed hosts with the same first destination.

    @property
    def channel(self) -> Channel:
        return self.findings[0].channel


def digest(findings: Iterable[Finding]) -> str:
    """Of a set of channels."""
    channels = sorted(tuple(ChannelId.of_finding(each)) for each in findings)
    return hashlib.sha256(ascii(channels).encode()).hexdigest()


def listed(db: sqlite3.Connection, entries: Sequence[Entry]) -> list[dict[str, Any]]:
    """As JSON, each with the incidents that its channels are part of."""
    hosts = {entry.channel.host for entry in entries}
    reported = {
        each.channel: incident.id
        for host in hosts
        for incident in reversed(incidents.incidents_of(db, host))
        for each in incident.destinations
    }
    return [_as_json(entry, reported) for entry in entries]


def _as_json(entry: Entry, reported: dict[ChannelId, str]) -> dict[str, Any]:
    first, channels = entry.findings[0], [each.channel for each in entry.findings]
    destinations = list(map(Destination.of_finding, entry.findings))
    ids = (reported.get(each.channel) or reported.get(ChannelId.of_flow(each.flow)) for each in destinations)
    return {
        "id": entry.id,
        "sensor": first.channel.sensor,
        "orig_h": first.channel.host,
        "destination": first.channel.destination,
        "target": wording.target(destinations[0]),
        "suspicion": entry.suspicion,
        "first_seen": min(each.first_seen for each in channels),
        "last_seen": max(each.last_seen for each in channels),
        "flows": sum(each.flows for each in channels),
        "other_hosts": max(first.channel.other_hosts, len(entry.also_on)),
        "also_on": entry.also_on,
        "incidents": list(dict.fromkeys(filter(None, ids))),
        "looks_like": first.like and _likeness(first.like),
        "reasons": first.reasons,
        "typical": first.channel.flow,
        "destinations": list(map(views.in_full, destinations)),
    }


def _likeness(like: Likeness) -> str:
    return f"like {like.signature}" if like.signature_id == GIVEN else wording.likeness(like)

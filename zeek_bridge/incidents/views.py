"""Incidents as the JSON that commands print and events carry."""

from typing import Any

from zeek_bridge.incidents import wording
from zeek_bridge.incidents.records import LEVELS, Destination, Incident

_PLAIN = (
    *("id", "sensor", "orig_h", "first_seen", "last_seen", "flows", "spells"),
    *("pattern", "model_version", "sent_at", "allowed_by", "label"),
)


def as_json(incident: Incident) -> dict[str, Any]:
    lead = incident.lead
    return {
        **{name: getattr(incident, name) for name in _PLAIN},
        "level": LEVELS[incident.level],
        "signatures": list(incident.signatures),
        "suricata_alerted": bool(incident.signatures),
        "typical": lead.flow | {"model_version": incident.model_version},
        "summary": wording.headline(incident),
        "standing": wording.standing(incident),
        **judgement(incident, lead),
        "destinations": list(map(in_full, incident.ranked)),
    }


def judgement(incident: Incident, shown: Destination) -> dict[str, Any]:
    return {
        "family": next(iter(incident.family), None),
        "looks_like": wording.resemblance(incident, shown),
        "reasons": shown.finding.reasons if shown.finding else [],
    }


def outline(destination: Destination) -> dict[str, Any]:
    channel = destination.finding.channel if destination.finding else None
    return {
        "address": destination.address,
        "port": destination.port,
        "name": destination.name,
        "request": channel and wording.request(channel),
        **destination.totals._asdict(),
        "first_seen": destination.first_seen,
        "last_seen": destination.last_seen,
        "other_hosts": channel and channel.other_hosts,
    }


def in_full(destination: Destination) -> dict[str, Any]:
    return outline(destination) | {
        "target": wording.destination(destination.flow),
        "uid": destination.flow["uid"],
        "suspicion": destination.suspicion,
        "signatures": list(destination.signatures),
        "covered": destination.covered,
        "finding": destination.finding and destination.finding.as_json(),
    }

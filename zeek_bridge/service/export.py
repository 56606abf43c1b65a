"""Sends what analysts have confirmed back to the sensors."""

import os
import re
import sqlite3
from collections import Counter
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.records import Destination, Incident
from zeek_bridge.settings import Settings
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import confirmed_incidents
from zeek_bridge.store.labels import channels_by_subject, confirmed_outside_incidents, dismissed_channels
from zeek_bridge.triage.casefile import Casefile
from zeek_bridge.triage.export import MAX_RULES, as_intel, as_rules
from zeek_bridge.triage.indicators import Indicator, indicators_of

RULES_FILE, INTEL_FILE = "zeek-bridge.rules", "zeek-bridge.intel"
FEW_HOSTS = (
    3  # Fewer further users of a confirmed destination are more likely victims than a sign of its worth.
)


def export(settings: Settings, to: Path, since: float | None = None) -> dict[str, Any]:
    """Addresses change hands, so by default an incident is exported for as long as evidence is kept."""
    with StateFolder(settings.state) as folder:
        if since is None:
            since = (folder.get("summary", {}).get("log_time") or 0) - settings.keep_evidence
        incidents = list(confirmed_incidents(folder.db, since))
        confirmed = channels_by_subject(folder.db, "attack")
        for incident in incidents:  # It may have grown since the analyst saw it.
            if incident.local:
                seen = set(confirmed[incident.id])
                incident.destinations = [each for each in incident.destinations if each.channel in seen]
        incidents += [each for each in _confirmed_leads(folder.db) if each.last_seen >= since]
        incidents.sort(key=attrgetter("first_seen"))
        ordinary = _in_ordinary_use(Casefile(folder), incidents)

    indicators: dict[Indicator, str] = {}
    without = []
    for incident in incidents:
        found = list(indicators_of(incident, ordinary))
        without += [] if found else [incident.id]
        for indicator in found:
            indicators.setdefault(indicator, incident.id)
    latest = dict(list(indicators.items())[-MAX_RULES:])
    _write(to / RULES_FILE, as_rules(latest))
    _write(to / INTEL_FILE, as_intel(latest))
    return {
        "incidents": len(incidents),
        "incidents_without_indicator": without,
        "rules": len(latest),
        "rules_left_out": len(indicators) - len(latest),
        "addresses": len({indicator.hostile_address for indicator in latest} - {None}),
        "names": len({indicator.hostile_name for indicator in latest} - {None}),
        "rules_file": str(to / RULES_FILE),
        "intel_file": str(to / INTEL_FILE),
    }


def _confirmed_leads(db: sqlite3.Connection) -> Iterator[Incident]:
    """A lead that an analyst has confirmed is as good as an incident, and is exported under its own id."""
    labels = list(confirmed_outside_incidents(db))
    dismissed = dismissed_channels(db) if labels else set()
    for label in labels:
        found = [
            each for each in map(Destination.of_finding, label.findings) if each.channel not in dismissed
        ]
        if found:
            start, end = min(each.first_seen for each in found), max(each.last_seen for each in found)
            yield Incident(
                id=re.sub(
                    r"[^0-9A-Za-z]", "_", label.subject
                ),  # A uid is log text, and this goes into rules.
                sensor=found[0].channel.sensor,
                orig_h=found[0].channel.host,
                local=True,
                first_seen=start,
                last_seen=end,
                log_time=end,
                grown_at=start,
                destinations=found,
            )


def _in_ordinary_use(case: Casefile, incidents: list[Incident]) -> set[str]:
    """Addresses and names that hosts which are not known to be infected use too."""
    hosts = {incident.orig_h for incident in incidents}
    destinations = [each for incident in incidents if incident.local for each in incident.destinations]
    channels = [each.finding.channel for each in destinations if each.finding]
    ordinary = case.in_ordinary_use(hosts | {each.address for each in destinations}, hosts, channels)
    victims = Counter(name for name, _ in {(each.destination, each.host) for each in channels})
    return ordinary | {
        each.destination for each in channels if each.other_hosts >= victims[each.destination] + FEW_HOSTS
    }


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with durable_file(path) as file:
            file.write(text.encode())
            os.fchmod(file.fileno(), 0o644)  # The sensors run as other users.
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error

"""Sends what analysts have confirmed back to the sensors."""

import os
from pathlib import Path
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.samples import flows_named
from zeek_bridge.incidents.store import confirmed_incidents
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder, durable_file
from zeek_bridge.triage.export import MAX_RULES, as_intel, as_rules
from zeek_bridge.triage.indicators import Indicator, indicators_of

RULES_FILE, INTEL_FILE = "zeek-bridge.rules", "zeek-bridge.intel"


def export(settings: Settings, to: Path, since: float | None = None) -> dict[str, Any]:
    """Addresses change hands, so by default an incident is exported for as long as evidence is kept."""
    with StateFolder(settings.state) as folder:
        if since is None:
            since = (folder.get("summary", {}).get("log_time") or 0) - settings.keep_evidence
        incidents = [each for each in confirmed_incidents(folder.db) if each["last_seen"] >= since]
        samples = flows_named(folder.db, [incident["id"] for incident in incidents]).sort("end", "uid")
    hosts, peers = (samples[name].unique().to_list() for name in ("orig_h", "resp_h"))
    ordinary = set(ask(settings, "in_ordinary_use", addresses=hosts + peers, confirmed_hosts=hosts))

    flows_of = samples.partition_by("subject", as_dict=True)
    indicators: dict[Indicator, str] = {}
    without = []
    for incident in incidents:
        found = list(indicators_of(incident["pattern"], flows_of[incident["id"],], ordinary))
        without += [] if found else [incident["id"]]
        for indicator in found:
            indicators.setdefault(indicator, incident["id"])
    latest = dict(list(indicators.items())[-MAX_RULES:])
    _write(to / RULES_FILE, as_rules(latest))
    _write(to / INTEL_FILE, as_intel(latest))
    return {
        "incidents": len(incidents),
        "incidents_without_indicator": without,
        "rules": len(latest),
        "rules_left_out": len(indicators) - len(latest),
        "addresses": len({indicator.hostile_address for indicator in latest} - {None}),
        "rules_file": str(to / RULES_FILE),
        "intel_file": str(to / INTEL_FILE),
    }


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with durable_file(path) as file:
            file.write(text.encode())
            os.fchmod(file.fileno(), 0o644)  # The sensors run as other users.
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from error

"""Writes the logs of a simulated office, runs the product on them, and measures how its story went."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import traffic
from zeek_bridge.evaluation.traffic.software import Infection
from zeek_bridge.features.scan import OnProgress, Scan
from zeek_bridge.incidents import wording
from zeek_bridge.incidents.records import Incident
from zeek_bridge.service.replay import VerdictFile, replay
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import list_incidents
from zeek_bridge.triage.casefile import Casefile
from zeek_bridge.triage.entries import Entry, listed
from zeek_bridge.triage.examples import Examples
from zeek_bridge.triage.hunt import hunt
from zeek_bridge.triage.review import review

Figures = dict[str, Any]


def run_demo(folder: Path, seed: int = 0, on_progress: OnProgress | None = None) -> Figures:
    """Leaves the logs, the truth, the verdicts and the state in `folder`, which must be new or empty."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} is in use; name a folder that is new or empty")
    story = traffic.demo(seed)
    chunks = list(story.world)
    lead = _morning_review(story, chunks)
    logs = traffic.write_logs(chunks, folder)
    with VerdictFile(folder / "verdicts.csv") as on_scores:
        counts = replay(settings := _settings(logs), on_scores, on_progress)
    with StateFolder(settings.state) as state:
        incidents = list_incidents(state.db)
        examples = Examples.named(Casefile(state), (), [story.signature.signature_id])
        hunted = _place_of(story.earlier, hunt(Scan(settings.zeek), examples).entries, state)

    infections = {"earlier": story.earlier, "first": story.first, "second": story.second}
    own = {name: _incident_of(each, incidents) for name, each in infections.items()}
    alerts = pl.concat(chunk.alerts for chunk in chunks).filter(signature_id=story.signature.signature_id)
    return {
        "seed": seed,
        "start": story.world.start,
        "days": round((story.world.end - story.world.start) / traffic.DAY),
        **{name: counts.get(name, 0) for name in ("flows_read", "alerts_read", "model_version")},
        "infections": {
            name: {
                "host": each.host,
                "since": each.since,
                "until": each.until,
                "alerts": len(alerts.filter(src_ip=each.host)),
                "incident": _described(incident, each) if (incident := own[name]) else None,
            }
            for name, each in infections.items()
        },
        "review": {"at": story.reviewed_at, **lead},
        "signature": {
            "id": story.signature.signature_id,
            "message": story.signature.message,
            "at": alerts["ts"].min(),
        },
        "hunt": hunted,
        "incidents": {
            "all": len(incidents),
            "false": sum(
                not any(_is_of(each, incident) for each in infections.values()) for incident in incidents
            ),
            "uncovered_found": {each.orig_h: each.id for each in (own["earlier"], own["second"]) if each},
        },
    }


def _settings(logs: traffic.Logs) -> Settings:
    """Not read from the environment: a site's settings would send these incidents to its SIEM."""
    return Settings.model_construct(
        zeek=[str(logs.zeek)], eve=[str(logs.eve)], state=logs.zeek.parent / "state"
    )


def _morning_review(story: traffic.Story, chunks: list[traffic.Chunk]) -> Figures:
    """On a state of its own, which has read nothing that was logged later."""
    so_far = chunks[: round((story.reviewed_at - story.world.start) / story.world.step_s)]
    with TemporaryDirectory(prefix="zeek-bridge-demo-") as folder:
        replay(settings := _settings(traffic.write_logs(so_far, Path(folder))))
        with StateFolder(settings.state) as state:
            return _place_of(story.first, review(state.db), state)


def _place_of(infection: Infection, entries: list[Entry], state: StateFolder) -> Figures:
    for rank, entry in enumerate(entries, 1):
        if entry.channel.host == infection.host and entry.channel.flow["resp_h"] == infection.server:
            return {"entries": len(entries), "rank": rank, "entry": listed(state.db, [entry])[0]}
    return {"entries": len(entries), "rank": None, "entry": None}


def _is_of(infection: Infection, incident: Incident) -> bool:
    return incident.orig_h == infection.host and any(
        to.address == infection.server for to in incident.destinations
    )


def _incident_of(infection: Infection, incidents: list[Incident]) -> Incident | None:
    return next((each for each in incidents if _is_of(infection, each)), None)


def _described(incident: Incident, infection: Infection) -> Figures:
    finding = incident.lead.finding
    return {
        "id": incident.id,
        "target": wording.target(incident.lead),
        "sent_after_s": incident.sent_at and incident.sent_at - infection.since,
        "looks_like": finding and finding.like and wording.likeness(finding.like),
        "reasons": finding.reasons if finding else [],
    }

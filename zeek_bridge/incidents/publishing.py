"""Projects the tracker's news into the database, and sends out what is due."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from zeek_bridge.incidents import allowlist
from zeek_bridge.incidents.events import as_event
from zeek_bridge.incidents.output import Sink
from zeek_bridge.incidents.ranking import DAY_S
from zeek_bridge.incidents.samples import SAMPLES, as_json
from zeek_bridge.incidents.tracker import News, Tracker, as_incident
from zeek_bridge.store.folder import StateFolder

MAX_INCIDENTS, MAX_DAYS = 50_000, 1000


def publish(tracker: Tracker, folder: StateFolder, sinks: Sequence[Sink]) -> None:
    """If anything fails, the tracker keeps its news for the next call."""
    if not (news := tracker.news()):
        return
    with folder.transaction() as db:
        _store_samples(db, news)
        _store_totals(db, news)
        if db.execute("SELECT 1 FROM allowlist WHERE no_report AND signature_id IS NOT NULL").fetchone():
            alerted = [serial for serial, state in news.incidents.items() if state["signatures"]]
            allowlist.apply_to_stored(db, alerted)
        outgoing = [incident for incident in news.outgoing if not _is_dismissed(db, incident["id"])]
        outgoing += _store_findings(db, news)
        db.executemany("UPDATE incidents SET sent_at = :last_seen WHERE id = :id", outgoing)
        if len(news.samples):
            _prune(db)
    if events := list(map(as_event, outgoing)):
        for sink in sinks:
            sink(events)
    tracker.mark_published()


def _store_findings(db: sqlite3.Connection, news: News) -> list[dict[str, Any]]:
    """Returns the incident of each channel that is new."""
    outgoing = []
    for incident in map(as_incident, news.findings):
        flow = incident["flow"]
        if db.execute("SELECT 1 FROM incident_flows WHERE uid = ? AND place < 0", (flow["uid"],)).fetchone():
            continue
        db.execute(
            "INSERT OR IGNORE INTO incidents (id, serial, sensor, orig_h, first_seen, last_seen, log_time,"
            " flows, level, pattern, model_version) VALUES (:id, :serial, :sensor, :orig_h, :first_seen,"
            " :last_seen, :log_time, :flows, :level, :pattern, :model_version)",
            incident,
        )
        db.execute(
            "INSERT INTO incident_flows SELECT ?1, -1 - count(*), ?2, ?3 FROM incident_flows"
            " WHERE incident = ?1 AND place < 0",
            (incident["id"], flow["uid"], json.dumps(flow)),
        )
        outgoing.append(incident)
    return outgoing


def _store_samples(db: sqlite3.Connection, news: News) -> None:
    if not len(samples := news.samples):
        return
    db.executemany(
        "INSERT INTO incidents (id, serial, sensor, orig_h) VALUES (?, ?, ?, ?)"
        " ON CONFLICT (id) DO UPDATE SET serial = excluded.serial",
        dict.fromkeys(samples[["id", "serial", "sensor", "orig_h"]].iter_rows()),
    )
    db.executemany(
        "REPLACE INTO incident_flows VALUES (?, ?, ?, ?)",
        zip(samples["id"], samples["place"], samples["uid"], as_json(samples, SAMPLES), strict=True),
    )


def _store_totals(db: sqlite3.Connection, news: News) -> None:
    # Totals never go back, as they would while logs are read again after a crash. A later flow has
    # passed the allowlist, so its incident is no longer covered.
    db.executemany(
        """UPDATE incidents SET
            allowed_by = CASE WHEN :last_seen > last_seen THEN NULL ELSE allowed_by END,
            first_seen = min(:first_seen, coalesce(first_seen, :first_seen)),
            last_seen = max(:last_seen, last_seen), log_time = :log_time, flows = max(:flows, flows),
            spells = max(:spells, spells), level = max(:level, level), model_version = :model_version,
            pattern = CASE WHEN :flows >= flows THEN :pattern ELSE pattern END,
            signatures = coalesce(nullif(:signatures, '[]'), signatures)
        WHERE serial = :serial""",
        (state | {"signatures": json.dumps(state["signatures"])} for state in news.incidents.values()),
    )
    db.executemany(
        "INSERT INTO incident_days VALUES (:day, :opened, :kept, :sent) ON CONFLICT (day) DO UPDATE SET"
        " opened = max(opened, :opened), kept = max(kept, :kept), sent = max(sent, :sent)",
        (day | {"day": day["day"] * DAY_S} for day in news.days),
    )
    db.executemany("UPDATE allowlist SET flows = max(flows, ?2) WHERE id = ?1", news.allowed.items())


def _is_dismissed(db: sqlite3.Connection, id: str) -> bool:
    query = "SELECT allowed_by IS NOT NULL OR label IS 'normal' FROM labelled_incidents WHERE id = ?"
    return bool(db.execute(query, (id,)).fetchone()[0])


def _prune(db: sqlite3.Connection) -> None:
    """What nobody has seen goes first, lowest and oldest first, so that a flood displaces nothing else."""
    excess = db.execute("SELECT count(*) FROM incidents").fetchone()[0] - MAX_INCIDENTS
    if excess > 0:
        db.execute(
            "DELETE FROM incidents WHERE id IN (SELECT id FROM labelled_incidents"
            " ORDER BY label IS NOT NULL, sent_at IS NOT NULL, level, log_time LIMIT ?)",
            (excess + MAX_INCIDENTS // 20,),
        )
    db.execute(
        "DELETE FROM incident_days WHERE rowid <= (SELECT max(rowid) FROM incident_days) - ?", (MAX_DAYS,)
    )

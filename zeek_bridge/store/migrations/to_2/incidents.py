"""Format 1 knew an incident by its totals and a few sample flows. Those flows now give its destinations."""

import json
import sqlite3
from collections import defaultdict
from typing import Any

import polars as pl

from zeek_bridge.features.table import FORMAT_1_FEATURES
from zeek_bridge.incidents.coverage import Coverage
from zeek_bridge.incidents.grouping import MAX_DESTINATIONS
from zeek_bridge.incidents.records import (
    DAY_S,
    HIGH,
    MEDIUM,
    SCAN_PATTERNS,
    ChannelId,
    Destination,
    Flow,
    Incident,
    Totals,
)
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.state import State
from zeek_bridge.store import allowlist, incidents, labels
from zeek_bridge.store.migrations.old_state import OldState

_FEATURE_LIST = 1
_REPLACED = ("incidents", "incident_days", "analyst_labels")
_TABLES = """
CREATE TABLE incidents (
    id TEXT PRIMARY KEY, sensor TEXT NOT NULL, orig_h TEXT NOT NULL, first_seen REAL NOT NULL,
    last_seen REAL NOT NULL, log_time REAL NOT NULL, flows INTEGER NOT NULL, spells INTEGER NOT NULL,
    level INTEGER NOT NULL, sent_at REAL, covered INTEGER NOT NULL, allowed_by INTEGER,
    alerted INTEGER NOT NULL, record TEXT NOT NULL
);
CREATE INDEX incidents_by_host ON incidents (orig_h);
CREATE TRIGGER flows_go_with_incident AFTER DELETE ON incidents BEGIN
    DELETE FROM incident_flows WHERE incident = old.id;
END;
CREATE TABLE feature_lists (id INTEGER PRIMARY KEY, names TEXT NOT NULL UNIQUE);
CREATE TABLE incident_days (day INTEGER NOT NULL UNIQUE, opened INTEGER NOT NULL, kept INTEGER NOT NULL);
INSERT INTO incident_days SELECT day, opened, kept FROM old_incident_days ORDER BY rowid;
CREATE TABLE analyst_labels (
    id INTEGER PRIMARY KEY AUTOINCREMENT, subject TEXT NOT NULL UNIQUE, label TEXT NOT NULL,
    reason TEXT NOT NULL, added_at REAL NOT NULL, channels TEXT NOT NULL, findings TEXT NOT NULL,
    flows TEXT NOT NULL
);
INSERT INTO sqlite_sequence SELECT 'analyst_labels', seq
    FROM sqlite_sequence WHERE name = 'old_analyst_labels';
CREATE VIEW labelled_incidents AS
SELECT incidents.*, label FROM incidents LEFT JOIN analyst_labels ON subject = incidents.id
"""

Hits = dict[ChannelId, dict[int, str]]


def migrate(state: OldState) -> None:
    db = state.db
    state.run_script("DROP VIEW labelled_incidents; DROP TRIGGER flows_go_with_incident")
    state.run_script("; ".join(f"ALTER TABLE {name} RENAME TO old_{name}" for name in _REPLACED))
    state.run_script(_TABLES)
    db.execute("INSERT INTO feature_lists VALUES (?, ?)", (_FEATURE_LIST, json.dumps(FORMAT_1_FEATURES)))
    for row in db.execute("SELECT * FROM old_analyst_labels").fetchall():
        flows = [_flow(line) for line in row["flows"].split("\n")]
        channels = json.dumps(list(dict.fromkeys(map(ChannelId.of_flow, flows))))
        db.execute(
            "INSERT INTO analyst_labels"
            " VALUES (:id, :subject, :label, :reason, :added_at, :channels, '[]', :flows)",
            dict(row) | {"channels": channels, "flows": "\n".join(map(_line, flows))},
        )

    entries, hits = allowlist.entries(db), _hits(state.checkpoint)
    coverage = Coverage([entry for entry in entries if entry.no_report], labels.dismissed_channels(db))
    latest, still_open = db.execute("SELECT max(log_time) FROM old_incidents").fetchone()[0], []
    for row in db.execute("SELECT * FROM old_incidents").fetchall():
        incident = _incident(db, row, hits)
        coverage.mark_all(incident)
        incidents.save(db, [incident])
        if incident.log_time >= latest - DAY_S:
            still_open.append(incident.dumps())
    state.run_script("; ".join(f"DROP TABLE old_{name}" for name in _REPLACED))
    if state.checkpoint:
        allowed = [(entry.id, entry.flows) for entry in entries]
        records = pl.DataFrame({"record": still_open}, {"record": pl.String})
        state.checkpoint["incidents"] = {"open": records, "allowed": allowed}


def _incident(db: sqlite3.Connection, row: sqlite3.Row, hits: Hits) -> Incident:
    kept = (
        "id",
        "sensor",
        "orig_h",
        "first_seen",
        "last_seen",
        "log_time",
        "spells",
        "model_version",
        "sent_at",
    )
    incident = Incident(
        **{name: row[name] for name in kept},
        local=row["level"] >= HIGH,
        served=row["level"] == MEDIUM,
        grown_at=row["first_seen"],
        sent_level=-1 if row["sent_at"] is None else row["level"],
        scan=row["pattern"] if row["pattern"] in SCAN_PATTERNS else None,
    )
    signatures = json.loads(row["signatures"])
    for place, flows in enumerate(_samples_by_channel(db, incident.id)):
        shown, hit_by = flows[-1], hits.get(ChannelId.of_flow(flows[0]), {})
        sizes = (sum(flow[name] or 0 for flow in flows) for name in ("orig_bytes", "resp_bytes"))
        destination = Destination(
            flow={name: shown.get(name) for name in (*FLOWS, "end")},
            suspicion=0.0,  # It was not kept.
            first_seen=flows[0]["end"],
            last_seen=shown["end"],
            local=bool(shown["features"][FORMAT_1_FEATURES.index("local_resp")]),
            counted=Totals(len(flows), *sizes),
            signatures={id: hit_by[id] for id in signatures if id in hit_by},
            place=place,
            sent=row["sent_at"] is not None,
        )
        incident.destinations.append(destination)
    incident.other_flows = max(0, row["flows"] - incident.flows)
    incident.other_signatures = {id: "" for id in signatures if id not in incident.signatures}
    if (
        len(incident.destinations) == 1
    ):  # Samples were taken of each new host and port, so there was no other.
        destination.counted = destination.counted._replace(flows=incident.flows)
        destination.signatures, incident.other_signatures, incident.other_flows = incident.signatures, {}, 0
    return incident


def _samples_by_channel(db: sqlite3.Connection, id: str) -> list[list[Flow]]:
    """Oldest first. Stores them again, with the last of each channel in that destination's place."""
    stored = db.execute("SELECT flow FROM incident_flows WHERE incident = ?", (id,))
    by_channel: defaultdict[ChannelId, list[Flow]] = defaultdict(list)
    for flow in sorted((_flow(line) for (line,) in stored), key=lambda flow: flow["end"]):
        by_channel[ChannelId.of_flow(flow)].append(flow)
    channels = list(by_channel.values())
    others = [flow for flows in channels for flow in flows[:-1]]
    places = [*enumerate(flows[-1] for flows in channels), *enumerate(others, MAX_DESTINATIONS)]
    db.execute("DELETE FROM incident_flows WHERE incident = ?", (id,))
    db.executemany(
        "INSERT INTO incident_flows VALUES (?, ?, ?, ?)",
        ((id, place, flow["uid"], _line(flow | {"place": place})) for place, flow in places),
    )
    return channels


def _flow(line: str) -> Flow:
    flow: dict[str, Any] = json.loads(line)
    return flow | {"feature_list": _FEATURE_LIST}


def _line(flow: Flow) -> str:
    return json.dumps(flow, separators=(",", ":"))


def _hits(checkpoint: State) -> Hits:
    evidence = checkpoint.get("trainer", {}).get("evidence", {})
    hits: Hits = {}
    for rows in (evidence[name] for name in ("hits", "staged_hits") if name in evidence):
        columns = "sensor", "orig_h", "resp_h", "resp_p", "signature_id", "signature"
        for *channel, id, message in rows.select(columns).unique().iter_rows():
            hits.setdefault(ChannelId(*channel), {})[id] = message or ""
    return hits

"""Analysts' labels. Each keeps its own flows and findings, so it teaches for as long as it stands."""

import json
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from zeek_bridge import plain
from zeek_bridge.channels.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.coverage import Coverage
from zeek_bridge.incidents.records import ChannelId
from zeek_bridge.store import allowlist

MAX_LABELS = 50_000


class StoredLabel(NamedTuple):
    subject: str  # The id of an incident or of a listed entry, or a Zeek uid.
    label: str  # "attack" or "normal".
    reason: str
    channels: list[ChannelId]  # What it covers.
    findings: list[Finding]
    flows: str  # OBSERVED rows, as lines of JSON.
    id: int = 0  # Rises with each label, and is never used again.


def record(db: sqlite3.Connection, labels: Iterable[StoredLabel]) -> None:
    """A label replaces an earlier one of its subject."""
    db.executemany(
        "REPLACE INTO analyst_labels (subject, label, reason, added_at, channels, findings, flows)"
        " VALUES (?, ?, ?, ?, ?, ?, ?)",
        (
            (
                *each[:3],
                time.time(),
                json.dumps(each.channels),
                plain.dumps(each.findings),
                each.flows,
            )
            for each in labels
        ),
    )
    if db.execute("SELECT count(*) FROM analyst_labels").fetchone()[0] > MAX_LABELS:
        raise UserError(f"a state holds at most {MAX_LABELS:,} labels; remove some with `label --undo`")


def undo(db: sqlite3.Connection, subjects: Sequence[str]) -> list[str]:
    """Returns the subjects that had no label."""
    query = "DELETE FROM analyst_labels WHERE subject = ?"
    return [subject for subject in dict.fromkeys(subjects) if not db.execute(query, (subject,)).rowcount]


def listed(db: sqlite3.Connection) -> list[dict[str, Any]]:
    rows = db.execute("SELECT subject, label, reason, added_at FROM analyst_labels ORDER BY id DESC")
    return list(map(dict, rows))


def labels(db: sqlite3.Connection, subject: str | None = None) -> Iterator[StoredLabel]:
    """All, the latest first, or that of one subject."""
    query = "SELECT * FROM analyst_labels WHERE subject = ?1 OR ?1 IS NULL ORDER BY id DESC"
    return map(_label, db.execute(query, (subject,)))


def confirmed_outside_incidents(db: sqlite3.Connection) -> Iterator[StoredLabel]:
    """The attack labels on entries of `review` and `hunt`, and on uids, that have a finding."""
    query = """SELECT * FROM analyst_labels
        WHERE label = 'attack' AND subject NOT IN (SELECT id FROM incidents) AND findings != '[]'"""
    return map(_label, db.execute(query))


def channels_of(db: sqlite3.Connection, subjects: Sequence[str]) -> list[ChannelId]:
    query = "SELECT channels FROM analyst_labels WHERE subject IN (SELECT value FROM json_each(?))"
    return [channel for row in db.execute(query, (json.dumps(list(subjects)),)) for channel in _channels(row)]


def channels_by_subject(db: sqlite3.Connection, label: str) -> dict[str, list[ChannelId]]:
    rows = db.execute("SELECT subject, channels FROM analyst_labels WHERE label = ?", (label,))
    return {row["subject"]: _channels(row) for row in rows}


def coverage(db: sqlite3.Connection) -> Coverage:
    return Coverage([entry for entry in allowlist.entries(db) if entry.no_report], dismissed_channels(db))


def labelled_channels(db: sqlite3.Connection) -> set[ChannelId]:
    rows = db.execute("SELECT channels FROM analyst_labels")
    return {channel for row in rows for channel in _channels(row)}


def dismissed_channels(db: sqlite3.Connection) -> set[ChannelId]:
    """Those whose latest label is normal."""
    rows = db.execute("SELECT label, channels FROM analyst_labels ORDER BY id")
    latest = {channel: row["label"] for row in rows for channel in _channels(row)}
    return {channel for channel, label in latest.items() if label == "normal"}


def _label(row: sqlite3.Row) -> StoredLabel:
    findings = plain.loads(row["findings"], list[Finding])
    return StoredLabel(
        row["subject"], row["label"], row["reason"], _channels(row), findings, row["flows"], row["id"]
    )


def _channels(row: sqlite3.Row) -> list[ChannelId]:
    return [ChannelId(*channel) for channel in json.loads(row["channels"])]

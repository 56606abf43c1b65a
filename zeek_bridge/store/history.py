"""The record of past periods and updates."""

import json
import sqlite3
from collections import Counter
from typing import Any

from zeek_bridge.summary import DayOfDrift

MAX_ROWS = 10_000  # Over a year of hourly ones.


def record_period(db: sqlite3.Connection, end: float, model_version: int, counts: dict[str, int]) -> None:
    row = db.execute("INSERT INTO periods VALUES (NULL, ?, ?, ?)", (end, model_version, json.dumps(counts)))
    db.execute("DELETE FROM periods WHERE id <= ? - ?", (row.lastrowid, MAX_ROWS))


def record_update(db: sqlite3.Connection, at: float, report: dict[str, Any]) -> None:
    values = (at, report["version"], report["changed"], json.dumps(report))
    row = db.execute("INSERT INTO updates VALUES (NULL, ?, ?, ?, ?)", values)
    db.execute("DELETE FROM updates WHERE id <= ? - ?", (row.lastrowid, MAX_ROWS))


def periods(db: sqlite3.Connection, since: float = 0) -> list[dict[str, Any]]:
    rows = db.execute("SELECT * FROM periods WHERE end > ? ORDER BY id", (since,))
    return [
        {"end": row["end"], "model_version": row["model_version"], **json.loads(row["counts"])}
        for row in rows
    ]


def updates(db: sqlite3.Connection, since: float = 0) -> list[dict[str, Any]]:
    rows = db.execute("SELECT at, report FROM updates WHERE at >= ? ORDER BY id", (since,))
    return list(map(_update, rows))


def update_that_made(db: sqlite3.Connection, version: int) -> dict[str, Any] | None:
    row = db.execute("SELECT * FROM updates WHERE changed AND model_version = ?", (version,)).fetchone()
    return _update(row) if row else None


def latest_update(db: sqlite3.Connection) -> dict[str, Any] | None:
    row = db.execute("SELECT * FROM updates ORDER BY id DESC LIMIT 1").fetchone()
    return _update(row) if row else None


def drift(db: sqlite3.Connection, since: float) -> list[DayOfDrift]:
    """For each UTC day: the shares of flows rejected and novel, and of labels that the model agreed with."""
    days: dict[float, Counter[str]] = {}
    for period in periods(db, since):
        days.setdefault((period.pop("end") - 1) // 86400 * 86400, Counter()).update(period)
    return [
        {
            "day": day,
            "flows": counts["flows_read"],
            "attack": _share(counts["flows_attack"], counts["flows_read"]),
            "rejected": _share(counts["flows_rejected"], counts["flows_read"]),
            "novel": _share(counts["flows_novel"], counts["flows_read"]),
            "agreement": _share(counts["labels_agreed"], counts["labels"]),
        }
        for day, counts in sorted(days.items())
    ]


def _update(row: sqlite3.Row) -> dict[str, Any]:
    return {"at": row["at"], **json.loads(row["report"])}


def _share(part: int, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None

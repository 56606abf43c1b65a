"""Reads the stored incidents. Imports nothing heavy."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

from zeek_bridge.incidents.ranking import DAY_S, LEVELS

Incident = dict[str, Any]

_DISMISSED = "(allowed_by IS NOT NULL AND label IS NULL OR label IS 'normal')"
# By the clock too, or a flow from the far future would keep its incident current for ever.
_IN_PERIOD = f"min(last_seen, log_time + {DAY_S}) >= :since AND first_seen < :until"
_RANKED = "level DESC, spells DESC, flows DESC, last_seen DESC, id"


def incident_counts(db: sqlite3.Connection, since: float = 0, until: float | None = None) -> dict[str, int]:
    """Of the incidents active in a period. `incidents` leaves out the dismissed: allowed, or labelled normal.

    `held` were over the daily budget. `not_kept` were so far over it that they were only counted.
    """
    period = _period(since, until)
    counts = db.execute(
        f"""SELECT total(shown) AS incidents, total(shown AND signatures = '[]') AS model_only,
            total(shown AND sent_at IS NOT NULL) AS sent, total(shown AND sent_at IS NULL) AS held,
            total(NOT shown) AS dismissed,
            (SELECT max(0, total(opened - kept)) FROM incident_days
                WHERE day > :since - {DAY_S} AND day < :until) AS not_kept
        FROM (SELECT *, NOT {_DISMISSED} AS shown FROM labelled_incidents WHERE {_IN_PERIOD})""",
        period,
    ).fetchone()
    return {name: int(count) for name, count in dict(counts).items()}


def list_incidents(
    db: sqlite3.Connection,
    since: float = 0,
    until: float | None = None,
    *,
    limit: int | None = None,
    dismissed: bool = False,
) -> list[Incident]:
    """Those active in a period, the most serious first, each with its `typical` flow."""
    rows = islice(ranked(db, since, until, dismissed=dismissed), limit)
    return [describe(db, row) for row in rows]


def ranked(
    db: sqlite3.Connection, since: float, until: float | None, *, dismissed: bool
) -> Iterator[sqlite3.Row]:
    return db.execute(
        f"SELECT * FROM labelled_incidents WHERE {_IN_PERIOD} AND (:dismissed OR NOT {_DISMISSED})"
        f" ORDER BY {_RANKED}",
        _period(since, until) | {"dismissed": dismissed},
    )


def confirmed_incidents(db: sqlite3.Connection) -> list[Incident]:
    """Those labelled attack, oldest first, each with its `samples`."""
    rows = db.execute("SELECT * FROM labelled_incidents WHERE label = 'attack' ORDER BY first_seen, id")
    return [describe(db, row) | {"samples": samples_of(db, row["id"])} for row in rows.fetchall()]


def find_incident(db: sqlite3.Connection, id: str) -> Incident | None:
    row = db.execute("SELECT * FROM labelled_incidents WHERE id = ?", (id.lower(),)).fetchone()
    return describe(db, row) if row else None


def samples_of(db: sqlite3.Connection, id: str) -> list[dict[str, Any]]:
    """The fields of an incident's sample flows, as in FLOWS, with `end` and `model_version`. Oldest first."""
    rows = db.execute(
        "SELECT json_remove(flow, '$.features', '$.behaviour', '$.episode', '$.rank', '$.place')"
        " FROM incident_flows WHERE incident = ?",
        (id,),
    )
    return sorted((json.loads(flow) for (flow,) in rows), key=lambda flow: flow["end"])


def describe(db: sqlite3.Connection, row: sqlite3.Row) -> Incident:
    incident = {name: value for name, value in dict(row).items() if name not in ("serial", "log_time")}
    signatures = json.loads(row["signatures"])
    return incident | {
        "level": LEVELS[row["level"]],
        "signatures": signatures,
        "suricata_alerted": bool(signatures),
        "typical": _typical(samples_of(db, row["id"])),
    }


def _typical(flows: list[dict[str, Any]]) -> dict[str, Any]:
    """The latest flow to the commonest port and, of those, to the commonest host."""
    ports = Counter((flow["proto"], flow["resp_p"]) for flow in flows)
    hosts = Counter(flow["resp_h"] for flow in flows)
    return max(
        flows, key=lambda flow: (ports[flow["proto"], flow["resp_p"]], hosts[flow["resp_h"]], flow["end"])
    )


def _period(since: float, until: float | None) -> dict[str, float]:
    return {"since": since, "until": float("inf") if until is None else until}

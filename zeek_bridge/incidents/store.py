"""Reads the stored incidents. Imports nothing heavy."""

import json
import sqlite3
from collections import Counter
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_address
from itertools import islice
from typing import Any, NamedTuple

from zeek_bridge.incidents.ranking import DAY_S, FAIR_SAMPLES, LEVELS

Incident = dict[str, Any]

_DISMISSED = "(allowed_by IS NOT NULL AND label IS NULL OR label IS 'normal')"
# By the clock too, or a flow from the far future would keep its incident current for ever.
_IN_PERIOD = f"min(last_seen, log_time + {DAY_S}) >= :since AND first_seen < :until"
_RECENT_S = 7 * DAY_S


class Filter(NamedTuple):
    source: IPv4Network | IPv6Network | None = None
    level: int = 0  # At least.
    alerted: bool | None = None
    held: bool = False  # Only those that were not sent.
    dismissed: bool = False  # Those too.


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
    db: sqlite3.Connection, since: float = 0, until: float | None = None, *, limit: int | None = None
) -> list[Incident]:
    """Those active in a period, the most serious first, each with its `typical` flow."""
    return [describe(db, row) for row in islice(_ranked(db, since, until, Filter()), limit)]


def top_of_each_kind(
    db: sqlite3.Connection, since: float, until: float | None, wanted: Filter, limit: int | None
) -> tuple[list[Incident], int]:
    """The same, up to `limit` that Suricata saw and as many that it did not; and how many more there are."""
    seen: Counter[bool] = Counter()
    listed = []
    for row in _ranked(db, since, until, wanted):
        seen[kind := row["signatures"] == "[]"] += 1
        if limit is None or seen[kind] <= limit:
            listed.append(describe(db, row))
    return listed, seen.total() - len(listed)


def confirmed_incidents(db: sqlite3.Connection) -> list[Incident]:
    """Those labelled attack, oldest first, each with its `samples`."""
    rows = db.execute("SELECT * FROM labelled_incidents WHERE label = 'attack' ORDER BY first_seen, id")
    return [describe(db, row) | {"samples": samples_of(db, row["id"])} for row in rows.fetchall()]


def find_incident(db: sqlite3.Connection, id: str) -> Incident | None:
    row = db.execute("SELECT * FROM labelled_incidents WHERE id = ?", (id.lower(),)).fetchone()
    return describe(db, row) if row else None


def samples_of(db: sqlite3.Connection, id: str, *, fair: bool = False) -> list[dict[str, Any]]:
    """The fields of an incident's sample flows, as in FLOWS, with `end` and `model_version`. Oldest first."""
    rows = db.execute(
        "SELECT json_remove(flow, '$.features', '$.behaviour', '$.episode', '$.rank', '$.place')"
        " FROM incident_flows WHERE incident = ? AND (place < ? OR NOT ?)",
        (id, FAIR_SAMPLES, fair),
    )
    return sorted((json.loads(flow) for (flow,) in rows), key=lambda flow: flow["end"])


def describe(db: sqlite3.Connection, row: sqlite3.Row) -> Incident:
    incident = {name: value for name, value in dict(row).items() if name not in ("serial", "log_time")}
    signatures = json.loads(row["signatures"])
    return incident | {
        "level": LEVELS[row["level"]],
        "signatures": signatures,
        "suricata_alerted": bool(signatures),
        # One that was pruned while still open may have come back without a fair sample.
        "typical": _typical(samples_of(db, row["id"], fair=True) or samples_of(db, row["id"])),
    }


def _ranked(
    db: sqlite3.Connection, since: float, until: float | None, wanted: Filter
) -> Iterator[sqlite3.Row]:
    rows = db.execute(
        f"""SELECT * FROM labelled_incidents
        WHERE {_IN_PERIOD} AND level >= :level AND (:dismissed OR NOT {_DISMISSED})
            AND (NOT :held OR sent_at IS NULL) AND (:alerted IS NULL OR :alerted = (signatures != '[]'))
        ORDER BY level DESC, log_time > (SELECT max(log_time) FROM incidents) - {_RECENT_S} DESC,
            spells DESC, flows DESC, last_seen DESC, id""",
        _period(since, until) | wanted._asdict(),
    )
    return (row for row in rows if wanted.source is None or _is_within(row["orig_h"], wanted.source))


def _is_within(address: str, network: IPv4Network | IPv6Network) -> bool:
    try:
        return ip_address(address) in network
    except ValueError:
        return False


def _typical(flows: list[dict[str, Any]]) -> dict[str, Any]:
    """The latest flow to the commonest port and, of those, to the commonest host."""
    ports = Counter((flow["proto"], flow["resp_p"]) for flow in flows)
    hosts = Counter(flow["resp_h"] for flow in flows)
    return max(
        flows, key=lambda flow: (ports[flow["proto"], flow["resp_p"]], hosts[flow["resp_h"]], flow["end"])
    )


def _period(since: float, until: float | None) -> dict[str, float]:
    return {"since": since, "until": float("inf") if until is None else until}

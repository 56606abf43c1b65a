"""The stored incidents. Imports nothing heavy."""

import json
import re
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from zeek_bridge.incidents.places import is_within
from zeek_bridge.incidents.records import DAY_S, HIGH, Destination, Incident

MAX_INCIDENTS, MAX_DAYS = 50_000, 1000

_DISMISSED = "(covered AND label IS NOT 'attack')"
# By the clock too, or a flow from the far future would keep its incident current for ever.
_IN_PERIOD = f"min(last_seen, log_time + {DAY_S}) >= :since AND first_seen < :until"
_RECENT_S = 7 * DAY_S
# Columns that repeat a part of the record, so that SQL can filter and rank by it.
_COLUMNS = (
    *("id", "sensor", "orig_h", "first_seen", "last_seen", "log_time"),
    *("flows", "spells", "level", "sent_at", "covered", "allowed_by"),
)


class Filter(NamedTuple):
    source: str | None = None  # A network.
    destination: str | None = None  # A network, or a name with the names below it.
    level: int = 0  # At least.
    alerted: bool | None = None
    unsent: bool = False  # Only those.
    dismissed: bool = False  # Those too.


def save(db: sqlite3.Connection, incidents: Iterable[Incident]) -> None:
    """None goes back to an earlier state, as it would while logs are read again after a crash."""
    names = (*_COLUMNS, "alerted", "record")
    db.executemany(
        f"""INSERT INTO incidents ({", ".join(names)}) VALUES ({", ".join("?" * len(names))})
        ON CONFLICT (id) DO UPDATE SET {", ".join(f"{name} = excluded.{name}" for name in names[1:])}
        WHERE excluded.log_time >= log_time OR excluded.flows >= flows""",
        (
            (*(getattr(each, name) for name in _COLUMNS), bool(each.signatures), each.dumps())
            for each in incidents
        ),
    )


def save_days(db: sqlite3.Connection, days: Iterable[dict[str, int]]) -> None:
    db.executemany(
        "INSERT INTO incident_days (day, opened, kept) VALUES (:day, :opened, :kept)"
        " ON CONFLICT (day) DO UPDATE SET opened = max(opened, :opened), kept = max(kept, :kept)",
        days,
    )
    db.execute(
        "DELETE FROM incident_days WHERE rowid <= (SELECT max(rowid) FROM incident_days) - ?", (MAX_DAYS,)
    )


def prune(db: sqlite3.Connection) -> None:
    """What nobody has seen goes first, lowest and oldest first, so that a flood displaces nothing else."""
    excess = db.execute("SELECT count(*) FROM incidents").fetchone()[0] - MAX_INCIDENTS
    if excess > 0:
        db.execute(
            "DELETE FROM incidents WHERE id IN (SELECT id FROM labelled_incidents"
            " ORDER BY label IS NOT NULL, sent_at IS NOT NULL, level, log_time LIMIT ?)",
            (excess + MAX_INCIDENTS // 20,),
        )


def revise(
    db: sqlite3.Connection, change: Callable[[Incident], bool], hosts: Iterable[str] | None = None
) -> None:
    """Offers each incident, or each of these hosts, to a function that says whether it has changed it."""
    chosen = "WHERE orig_h IN (SELECT value FROM json_each(?))" if hosts is not None else ""
    rows = db.execute(
        f"SELECT record FROM incidents {chosen}", [json.dumps(list(hosts or ()))] * bool(chosen)
    )
    save(db, [incident for (record,) in rows if change(incident := Incident.loads(record))])


def incident_counts(db: sqlite3.Connection, since: float = 0, until: float | None = None) -> dict[str, int]:
    """Of the incidents active in a period. `incidents` leaves out the dismissed: allowed, or labelled normal.

    `held` were not sent. `not_kept` came in such a flood that they were only counted.
    """
    counts = db.execute(
        f"""SELECT total(shown) AS incidents, total(shown AND NOT alerted) AS model_only,
            total(shown AND sent_at IS NOT NULL) AS sent, total(shown AND sent_at IS NULL) AS held,
            total(NOT shown) AS dismissed,
            (SELECT max(0, total(opened - kept)) FROM incident_days
                WHERE day > :since - {DAY_S} AND day < :until) AS not_kept
        FROM (SELECT alerted, sent_at, NOT {_DISMISSED} AS shown
            FROM labelled_incidents WHERE {_IN_PERIOD})""",
        _period(since, until),
    ).fetchone()
    return {name: int(count) for name, count in dict(counts).items()}


def hidden_counts(db: sqlite3.Connection) -> dict[int, int]:
    """How many incidents each allowlist entry hides."""
    return dict(
        db.execute("SELECT allowed_by, count(*) FROM incidents WHERE allowed_by GROUP BY 1").fetchall()
    )


def list_incidents(
    db: sqlite3.Connection, since: float = 0, until: float | None = None, *, limit: int | None = None
) -> list[Incident]:
    """Those active in a period, the most serious first."""
    return [_loaded(db, row["id"]) for row in islice(_ranked(db, since, until, Filter()), limit)]


def top_of_each_kind(
    db: sqlite3.Connection, since: float, until: float | None, wanted: Filter, limit: int | None
) -> tuple[list[Incident], int]:
    """The same, up to `limit` that Suricata saw and as many that it did not; and how many more there are."""
    seen: Counter[bool] = Counter()
    listed = []
    for row in _ranked(db, since, until, wanted):
        seen[row["alerted"]] += 1
        if limit is None or seen[row["alerted"]] <= limit:
            listed.append(_loaded(db, row["id"]))
    return listed, seen.total() - len(listed)


def confirmed_incidents(db: sqlite3.Connection, since: float = 0) -> Iterator[Incident]:
    """Those labelled attack, oldest first."""
    query = "SELECT record, label FROM labelled_incidents WHERE label = 'attack' AND last_seen >= ?"
    return map(_incident, db.execute(f"{query} ORDER BY first_seen, id", (since,)))


def incidents_named(db: sqlite3.Connection, ids: Sequence[str]) -> list[Incident]:
    query = "SELECT record, label FROM labelled_incidents WHERE id IN (SELECT value FROM json_each(?))"
    return list(map(_incident, db.execute(query, (json.dumps(list(ids)),))))


def find_incident(db: sqlite3.Connection, id: str) -> Incident | None:
    return next(iter(incidents_named(db, [id.lower()])), None)


def incidents_of(db: sqlite3.Connection, host: str) -> list[Incident]:
    """All of one host's, the dismissed last, and otherwise the latest first."""
    query = (
        f"SELECT record, label FROM labelled_incidents WHERE orig_h = ? ORDER BY {_DISMISSED}, last_seen DESC"
    )
    return list(map(_incident, db.execute(query, (host,))))


def destinations_of_flows(
    db: sqlite3.Connection, uids: Sequence[str]
) -> dict[str, tuple[Incident, Destination]]:
    """For the uids that are of the flow which a local host's destination shows."""
    wanted = set(uids)
    rows = (
        db.execute("SELECT record, label FROM labelled_incidents WHERE level >= ?", (HIGH,)) if wanted else ()
    )
    # A search of the text spares parsing every record.
    chosen = (row for row in rows if not wanted.isdisjoint(re.findall(r'"uid":"(\w+)"', row["record"])))
    return {
        each.flow["uid"]: (incident, each)
        for incident in map(_incident, chosen)
        for each in incident.destinations
        if each.flow["uid"] in wanted
    }


def _ranked(
    db: sqlite3.Connection, since: float, until: float | None, wanted: Filter
) -> Iterator[sqlite3.Row]:
    rows = db.execute(
        f"""SELECT id, orig_h, alerted FROM labelled_incidents
        WHERE {_IN_PERIOD} AND level >= :level AND (:dismissed OR NOT {_DISMISSED})
            AND (NOT :unsent OR sent_at IS NULL) AND (:alerted IS NULL OR :alerted = alerted)
        ORDER BY level DESC, log_time > (SELECT max(log_time) FROM incidents) - {_RECENT_S} DESC,
            spells DESC, flows DESC, last_seen DESC, id""",
        _period(since, until) | wanted._asdict(),
    )
    for row in rows:
        if wanted.source and not is_within(row["orig_h"], wanted.source):
            continue
        if not (to := wanted.destination) or any(
            each.is_at(to) for each in _loaded(db, row["id"]).destinations
        ):
            yield row


def _loaded(db: sqlite3.Connection, id: str) -> Incident:
    return _incident(
        db.execute("SELECT record, label FROM labelled_incidents WHERE id = ?", (id,)).fetchone()
    )


def _incident(row: sqlite3.Row) -> Incident:
    incident = Incident.loads(row["record"])
    incident.label = row["label"]
    return incident


def _period(since: float, until: float | None) -> dict[str, float]:
    return {"since": since, "until": float("inf") if until is None else until}

"""The odd channels that `review` lists, and the entries of the latest hunts. Imports nothing heavy."""

import json
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from zeek_bridge import plain
from zeek_bridge.channels.findings import Finding
from zeek_bridge.incidents.records import DAY_S, ChannelId
from zeek_bridge.store.folder import StateFolder

KEPT_S = 7 * DAY_S
MAX_LEADS = 3000
MAX_ALIKE = 50  # Of one host, and of one destination, so that neither displaces all the others.
MAX_HUNTED = 5000

_GROWING = ("last_seen", "flows", "sent_bytes", "received_bytes")


class NewLeads:
    """Leads on their way to the database. Telling one again, as happens after a crash, changes nothing."""

    def __init__(self) -> None:
        self._waiting: dict[ChannelId, Finding] = {}

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            channel = ChannelId.of_finding(finding)
            self._waiting[channel] = _merged(self._waiting.get(channel, finding), finding)
        if len(self._waiting) > 4 * MAX_LEADS:
            strongest = sorted(self._waiting.items(), key=lambda pair: -pair[1].suspicion)
            self._waiting = dict(strongest[: 2 * MAX_LEADS])

    def save(self, folder: StateFolder) -> None:
        """If this fails, they keep waiting."""
        if self._waiting:
            with folder.transaction() as db:
                for finding in self._waiting.values():
                    _put(db, finding)
                _prune(db)
            self._waiting.clear()


def expire(db: sqlite3.Connection, clocks: Mapping[str, float]) -> None:
    """Takes each sensor's log time. A sensor that has been forgotten goes by the latest."""
    db.execute(
        "DELETE FROM leads WHERE"
        " abs(at - coalesce((SELECT value FROM json_each(?) WHERE key = sensor), ?, at)) > ?",
        (json.dumps(clocks), max(clocks.values(), default=None), KEPT_S),
    )


def leads(db: sqlite3.Connection, host: str | None = None) -> list[Finding]:
    """All, or one host's, in the order in which they were first stored."""
    rows = db.execute("SELECT finding FROM leads WHERE host = ?1 OR ?1 IS NULL ORDER BY serial", (host,))
    return list(map(_loaded, rows))


def hosts(db: sqlite3.Connection) -> list[str]:
    return [host for (host,) in db.execute("SELECT DISTINCT host FROM leads")]


def save_hunted(db: sqlite3.Connection, entries: Mapping[str, Sequence[Finding]]) -> None:
    """Takes a hunt's entries by id, the best first. They displace those of earlier hunts."""
    rows = [(id, plain.dumps(findings)) for id, findings in entries.items()][:MAX_HUNTED]
    db.executemany("REPLACE INTO hunted (id, findings) VALUES (?, ?)", reversed(rows))
    db.execute("DELETE FROM hunted WHERE serial <= (SELECT max(serial) FROM hunted) - ?", (MAX_HUNTED,))


def hunted(db: sqlite3.Connection, id: str) -> list[Finding]:
    row = db.execute("SELECT findings FROM hunted WHERE id = ?", (id,)).fetchone()
    return plain.loads(row[0], list[Finding]) if row else []


def findings_of_flows(db: sqlite3.Connection, uids: Sequence[str]) -> dict[str, Finding]:
    """For the uids that are of the flow which a lead, or an entry of a hunt, shows."""
    rows = db.execute(
        "SELECT finding FROM (SELECT value AS finding FROM hunted, json_each(findings)"
        " UNION ALL SELECT finding FROM leads)"
        " WHERE json_extract(finding, '$.channel.flow.uid') IN (SELECT value FROM json_each(?))",
        (json.dumps(list(uids)),),
    )
    return {finding.channel.flow["uid"]: finding for finding in map(_loaded, rows)}


def _put(db: sqlite3.Connection, finding: Finding) -> None:
    channel = ChannelId.of_finding(finding)
    query = "SELECT finding FROM leads WHERE sensor = ? AND host = ? AND destination = ? AND port = ?"
    if row := db.execute(query, channel).fetchone():
        finding = _merged(_loaded(row), finding)
    db.execute(
        "INSERT INTO leads VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (host, destination, port, sensor)"
        " DO UPDATE SET at = excluded.at, suspicion = excluded.suspicion, finding = excluded.finding",
        (*channel, finding.at, finding.suspicion, plain.dumps(finding)),
    )


def _prune(db: sqlite3.Connection) -> None:
    db.execute(
        f"""DELETE FROM leads WHERE serial NOT IN (SELECT serial FROM (
            SELECT serial, suspicion,
                row_number() OVER (PARTITION BY sensor, host ORDER BY suspicion DESC) AS of_host,
                row_number() OVER (PARTITION BY destination ORDER BY suspicion DESC) AS of_destination
            FROM leads
        ) WHERE max(of_host, of_destination) <= {MAX_ALIKE} ORDER BY suspicion DESC LIMIT {MAX_LEADS})"""
    )


def _merged(earlier: Finding, later: Finding) -> Finding:
    """The more suspicious judgement, with the channel's latest totals.

    What the host did `before` is left out, since those channels are leads too.
    """
    strongest = max(later, earlier, key=lambda each: each.suspicion)
    totals = {name: max(getattr(each.channel, name) for each in (earlier, later)) for name in _GROWING}
    channel = replace(strongest.channel, **totals)
    return replace(strongest, channel=channel, at=max(earlier.at, later.at), before=[])


def _loaded(row: sqlite3.Row) -> Finding:
    return plain.loads(row["finding"], Finding)

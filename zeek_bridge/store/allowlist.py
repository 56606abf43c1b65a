"""The allowlist's table."""

import sqlite3
import time
from dataclasses import asdict, replace

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.allowlist import MAX_ENTRIES, Entry, checked


def entries(db: sqlite3.Connection) -> list[Entry]:
    rows = db.execute("SELECT * FROM allowlist ORDER BY id")
    return [
        replace(Entry(**row), no_report=bool(row["no_report"]), no_learn=bool(row["no_learn"]))
        for row in rows
    ]


def add(db: sqlite3.Connection, entry: Entry) -> Entry:
    """Returns it as it was stored."""
    entry = replace(checked(entry), added_at=time.time())
    if len(entries(db)) >= MAX_ENTRIES:
        raise UserError(f"the allowlist is full at {MAX_ENTRIES} entries; remove some with `allow --remove`")
    row = asdict(entry)
    added = db.execute(f"INSERT INTO allowlist ({', '.join(row)}) VALUES (:{', :'.join(row)})", row)
    return replace(entry, id=added.lastrowid)


def remove(db: sqlite3.Connection, id: int) -> None:
    if not db.execute("DELETE FROM allowlist WHERE id = ?", (id,)).rowcount:
        raise UserError(f"the allowlist has no entry {id}; `allow` lists them")


def count_flows(db: sqlite3.Connection, totals: dict[int, int]) -> None:
    """Takes the flows that each entry has kept out so far."""
    db.executemany("UPDATE allowlist SET flows = max(flows, ?2) WHERE id = ?1", totals.items())

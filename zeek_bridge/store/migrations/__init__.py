"""Brings a state of an earlier format up to date, one numbered migration at a time.

A migration writes its checkpoint files under new names, and then commits them with its changes to the
database and the new format number. So a kill at any point leaves the whole of one format or of the next.
"""

import json
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path

from zeek_bridge.store.files import durable_file
from zeek_bridge.store.migrations import to_2
from zeek_bridge.store.migrations.old_state import OldState
from zeek_bridge.store.parts import File, encode, joined, read_parts, split, suffix_of

# By the format that each leads to.
MIGRATIONS: dict[int, Sequence[Callable[[OldState], None]]] = {2: to_2.STEPS}


def migrate(db: sqlite3.Connection, folder: Path) -> None:
    """The caller holds the state's lock."""
    for target, steps in MIGRATIONS.items():
        db.execute("BEGIN IMMEDIATE")
        with db:
            if db.execute("PRAGMA user_version").fetchone()[0] == target - 1:
                _apply(steps, db, folder / "checkpoint")
                db.execute(f"PRAGMA user_version = {target}")


def _apply(steps: Sequence[Callable[[OldState], None]], db: sqlite3.Connection, files_in: Path) -> None:
    row = db.execute("SELECT value FROM facts WHERE key = 'checkpoint'").fetchone()
    index = json.loads(row[0]) if row else {"facts": {}, "files": {}}
    old_parts = read_parts(files_in, {name: File(*file) for name, file in index["files"].items()})
    state = OldState(db, joined(index["facts"], old_parts))
    for step in steps:
        step(state)
    if not row:
        return
    counts = state.checkpoint["counts"]
    counts["files_damaged"] = counts.get("files_damaged", 0) + len(index["files"]) - len(old_parts)
    (facts, parts), generation, files = split(state.checkpoint), index["generation"] + 1, {}
    for name, part in parts.items():
        with durable_file(path := files_in / f"{name}.{generation}{suffix_of(part)}") as output:
            encode(part, output)
        files[name] = File.of(path)
    index = {"generation": generation, "facts": facts, "files": files}
    db.execute("REPLACE INTO facts VALUES ('checkpoint', ?)", (json.dumps(index),))

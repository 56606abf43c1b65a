"""How far each source has been read."""

import json
import sqlite3
from collections.abc import Mapping
from typing import Any

Changes = dict[tuple[str, str], Any]  # By source and key. None deletes a position.


class PositionTable:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._unsaved: Changes = {}

    def of(self, source: str) -> dict[str, Any]:
        rows = self._db.execute("SELECT key, value FROM positions WHERE source = ?", (source,))
        merged = {key: json.loads(value) for key, value in rows}
        merged |= {key: value for (owner, key), value in self._unsaved.items() if owner == source}
        return {key: value for key, value in merged.items() if value is not None}

    def advance(self, source: str, changes: Mapping[str, Any]) -> None:
        self._unsaved |= {(source, key): value for key, value in changes.items()}

    def changes(self) -> Changes:
        return dict(self._unsaved)

    def write(self, changes: Changes | None = None) -> None:
        """Call inside a transaction, and `saved` once that has committed. By default, all changes so far."""
        for key, value in (self._unsaved if changes is None else changes).items():
            if value is None:
                self._db.execute("DELETE FROM positions WHERE source = ? AND key = ?", key)
            else:
                self._db.execute("REPLACE INTO positions VALUES (?, ?, ?)", (*key, json.dumps(value)))

    def saved(self, changes: Changes | None = None) -> None:
        for key, value in (self.changes() if changes is None else changes).items():
            if self._unsaved[key] == value:
                del self._unsaved[key]

"""Messages on their way to Kafka, stored in one transaction with the log positions after them.

Reading the logs again after a kill would cut other blocks, which no reader could tell for repeats.
"""

import secrets
from collections.abc import Iterable

from isal import isal_zlib

from zeek_bridge.logs.schema import Positions
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.positions import PositionTable

ID_BYTES = 8


class Outbox:
    """It holds one round of each log at most, for nothing more is read until that has been delivered."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._positions = folder, PositionTable(folder.db)
        folder.db.execute(
            "CREATE TABLE IF NOT EXISTS outbox (log TEXT NOT NULL, id BLOB NOT NULL, value BLOB NOT NULL)"
        )

    def positions(self, topic: str) -> Positions:
        return self._positions.of(topic)

    def add(self, log: str, values: Iterable[bytes], topic: str, positions: Positions) -> None:
        # Ids are drawn and not counted, so that a copied or restored folder gives none twice.
        rows = [(log, secrets.token_bytes(ID_BYTES), isal_zlib.compress(value, 1)) for value in values]
        self._positions.advance(topic, positions)
        with self._folder.transaction() as db:
            db.executemany("INSERT INTO outbox VALUES (?, ?, ?)", rows)
            self._positions.write()
        self._positions.saved()

    def oldest(self, log: str, count: int) -> dict[bytes, bytes]:
        """By id."""
        query = "SELECT id, value FROM outbox WHERE log = ? ORDER BY rowid LIMIT ?"
        return {id: isal_zlib.decompress(value) for id, value in self._folder.db.execute(query, (log, count))}

    def remove(self, ids: Iterable[bytes]) -> None:
        with self._folder.transaction() as db:
            db.executemany("DELETE FROM outbox WHERE id = ?", ([id] for id in ids))

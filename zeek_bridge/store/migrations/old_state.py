"""What the steps of a migration work on."""

import sqlite3
from dataclasses import dataclass

from zeek_bridge.state import State


@dataclass
class OldState:
    db: sqlite3.Connection  # Within the migration's one transaction, which no step may end.
    checkpoint: State  # To be changed or replaced. Empty if the state has never been saved.

    def run_script(self, script: str) -> None:
        """As `executescript`, which would commit."""
        statement = ""
        for piece in script.split(";"):
            statement += f"{piece};"
            if sqlite3.complete_statement(statement):
                self.db.execute(statement)
                statement = ""

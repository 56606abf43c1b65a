"""Work that a command asks of the running daemon, and the daemon's replies."""

import json
import sqlite3
from typing import Any, NamedTuple

KEPT_REPLIES = 100


class Request(NamedTuple):
    id: int
    action: str
    arguments: dict[str, Any]  # JSON, as the action's function takes them.


class Reply(NamedTuple):
    result: Any = None
    error: str | None = None


def add(db: sqlite3.Connection, action: str, arguments: dict[str, Any]) -> int:
    row = db.execute("INSERT INTO requests VALUES (NULL, ?, ?, NULL)", (action, json.dumps(arguments)))
    return row.lastrowid or 0


def oldest(db: sqlite3.Connection) -> Request | None:
    """The next one for the daemon to answer."""
    row = db.execute("SELECT * FROM requests WHERE reply IS NULL ORDER BY id").fetchone()
    return Request(row["id"], row["action"], json.loads(row["arguments"])) if row else None


def answer(db: sqlite3.Connection, id: int, reply: Reply) -> None:
    db.execute("UPDATE requests SET reply = ? WHERE id = ?", (json.dumps(reply._asdict()), id))
    # Askers delete their own rows, unless they are killed first.
    db.execute("DELETE FROM requests WHERE id < ?", (id - KEPT_REPLIES,))


def is_waiting(db: sqlite3.Connection, id: int) -> bool:
    return bool(db.execute("SELECT 1 FROM requests WHERE id = ? AND reply IS NULL", (id,)).fetchone())


def take_reply(db: sqlite3.Connection, id: int) -> Reply | None:
    """Withdraws the request, whether or not it has been answered."""
    row = db.execute("SELECT reply FROM requests WHERE id = ?", (id,)).fetchone()
    db.execute("DELETE FROM requests WHERE id = ?", (id,))
    return Reply(**json.loads(row["reply"])) if row and row["reply"] else None


def clear(db: sqlite3.Connection) -> None:
    db.execute("DELETE FROM requests")

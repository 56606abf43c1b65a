"""Has an action performed on a state: by the daemon if one is running, or else by this process."""

import json
import sqlite3
import time
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder, StateInUse

PATIENCE_S = 300
KEPT_REPLIES = 100


def ask(settings: Settings, action: str, **arguments: Any) -> Any:
    with StateFolder(settings.state) as folder:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            if folder.is_locked() and (answer := _ask_daemon(folder, action, arguments, deadline)):
                if "error" in answer:
                    raise UserError(answer["error"])
                return answer["result"]
            try:
                return _perform_here(settings, action, arguments)
            except StateInUse:
                continue
    raise UserError(f"the zeek-bridge that holds {settings.state} did not answer in {PATIENCE_S} s")


def oldest(folder: StateFolder) -> sqlite3.Row | None:
    """The next request for the daemon to answer."""
    return folder.db.execute("SELECT * FROM requests WHERE reply IS NULL ORDER BY id").fetchone()


def reply(folder: StateFolder, id: int, **result_or_error: Any) -> None:
    folder.db.execute("UPDATE requests SET reply = ? WHERE id = ?", (json.dumps(result_or_error), id))
    # Askers delete their own rows, unless they are killed first.
    folder.db.execute("DELETE FROM requests WHERE id < ?", (id - KEPT_REPLIES,))


def _ask_daemon(
    folder: StateFolder, action: str, arguments: dict[str, Any], deadline: float
) -> dict[str, Any] | None:
    """None if the lock's holder went away, or the deadline passed, without a reply."""
    id = folder.db.execute(
        "INSERT INTO requests VALUES (NULL, ?, ?, NULL)", (action, json.dumps(arguments))
    ).lastrowid
    try:
        while True:
            waiting = folder.is_locked() and time.monotonic() < deadline
            row = folder.db.execute("SELECT reply FROM requests WHERE id = ?", (id,)).fetchone()
            if row and row["reply"]:
                return json.loads(row["reply"])
            if not (row and waiting):
                return None
            time.sleep(0.05)
    finally:
        folder.db.execute("DELETE FROM requests WHERE id = ?", (id,))


def _perform_here(settings: Settings, action: str, arguments: dict[str, Any]) -> Any:
    # Imported late: asking a daemon needs none of the pipeline.
    from zeek_bridge.service.actions import perform
    from zeek_bridge.service.session import Session

    with Session.open(settings, create=False) as session:
        return perform(session, action, arguments)

"""Has an action performed on a state: by the daemon if one is running, or else by this process."""

import json
import time
from collections.abc import Callable
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder, StateInUse

PATIENCE_S = 300


def ask(settings: Settings, action: str, **arguments: Any) -> Any:
    with StateFolder(settings.state) as folder:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            if folder.is_locked() and (reply := _ask_daemon(folder, action, arguments, deadline)):
                if "error" in reply:
                    raise UserError(reply["error"])
                return reply["result"]
            try:
                return _perform_here(settings, action, arguments)
            except StateInUse:
                continue
    raise UserError(f"the zeek-bridge that holds {settings.state} did not answer in {PATIENCE_S} s")


def answer(folder: StateFolder, perform: Callable[[str, dict[str, Any]], Any]) -> None:
    """The daemon's side."""
    for request in folder.db.execute("SELECT * FROM requests WHERE reply IS NULL ORDER BY id").fetchall():
        try:
            reply = {"result": perform(request["action"], json.loads(request["arguments"]))}
        except UserError as error:
            reply = {"error": str(error)}
        folder.db.execute("UPDATE requests SET reply = ? WHERE id = ?", (json.dumps(reply), request["id"]))
        # Askers delete their own rows, unless they are killed first.
        folder.db.execute("DELETE FROM requests WHERE id < ? - 100", (request["id"],))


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
            reply = folder.db.execute("SELECT reply FROM requests WHERE id = ?", (id,)).fetchone()["reply"]
            if reply or not waiting:
                return json.loads(reply) if reply else None
            time.sleep(0.05)
    finally:
        folder.db.execute("DELETE FROM requests WHERE id = ?", (id,))


def _perform_here(settings: Settings, action: str, arguments: dict[str, Any]) -> Any:
    # Imported late: asking a daemon needs none of the pipeline.
    from zeek_bridge.drivers.actions import perform
    from zeek_bridge.drivers.session import Session

    with Session.open(settings, create=False) as session:
        return perform(session, action, arguments)

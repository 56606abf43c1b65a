"""Has an action performed on a state: by the daemon if one is running, or else by this process."""

import time
from typing import Any

from zeek_bridge.errors import UserError
from zeek_bridge.settings import Settings
from zeek_bridge.store import requests
from zeek_bridge.store.folder import StateFolder, StateInUse
from zeek_bridge.store.requests import Reply

PATIENCE_S = 300


def ask(settings: Settings, action: str, **arguments: Any) -> Any:
    with StateFolder(settings.state) as folder:
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            if folder.is_locked() and (reply := _ask_daemon(folder, action, arguments, deadline)):
                if reply.error is not None:
                    raise UserError(reply.error)
                return reply.result
            try:
                return _perform_here(settings, action, arguments)
            except StateInUse:
                continue
    raise UserError(f"the zeek-bridge that holds {settings.state} did not answer in {PATIENCE_S} s")


def _ask_daemon(folder: StateFolder, action: str, arguments: dict[str, Any], deadline: float) -> Reply | None:
    """None if the lock's holder went away, or the deadline passed, without a reply."""
    id = requests.add(folder.db, action, arguments)
    try:
        while requests.is_waiting(folder.db, id) and folder.is_locked() and time.monotonic() < deadline:
            time.sleep(0.05)
    finally:
        reply = requests.take_reply(folder.db, id)
    return reply


def _perform_here(settings: Settings, action: str, arguments: dict[str, Any]) -> Any:
    # Imported late: asking a daemon needs none of the engine.
    from zeek_bridge.service.actions import perform
    from zeek_bridge.service.session import Session

    with Session.open(settings, create=False) as session:
        return perform(session, action, arguments)

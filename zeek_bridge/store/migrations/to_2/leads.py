"""Format 1 kept no leads, and had no hunts."""

from zeek_bridge.store.migrations.old_state import OldState

_TABLES = """
CREATE TABLE leads (
    serial INTEGER PRIMARY KEY, sensor TEXT NOT NULL, host TEXT NOT NULL, destination TEXT NOT NULL,
    port INTEGER NOT NULL, at REAL NOT NULL, suspicion REAL NOT NULL, finding TEXT NOT NULL,
    UNIQUE (host, destination, port, sensor)
);
CREATE TABLE hunted (serial INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, findings TEXT NOT NULL)
"""


def migrate(state: OldState) -> None:
    state.run_script(_TABLES)

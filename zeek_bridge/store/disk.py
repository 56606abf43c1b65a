"""Keeps the state folder within `max_disk`, and the disk that it shares with the sensors from filling."""

import errno
import logging
import shutil
import sqlite3
from collections import Counter
from pathlib import Path

from zeek_bridge.store.folder import StateFolder

log = logging.getLogger(__name__)

RESERVE_BYTES, RESERVE_SHARE = 1 << 30, 0.05  # The smaller of the two is left free for others.
# Of `max_disk`. The next checkpoint needs as much again before this one can go.
CHECKPOINT_SHARE = 0.3


def reserve_bytes(disk_bytes: int) -> int:
    return int(min(RESERVE_BYTES, RESERVE_SHARE * disk_bytes))


def require_free_space(path: Path, size: int = 0) -> None:
    """Fails as a full disk does, while there is still room for the sensors' own logs."""
    total, _, free = shutil.disk_usage(path)
    reserve = reserve_bytes(total)
    if free - size < reserve:
        raise OSError(errno.ENOSPC, f"the last {reserve >> 20} MB of the disk are left for others", str(path))


def make_room(folder: StateFolder, most_bytes: float, models_in_use: set[int]) -> Counter[str]:
    """Deletes earlier models, rotated incident files, then incidents' further flows, oldest first."""
    evicted: Counter[str] = Counter()
    excess = folder.disk_bytes() - most_bytes
    if excess <= 0:
        return evicted
    models = [
        folder.model_file(version) for version in folder.model_versions() if version not in models_in_use
    ]
    rotated = sorted(folder.path.glob("incidents.json.*"), key=lambda file: file.stat().st_mtime_ns)
    for counter, files in (("models_evicted", models), ("incident_files_evicted", rotated)):
        for file in files:
            if excess <= 0:
                return evicted
            log.warning("deleting %s to stay within max_disk", file)
            excess -= file.stat().st_size
            file.unlink()
            evicted[counter] += 1
    if excess > 0:
        evicted["incident_flows_evicted"] = _thin_incidents(folder.db, excess)
    return +evicted


def _thin_incidents(db: sqlite3.Connection, excess: float) -> int:
    """Each incident keeps its first flow."""
    deleted = db.execute(
        """DELETE FROM incident_flows WHERE rowid IN (
            SELECT id FROM (
                SELECT rowid AS id, sum(length(flow)) OVER (ORDER BY rowid) - length(flow) AS freed
                FROM incident_flows AS flows
                WHERE place > (SELECT min(place) FROM incident_flows WHERE incident = flows.incident)
            ) WHERE freed < ?
        )""",
        (excess,),
    ).rowcount
    db.executescript("PRAGMA incremental_vacuum; PRAGMA wal_checkpoint(TRUNCATE)")
    return deleted

"""Whether the state can be kept where the settings put it."""

import os
import shlex
import shutil
from pathlib import Path

from zeek_bridge.doctor.access import may, user_name
from zeek_bridge.doctor.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.health import MIN_FREE_BYTES
from zeek_bridge.wording import size


def check_disk(state: Path) -> Finding:
    """Makes nothing: where there is no state yet, its nearest parent is judged."""
    state, user = state.absolute(), user_name(os.geteuid())
    nearest = next(path for path in (state, *state.parents) if may(path, os.F_OK))
    if not nearest.is_dir():
        return Finding.problem("disk", f"{nearest} is not a folder", "name a folder with --state")
    if not may(nearest, os.W_OK | os.X_OK):
        fix = (
            f"sudo install -d -m 700 -o {user} {shlex.quote(str(state))}, or name another folder with --state"
        )
        if nearest == state and (owner := state.stat().st_uid):
            fix = f"run commands as its owner: sudo -u {user_name(owner)} zeek-bridge ..."
        return Finding.problem("disk", f"{user} may not write to {nearest}", fix)
    if nearest == state and (closed := [path for path in state.rglob("*") if not may(path, os.R_OK)]):
        fix = f"sudo chown -R {user}: {shlex.quote(str(state))}"
        return Finding.problem("disk", f"{user} may not read {closed[0]}", fix)
    if may(state / "state.db", os.F_OK):
        try:
            with StateFolder(state):
                pass
        except UserError as error:
            return Finding.problem(
                "disk", str(error), "restore a backup, or name another folder with --state"
            )
    free = shutil.disk_usage(nearest).free
    summary = f"{size(free)} free for the state in {state}"
    if free < MIN_FREE_BYTES:
        return Finding.problem("disk", summary, f"free {size(MIN_FREE_BYTES)}, or move it with --state")
    return Finding.ok("disk", summary)

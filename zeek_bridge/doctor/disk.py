"""Whether the state can be kept where the settings put it."""

import os
import shlex
import shutil
from pathlib import Path

from zeek_bridge.doctor.access import may, user_name
from zeek_bridge.doctor.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.reports.health import wanted_free_bytes
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.wording import size

_ELSEWHERE = "name another folder with --state"


def check_disk(state: Path, max_disk: int) -> Finding:
    """Makes nothing: where there is no state yet, its nearest parent is judged."""
    state, user = state.absolute(), user_name(os.geteuid())
    nearest = next(path for path in (state / "state.db", state, *state.parents) if may(path, os.F_OK))
    used = 0
    if nearest.parent == state:
        if (owner := user_name(nearest.stat().st_uid)) != user:
            fix = f"run commands as that user: sudo -u {owner} zeek-bridge ..."
            return Finding.problem("disk", f"the state in {state} belongs to {owner}", fix)
        try:
            with StateFolder(state) as folder:
                used = folder.disk_bytes()
        except UserError as error:
            return Finding.problem("disk", str(error), f"restore a backup, or {_ELSEWHERE}")
    elif not nearest.is_dir():
        return Finding.problem("disk", f"{nearest} is not a folder", _ELSEWHERE)
    elif not may(nearest, os.W_OK | os.X_OK):
        fix = f"sudo install -d -m 700 -o {user} {shlex.quote(str(state))}"
        if nearest == state:
            fix = f"run commands as its owner, {user_name(state.stat().st_uid)}"
        return Finding.problem("disk", f"{user} may not write to {nearest}", f"{fix}, or {_ELSEWHERE}")

    total, _, free = shutil.disk_usage(nearest)
    summary, wanted = f"{size(free)} free for the state in {state}", wanted_free_bytes(total)
    if free < wanted:
        return Finding.problem("disk", summary, f"have {size(wanted)} free, or {_ELSEWHERE}")
    if free < wanted + max_disk - used:
        return Finding.warning("disk", f"{summary}, which may grow to {size(max_disk)}", "lower `max_disk`")
    return Finding.ok("disk", summary)


def check_output(file: Path) -> Finding:
    """Rotation renames the file, so its folder must be writable too."""
    folder, user = file.absolute().parent, user_name(os.geteuid())
    if may(folder, os.W_OK | os.X_OK) and (may(file, os.W_OK) or not may(file, os.F_OK)):
        return Finding.ok("output", f"incidents go to {file}")
    fix = f"give it a folder of its own, made with `sudo install -d -o {user}`"
    return Finding.problem("output", f"{user} cannot write {file}", fix)

"""Whether this user may read the logs."""

import grp
import os
import pwd
import shlex
import stat
from pathlib import Path

from zeek_bridge.doctor.findings import Finding


def may(path: Path, mode: int) -> bool:
    return os.access(path, mode, effective_ids=True)


def first_barrier(path: Path) -> Path | None:
    """The outermost folder on the way to a log, or the log itself, that is closed to this user."""
    real = Path(os.path.realpath(path))
    for route in (path.absolute(), real):
        for step in (*reversed(route.parents), route):
            needed = os.X_OK if os.path.isdir(step) else 0  # noqa: PTH112 (which never raises)
            if step in (real, real.parent):  # Finding a log's rotated forms takes a listing.
                needed |= os.R_OK
            if may(step, os.F_OK) and not may(step, needed):
                return step
    return None


def refusal(barrier: Path) -> Finding:
    """Group membership is preferred, for it covers the files that rotation has yet to make."""
    status, user, quoted = barrier.stat(), user_name(os.geteuid()), shlex.quote(str(barrier))
    if status.st_gid and status.st_mode & stat.S_IRGRP and (group := _group_name(status.st_gid)):
        fix = f"sudo usermod -aG {group} {user}, then log in or start the service again"
    elif barrier.is_dir():
        fix = f"sudo setfacl -m u:{user}:rx,d:u:{user}:rx {quoted}"
    else:
        folder = shlex.quote(str(barrier.parent))
        fix = f"sudo setfacl -m u:{user}:r {quoted} && sudo setfacl -m d:u:{user}:rx {folder}"
    return Finding.problem("permissions", f"{user} may not read {barrier}", fix)


def all_readable() -> Finding:
    if os.geteuid():
        return Finding.ok("permissions", f"{user_name(os.geteuid())} may read the logs")
    return Finding.warning(
        "permissions",
        "root may read anything, so this says nothing of the daemon's user",
        "run `doctor` as that user: sudo -u zeek-bridge zeek-bridge doctor",
    )


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:  # Usual in a container.
        return str(uid)


def _group_name(gid: int) -> str | None:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return None

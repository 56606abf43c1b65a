"""Runs Zeek over a capture file. It never touches an interface, or the live sensor's logs."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from zeek_bridge.errors import UserError


def is_installed() -> bool:
    return shutil.which("zeek") is not None


@contextmanager
def logged(capture: Path) -> Iterator[str]:
    """A folder with the logs that Zeek's default scripts write for the capture."""
    with TemporaryDirectory(prefix="zeek-bridge-") as folder:
        # A capture that was made on the host itself has checksums that its network card had yet to fill in.
        done = subprocess.run(
            ["zeek", "--no-checksums", "-r", capture.absolute()],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            cause = "; ".join(done.stderr.splitlines()[-2:]) or f"exit code {done.returncode}"
            raise UserError(f"Zeek could not read {capture}: {cause}")
        yield folder

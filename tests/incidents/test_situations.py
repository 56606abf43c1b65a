"""The situations in which one incident could hide another, played through the command line."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SITUATIONS = (
    *("second-attack", "dismissed-then-attacked", "allowed-signature", "late-dismissal"),
    *("dismissed-sandbox", "outbreak", "escalation"),
)


@pytest.mark.slow
@pytest.mark.parametrize("name", SITUATIONS)
def test_the_operator_is_told(data, name):
    environment = os.environ | {"BRIDGE_BIN": str(Path(sys.executable).parent)}
    command = [sys.executable, data.parent / "situations.py", name]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

"""What a replay loads, which decides how soon it starts and how much memory the daemon keeps."""

import subprocess
import sys

import pytest

from tests.service.worlds import small_world
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.training.methods import METHODS

REPORTING = """
import atexit
from numba.core import event
from zeek_bridge.cli.app import main

compiled = event.RecordingListener()
event.register("numba:compile", compiled)
atexit.register(lambda: print([each.data["dispatcher"] for _, each in compiled.buffer]))
main()
"""


def python(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).splitlines()


@pytest.mark.parametrize("method", METHODS)
def test_a_second_replay_compiles_nothing(method, tmp_path):
    logs = write_logs(small_world(1200, hours=5), tmp_path)
    replay = "replay", "--zeek", logs.zeek, "--eve", logs.eve, "--method", method, "--json", "--state"
    python(REPORTING, *replay, tmp_path / "first")
    *counts, compiled = python(REPORTING, *replay, tmp_path / "second")
    assert '"model_version": 0' not in "".join(counts)
    assert compiled == "[]"

"""What a replay loads, which decides how soon it starts and how much memory the daemon keeps."""

import subprocess
import sys

import pytest

from tests.service.worlds import small_world
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.training.methods import METHODS

REPORTING = """
import atexit, sys
from numba.core import event
from zeek_bridge.cli.app import main

compiled = event.RecordingListener()
event.register("numba:compile", compiled)
atexit.register(lambda: print([each.data["dispatcher"] for _, each in compiled.buffer]))
atexit.register(lambda: print([*sys.modules.keys() & {"scipy.stats._stats_py", "scipy.linalg._basic"}]))
main()
"""


def python(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).splitlines()


@pytest.mark.parametrize("method", METHODS)
def test_a_second_replay_compiles_nothing_and_needs_no_scipy(method, tmp_path):
    logs = write_logs(small_world(1200, hours=5), tmp_path)
    replay = "replay", "--zeek", logs.zeek, "--eve", logs.eve, "--method", method, "--json", "--state"
    python(REPORTING, *replay, tmp_path / "first")
    *counts, scipy, compiled = python(REPORTING, *replay, tmp_path / "second")
    assert '"model_version": 0' not in "".join(counts)
    assert (scipy, compiled) == ("[]", "[]")


def test_a_deferred_import_happens_at_the_first_call():
    program = """
import sys
from zeek_bridge.cli.deferral import Deferral

Deferral("scipy").begin()
import scipy.special
from scipy.stats import norm

print("scipy.stats._stats_py" in sys.modules, norm.cdf(0), scipy.special.gamma(4))
"""
    assert python(program) == ["False 0.5 6.0"]


def test_a_kernel_may_still_use_blas():
    program = """
from zeek_bridge.cli.deferral import Deferral

Deferral("scipy").begin()
import numba, numpy

print(numba.njit(lambda a: a @ a)(numpy.ones(3)))
"""
    assert python(program) == ["3.0"]

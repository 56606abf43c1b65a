"""The outside yardsticks, run on the installed command: shared services, and the four scenarios."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

BIN = Path(sys.executable).parent


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    "name", ["control", "resolver", "proxy", "popular-address", "public-server", "database"]
)
def test_an_alert_on_a_shared_service_accuses_nobody_else(data, name, seed):
    command = [sys.executable, data.parent / "situations.py", name, "--seed", str(seed)]
    done = subprocess.run(command, env=os.environ | {"BRIDGE_BIN": str(BIN)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("name", "least_f1"), [("exposed", 0.995), ("botnet", 0.995), ("office", 0.99), ("luflow", 0.95)]
)
def test_the_reference_scorer_gives_each_scenario_its_mark(data, tmp_path, name, least_f1):
    folder, verdicts = data / "scenarios" / name, tmp_path / "verdicts.csv"
    logs = ["--zeek", folder / "conn.log.gz", "--eve", folder / "eve.json.gz"]
    subprocess.run(
        [BIN / "zeek-bridge", "replay", *logs, "--state", tmp_path / "state", "--verdicts", verdicts],
        check=True,
    )
    score = json.loads(subprocess.check_output([sys.executable, data.parent / "score.py", folder, verdicts]))
    assert score["f1"] >= least_f1
    assert score["false_positive_rate"] <= 0.005

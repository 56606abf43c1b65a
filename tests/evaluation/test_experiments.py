import subprocess
import sys
from pathlib import Path

import pytest

from zeek_bridge.evaluation import traffic

SCRIPT = Path(__file__).resolve().parents[2] / "scripts/experiments"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "row"),
    [
        ("scenarios --only exposed", "| batch vote, retrained | 0."),
        ("sweep --only exposed --seeds 1", "| **exposed** | **all** | 9 | 0."),
        ("ablation --only exposed --seeds 1", "| river's alone | 0."),
        ("year --flows 50000 --update-every 15d", "| 90 days | 0."),
        ("week --hosts 30 --flows-per-day 10000 --days 3", "| 30 | "),
    ],
)
def test_each_experiment_prints_its_table(tmp_path, arguments, row):
    traffic.write_logs(traffic.busy(4000, 300, alerted=0.05), tmp_path / "scenarios/exposed", gzip=True)
    command, *options = arguments.split()
    output = subprocess.check_output([sys.executable, SCRIPT, command, tmp_path, *options], text=True)
    assert row in output
    assert len({line.count("|") for line in output.splitlines() if line.startswith("|")}) == 1

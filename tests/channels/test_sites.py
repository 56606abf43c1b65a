"""Real infections over real ordinary traffic: the outside yardstick, run on the installed command."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

COMMAND = Path(sys.executable).parent / "zeek-bridge"


@pytest.mark.parametrize(
    ("task", "sites", "least_found"),
    [("variants", 8, 0.8), ("library", 3, 0.7), ("untaught", 6, 0.75), ("hunt", 3, 0.8)],
)
def test_infections_are_found(data, task, sites, least_found):
    result = measure(data, task, sites)
    assert result["found"] >= least_found
    if task in ("variants", "library"):  # The others always list five, whatever there is to find.
        assert result["false_per_site"] <= 0.7


def test_stray_alerts_accuse_few(data):
    assert measure(data, "quiet", 6)["false_per_site"] <= 1


def measure(data, task, sites):
    """A few sites only, so the marks leave room for chance. docs/results.md has the full figures."""
    options = ["--sites", str(sites), "--command", COMMAND]
    return json.loads(subprocess.check_output([sys.executable, data.parent / "sites.py", task, *options]))

import json
import shutil

import pytest
from typer.testing import CliRunner

from tests.service.worlds import replayed, small_world
from zeek_bridge.cli.app import app
from zeek_bridge.evaluation.traffic import write_logs


@pytest.fixture(scope="session")
def chunks():
    return list(small_world())


@pytest.fixture(scope="session")
def half_learned(tmp_path_factory, chunks):
    folder = tmp_path_factory.mktemp("half")
    replayed(write_logs(chunks[: len(chunks) // 2], folder), folder / "state")
    return folder / "state"


@pytest.fixture
def state(tmp_path, half_learned):
    """A state that has read the first half of `chunks`, and has some model versions."""
    return shutil.copytree(half_learned, tmp_path / "state")


@pytest.fixture
def later_logs(tmp_path, chunks):
    return write_logs(chunks[len(chunks) // 2 :], tmp_path / "later")


@pytest.fixture
def command(tmp_path):
    """Runs a command in this process, on the test's state, and returns its JSON."""

    def run(*words):
        arguments = [*map(str, words), "--state", str(tmp_path / "state"), "--json"]
        return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)

    return run

"""Every release must open the states of all earlier formats, which scripts/make-state-fixture stored."""

import json
import tarfile
from types import SimpleNamespace

import pytest

from tests.service.processes import status_of
from tests.service.worlds import replayed
from tests.store.contents import FIXTURES, contents
from zeek_bridge.evaluation.traffic import busy, write_logs
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import FORMAT


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_stored_state_opens_whole_and_goes_on(format, tmp_path):
    with tarfile.open(FIXTURES / f"format-{format}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    state, expected = tmp_path / "state", json.loads((tmp_path / "contents.json").read_text())
    found = contents(state)
    assert {name: found.get(name) for name in expected} == expected
    assert replayed(SimpleNamespace(zeek=tmp_path / "conn.log", eve=tmp_path / "eve.json"), state) is None

    later = write_logs(busy(1000, 300, hours=2, alerted=0.08, start=expected["log_time"]), tmp_path / "later")
    assert replayed(later, state)["version"][0] >= expected["model_version"]
    assert ask(Settings(state=state), "update", rebuild=True)["changed"]
    status = status_of(state)
    assert status["flows_read"] == expected["flows_read"] + later.flows
    assert status["files_damaged"] == status["updates_failed"] == 0

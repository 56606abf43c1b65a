"""Every release must open the states of all released formats, which scripts/make-state-fixture stored."""

import fcntl
import hashlib
import json
import signal
import sqlite3
import subprocess
import sys
import tarfile
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from tests.features.rows import flow_rows
from tests.programs import require_modules
from tests.service.processes import status_of
from tests.service.worlds import replayed
from tests.store.contents import FIXTURES, contents
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import busy, write_logs
from zeek_bridge.features.keys import connections_of
from zeek_bridge.features.observer import Describer
from zeek_bridge.features.table import INDEX
from zeek_bridge.labels.policy import Policy
from zeek_bridge.labels.stranded import format_1_keys
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings
from zeek_bridge.store import parts
from zeek_bridge.store.folder import FORMAT, StateFolder
from zeek_bridge.store.migrations import MIGRATIONS
from zeek_bridge.store.migrations.to_2.alerts import rekeyed
from zeek_bridge.store.migrations.to_2.checkpoint import regrouped

# Figures of format 1's own workings: its bookkeeping tables, arrays of hashes, and tables that were empty.
FORMAT_1_ONLY = {
    *(f"rows of {name}" for name in ("facts", "requests", "sqlite_sequence")),
    *(f"size of {name}" for name in ("sampler", "context_0", "incidents")),
    *(f"size of {name}" for name in ("waiting", "alerts_ahead", "activity_ahead")),
}

KILLED_AT_A_SYNC = """
import itertools, os, pathlib, sys
from zeek_bridge.store.folder import StateFolder

syncs = itertools.count()
os.fsync = lambda _: next(syncs) == int(sys.argv[2]) and os.kill(os.getpid(), 9)
StateFolder(pathlib.Path(sys.argv[1]))
"""


def unpack(fixture, folder):
    with tarfile.open(fixture) as archive:
        archive.extractall(folder, filter="data")
    expected = json.loads((folder / "contents.json").read_text())
    return folder / "state", {name: value for name, value in expected.items() if name not in FORMAT_1_ONLY}


def assert_whole(state, expected):
    found = contents(state)
    assert {name: found.get(name) for name in expected} == expected
    assert "files_damaged" not in found


def assert_opens_whole_and_goes_on(fixture, folder):
    state, expected = unpack(fixture, folder)
    assert status_of(state)["flows_read"] == expected["flows_read"]
    assert_whole(state, expected)
    assert replayed(SimpleNamespace(zeek=folder / "conn.log", eve=folder / "eve.json"), state) is None

    later = write_logs(busy(1000, 300, hours=2, alerted=0.08, start=expected["log_time"]), folder / "later")
    assert replayed(later, state)["version"][0] == expected["model_version"]
    assert ask(Settings(state=state), "update", rebuild=True)["changed"]
    status = status_of(state)
    assert status["flows_read"] == expected["flows_read"] + later.flows
    assert status["files_damaged"] == status["updates_failed"] == 0


@pytest.mark.parametrize("fixture", sorted(FIXTURES.iterdir()), ids=lambda path: path.name)
def test_a_released_state_opens_whole_and_goes_on(fixture, tmp_path):
    assert_opens_whole_and_goes_on(fixture, tmp_path)


def test_todays_format_can_be_stored_as_a_fixture(tmp_path):
    script = Path(__file__).parents[2] / "scripts/make-state-fixture"
    subprocess.run([sys.executable, script, tmp_path], check=True, capture_output=True)
    assert_opens_whole_and_goes_on(tmp_path / f"format-{FORMAT}.tar.xz", tmp_path)


def test_every_earlier_format_has_a_fixture_and_a_migration():
    assert list(MIGRATIONS) == list(range(2, FORMAT + 1))
    assert all((FIXTURES / f"format-{format}.tar.xz").exists() for format in range(1, FORMAT))


def test_a_migrated_database_has_the_tables_of_a_new_one(tmp_path):
    def columns(folder):
        query = (
            "SELECT m.type, m.name, c.name, c.type FROM sqlite_master m LEFT JOIN pragma_table_info(m.name) c"
        )
        return set(map(tuple, folder.db.execute(query)))

    state, _ = unpack(FIXTURES / "format-1.tar.xz", tmp_path)
    with StateFolder(state) as migrated, StateFolder(tmp_path / "new", create=True) as new:
        assert columns(migrated) == columns(new)


def test_kills_during_a_migration_lose_nothing(tmp_path):
    state, expected = unpack(FIXTURES / "format-1.tar.xz", tmp_path)
    for sync in ("0", "9"):
        assert (
            subprocess.run([sys.executable, "-c", KILLED_AT_A_SYNC, state, sync]).returncode
            == -signal.SIGKILL
        )
    assert_whole(state, expected)


def test_a_state_is_not_migrated_under_the_older_daemon(tmp_path):
    state, _ = unpack(FIXTURES / "format-1.tar.xz", tmp_path)
    with (state / "lock").open() as lock, pytest.raises(UserError, match="format 1 and is in use"):
        fcntl.flock(lock, fcntl.LOCK_EX)
        StateFolder(state)


def test_a_waiting_alert_between_known_hosts_gets_its_new_key():
    known = flow_rows({"sensor": "a"}, {"sensor": "b", "orig_h": "10.0.0.7", "resp_h": "192.0.2.1"})
    still_open = flow_rows(
        {"sensor": "b", "resp_h": "192.0.2.1", "orig_p": 65535},
        {"sensor": "a", "orig_p": 7},
        {"sensor": "b", "resp_h": "192.0.2.99"},
    )
    old = format_1_keys(still_open)
    new = connections_of(still_open)
    assert rekeyed(pl.DataFrame({"connection": old}), [known]).rows() == [
        (new[0], "b"),
        (new[1], "a"),
        (old[2], None),
    ]


def test_a_waiting_alert_between_unknown_hosts_still_labels_its_flow(tmp_path):
    state, expected = unpack(FIXTURES / "format-1.tar.xz", tmp_path)
    with closing(sqlite3.connect(state / "state.db")) as db:
        index = json.loads(db.execute("SELECT value FROM facts WHERE key = 'checkpoint'").fetchone()[0])
    files = {name: parts.File(*file) for name, file in index["files"].items()}
    old = parts.joined(index["facts"], parts.read_parts(state / "checkpoint", files))
    ends = {"sensor": "", "orig_h": "10.200.0.1", "resp_h": "198.51.100.201"}
    flow = flow_rows({"uid": "Copen", "ts": expected["log_time"] - 60, "duration": 70.0, **ends})
    alert = {"alert": 1, "alert_ts": expected["log_time"] - 30, "signature_id": 7, "signature": "TEST"}
    alert |= {"connection": format_1_keys(flow)[0], "fit": -np.inf}
    old["waiting"] = pl.DataFrame([alert], old["waiting"].schema)
    engine = Engine(Settings(), Policy.load(None))
    engine.restore(regrouped(old) | {"incidents": {}})
    for described in Describer().describe(flow):
        list(engine.add_flows(described))
    assert "Copen" in engine.trainer.evidence().hits["uid"]


def test_a_table_from_a_release_with_other_features_is_read_by_name(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "_FEATURE_NAMES", {"features": '["fan_in", "since_dropped", "duration"]'})
    with (path := tmp_path / "sample.parquet").open("wb") as file:
        parts.encode(pl.DataFrame({"features": np.array([[1, 2, 3], [4, 5, 6]], np.uint16)}), file)
    expected = np.zeros((2, len(INDEX)), np.uint16)
    expected[:, [INDEX["fan_in"], INDEX["duration"]]] = [[1, 3], [4, 6]]
    for rows in (parts.decoded(path.suffix, path.read_bytes()), parts.scanned(path).collect()):
        np.testing.assert_array_equal(rows["features"].to_numpy(), expected, strict=True)


def test_a_registry_of_format_1_serves_its_model(tmp_path):
    require_modules("fsspec")
    from zeek_bridge.cluster.registry import Registry

    model = (FIXTURES.with_name("models") / "format-1-model.npz").read_bytes()
    checksum = hashlib.sha256(model).hexdigest()
    (tmp_path / "models").mkdir()
    (tmp_path / f"models/000007-{checksum[:16]}.npz").write_bytes(model)
    (tmp_path / "models/000007.json").write_text(json.dumps({"format": 1, "sha256": checksum}))
    registry = Registry(str(tmp_path))
    assert registry.publish(registry.current()) == 7

import errno
import stat
from types import SimpleNamespace

import pytest

from tests.features.rows import flow_rows
from tests.service.processes import incidents_in, status_of
from tests.service.worlds import evidence_in, outcome, replayed
from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import Describer
from zeek_bridge.incidents.output import EventFile
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings
from zeek_bridge.store import disk
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.training.methods import METHODS


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def fail(*_, **__):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_damaged_model_is_made_again_from_the_evidence(state, later_logs):
    version = status_of(state)["model_version"]
    flip_a_bit(max((state / "models").iterdir()))
    assert replayed(later_logs, state)["version"].min() == version + 1
    assert status_of(state)["files_damaged"] == 1


def test_damaged_tables_are_counted_and_the_model_goes_on(state, later_logs):
    before, files = status_of(state), sorted((state / "checkpoint").iterdir())
    files[0].unlink()
    for file in files[1:]:
        flip_a_bit(file)
    assert replayed(later_logs, state)["version"][0] == before["model_version"]
    after = status_of(state)
    assert after["files_damaged"] == len(files)
    assert after["flows_read"] == before["flows_read"] + later_logs.flows


def test_learners_that_a_new_river_cannot_load_start_over_from_the_evidence(
    state, command, monkeypatch, caplog
):
    monkeypatch.setattr("joblib.load", lambda _: SimpleNamespace().HoeffdingTree)
    report = command("update")
    assert "cannot be loaded" in caplog.text
    assert not report["failed"] and report["teachers"]


def test_a_crashed_update_keeps_the_model_and_the_labels(state, later_logs, command, monkeypatch):
    before = status_of(state)
    with monkeypatch.context() as patch:
        patch.setattr(type(METHODS[Settings().method]()), "learn", lambda *_: 1 / 0)
        assert set(replayed(later_logs, state)["version"]) == {before["model_version"]}
    assert status_of(state)["updates_failed"] > 0
    report = command("update")
    assert report["new_hits"] > before["hits_waiting"] and not report["failed"]


@pytest.mark.parametrize("step", ["os.fsync", "numpy.savez", "zeek_bridge.store.history.record_period"])
def test_a_save_that_fails_leaves_the_last_checkpoint_whole(state, later_logs, monkeypatch, step):
    before, files = status_of(state), set((state / "checkpoint").iterdir())
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(step, fail)
        replayed(later_logs, state)
    assert set((state / "checkpoint").iterdir()) == files
    assert len(replayed(later_logs, state)) == later_logs.flows
    assert status_of(state)["flows_read"] == before["flows_read"] + later_logs.flows


def test_nothing_is_written_into_the_disks_reserve(state, later_logs, monkeypatch):
    before = outcome(state)
    with monkeypatch.context() as patch, pytest.raises(OSError, match="last 1024 MB"):
        patch.setattr(disk.shutil, "disk_usage", lambda _: (10**11, 0, 10**9))
        replayed(later_logs, state)
    assert outcome(state) == before


def test_incidents_that_the_disk_refused_go_out_later(state, later_logs, monkeypatch):
    settings = Settings(zeek=[str(later_logs.zeek)], state=state, daily_budget=0)
    before = len(incidents_in(state))
    with Session.open(settings) as session, session.feed(follow=False) as feed:
        for delivery in feed.drain():
            session.take(delivery)
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(EventFile, "__call__", fail)
            session.publish()
    assert len(incidents_in(state)) > before


def test_a_small_max_disk_costs_old_models_and_context_but_no_evidence(state, command):
    hits, version = evidence_in(state).hits, status_of(state)["model_version"]
    with Session.open(Settings(state=state).model_copy(update={"max_disk": 1})) as session:
        session.unsaved = True
    status = status_of(state)
    assert (status["models_evicted"], status["tables_unsaved"] > 0) == (version - 1, True)
    assert [model["version"] for model in command("models")] == [version]
    assert not list(state.glob("checkpoint/context*"))
    assert evidence_in(state).hits.equals(hits)
    assert status_of(state)["files_damaged"] == 0


def test_a_request_left_by_a_killed_command_is_not_performed_later(state):
    with StateFolder(state) as folder:
        folder.db.execute("INSERT INTO requests VALUES (NULL, 'forget', '{}', NULL)")
    with Session.open(Settings(state=state)) as session:
        assert not session.folder.db.execute("SELECT * FROM requests").fetchall()


def test_a_shorter_period_does_not_make_labels_due_early(state):
    with Session.open(Settings(state=state, update_every=1)) as session:
        engine, waiting = session.engine, session.engine.summary()["sample_waiting"]
        later = flow_rows({"ts": engine.log_time() + 2})
        list(engine.add_flows(*Describer().describe(later)))
        assert engine.take_journal().periods
        assert engine.summary()["sample_waiting"] > 0.4 * waiting > 0  # Some have waited their hour.


def test_all_state_is_private(half_learned):
    shared = [
        path for path in (half_learned, *half_learned.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077
    ]
    assert not shared


def overwrite_the_middle(database):
    data = database.read_bytes()
    database.write_bytes(data[:8192] + b"x" * 16384 + data[24576:])


@pytest.mark.parametrize(
    ("harm", "how"),
    [
        (lambda database: database.unlink(), "missing"),
        (lambda database: database.write_bytes(b""), "empty"),
        (lambda database: database.write_bytes(b"not a database" * 100), "damaged"),
        (lambda database: database.write_bytes(database.read_bytes()[:20_000]), "damaged"),
        (overwrite_the_middle, "damaged"),
    ],
)
def test_a_lost_database_is_named_and_nothing_is_deleted(state, later_logs, harm, how):
    harm(state / "state.db")
    before = {path: path.read_bytes() for path in state.glob("*/*")}
    with pytest.raises(UserError, match=rf"^\S+state\.db is {how}[^\n]*backup"):
        replayed(later_logs, state)
    assert {path: path.read_bytes() for path in state.glob("*/*")} == before != {}

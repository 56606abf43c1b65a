import os

import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.store.disk import make_room
from zeek_bridge.store.folder import FORMAT, StateFolder, StateInUse


@pytest.fixture
def folder(tmp_path):
    with StateFolder(tmp_path, create=True) as folder:
        yield folder


def test_a_newer_format_is_refused(folder):
    folder.db.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(UserError, match=f"has format {FORMAT + 1}.*upgrade"):
        StateFolder(folder.path)


def test_the_lock_has_one_holder_and_ends_with_it(folder):
    assert not folder.is_locked()
    with StateFolder(folder.path) as holder:
        holder.lock()
        assert folder.is_locked()
        with pytest.raises(StateInUse):
            folder.lock()
    folder.lock()


def test_only_the_owner_may_run_on_a_state(folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(UserError, match="belongs to user"):
        folder.lock()


def test_eviction_takes_old_models_and_then_old_incident_files(folder):
    folder.subfolder("models")
    order = [
        *map(folder.model_file, (1, 3)),
        folder.path / "incidents.json.2",
        folder.path / "incidents.json.1",
    ]
    kept = [folder.model_file(2), folder.path / "incidents.json"]
    for time, path in enumerate(order + kept):
        path.write_bytes(bytes(1000))
        os.utime(path, (time, time))
    assert not make_room(folder, folder.disk_bytes(), {2})
    assert make_room(folder, folder.disk_bytes() - 2001, {2}) == {
        "models_evicted": 2,
        "incident_files_evicted": 1,
    }
    assert [path.exists() for path in order] == [False, False, False, True]
    make_room(folder, 0, {2})
    assert [path for path in order + kept if path.exists()] == kept


def test_eviction_last_takes_the_oldest_incidents_further_flows(folder):
    rows = [(str(incident), place, "uid", "x" * 1000) for incident in range(200) for place in range(10)]
    with folder.transaction() as db:
        db.executemany("INSERT INTO incident_flows VALUES (?, ?, ?, ?)", rows)
    db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    most = folder.disk_bytes() - 900_000
    assert make_room(folder, most, set()) == {"incident_flows_evicted": 900}
    left = dict(db.execute("SELECT incident, count(*) FROM incident_flows GROUP BY incident").fetchall())
    assert (len(left), left["0"], left["199"]) == (200, 1, 10)
    assert folder.disk_bytes() <= most

"""What analysts had in a state of format 1 still stands."""

import json
import sqlite3
import tarfile
from contextlib import closing

import pytest

from tests.incidents.desk import MIDNIGHT, Desk, flow
from tests.store.contents import FIXTURES
from zeek_bridge.incidents import views
from zeek_bridge.incidents.records import LEVELS
from zeek_bridge.store.checkpoints import Checkpoints
from zeek_bridge.store.incidents import find_incident
from zeek_bridge.triage.labels import guidance


@pytest.fixture
def old(tmp_path):
    with tarfile.open(FIXTURES / "format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    with closing(sqlite3.connect(tmp_path / "state/state.db", isolation_level=None)) as db:
        db.row_factory = sqlite3.Row
        yield db


def migrated(tmp_path):
    desk = Desk(tmp_path / "state")
    desk.take_guidance()
    desk.tracker.restore(Checkpoints(desk.folder).load()["incidents"])
    return desk


def latest_local(old):
    incident = old.execute("SELECT * FROM incidents WHERE level >= 2 ORDER BY last_seen DESC").fetchone()
    samples = old.execute("SELECT flow FROM incident_flows WHERE incident = ?", (incident["id"],))
    return incident, [line for (line,) in samples]


def again(incident, line, **changes):
    sample = json.loads(line)
    ends = {name: sample[name] for name in ("resp_h", "resp_p")}
    return flow(incident["last_seen"] + 60 - MIDNIGHT, incident["orig_h"], **ends | changes)


def test_every_incident_is_listed_as_it_was(old, tmp_path):
    rows = [dict(row) for row in old.execute("SELECT * FROM labelled_incidents")]
    features = json.loads(old.execute("SELECT flows FROM analyst_labels").fetchone()[0].split("\n")[0])[
        "features"
    ]
    desk = migrated(tmp_path)
    for row in rows:
        expected = row | {"level": LEVELS[row["level"]], "signatures": json.loads(row["signatures"])}
        del expected["serial"], expected["log_time"]
        listed = views.as_json(find_incident(desk.db, row["id"]))
        assert {name: listed[name] for name in expected} == expected
    assert sum(guidance(desk.db).analyst_labels["features"][0]) == sum(features) > 0


def test_an_open_incident_goes_on_under_its_id_and_is_not_sent_as_new(old, tmp_path):
    incident, samples = latest_local(old)
    desk = migrated(tmp_path).add([again(incident, samples[0])]).publish()
    assert find_incident(desk.db, incident["id"]).flows == incident["flows"] + 1
    assert "new" not in desk.told("cause")


def test_a_dismissed_incident_stays_dismissed_and_hides_nothing_else(old, tmp_path):
    incident, samples = latest_local(old)
    old.execute(
        "REPLACE INTO analyst_labels VALUES (NULL, ?, 'normal', '', 0, 99, ?)",
        (incident["id"], "\n".join(samples)),
    )
    desk = migrated(tmp_path).add([again(incident, samples[0])])
    assert incident["id"] not in [each["id"] for each in desk.incidents()] and not desk.events
    assert desk.add([again(incident, samples[0], resp_h="192.0.2.200")]).told("dest_ip") == ["192.0.2.200"]

import json
import shutil
import zipfile
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from tests.service.infections import (
    SANDBOX_HOST,
    SANDBOX_SERVER,
    infection,
    office,
    sandbox_run,
    signature_of,
)
from tests.service.processes import RunningDaemon
from zeek_bridge.channels.signs import CIRCUMSTANCES, SIGNS
from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.model.lessons import Lesson
from zeek_bridge.service import teaching
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import list_incidents
from zeek_bridge.store.members import write_member
from zeek_bridge.training.captures import WITHHELD

VICTIM = "10.0.0.15"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return sandbox_run(tmp_path_factory.mktemp("runs") / "wren-sample")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The same family, with other servers and no alert."""
    world = office(infection("Gatewren", VICTIM, "100.90.1.1", 15))
    return write_logs(world, tmp_path_factory.mktemp("site"))


def printed(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


def likenesses(state):
    with StateFolder(state) as folder:
        found = [(each, to.finding) for each in list_incidents(folder.db) for to in each.destinations]
    return {(each.orig_h, f.like.capture): each.id for each, f in found if f and f.like}


def test_a_capture_makes_a_state_and_a_version_but_no_clock_flow_or_incident(tmp_path, run, command):
    report = command("teach", run)
    assert (report["model_version"], report["lessons_new"]) == (1, 2)
    status = command("status")
    assert (status["model_version"], status["log_time"], status["flows_read"]) == (1, None, 0)
    assert not likenesses(tmp_path / "state") and not (tmp_path / "state/incidents.json").exists()


def test_a_lesson_has_traits_and_nothing_of_where_it_was_seen(run, command):
    command("teach", run)
    [capture] = command("teach", "--list")
    assert capture["name"] == "wren-sample" and "relay.php" in json.dumps(capture)
    for text in (SANDBOX_HOST, SANDBOX_SERVER, ".example/", *CIRCUMSTANCES):
        assert f'"{text}' not in json.dumps(capture)
    assert {sign.name for sign in SIGNS} > CIRCUMSTANCES


def test_a_taught_family_is_found_and_explained_by_the_captures_name(tmp_path, run, site, command):
    command("teach", run)
    command("replay", "--zeek", site.zeek, "--eve", site.eve)
    [((host, capture), id)] = likenesses(tmp_path / "state").items()
    assert (host, capture) == (VICTIM, "wren-sample")
    assert "wren-sample" in printed("explain", id, "--state", tmp_path / "state")


def test_lessons_outlast_a_rebuild_a_forgotten_period_and_new_guidance(run, site, command):
    command("teach", run)
    command("replay", "--zeek", site.zeek)
    command("allow", "--from", "10.0.0.10", "--do-not-learn", "--reason", "a scanner")
    for words in (("update",), ("update", "--rebuild"), ("forget", "--since", "2000-01-01")):
        assert command(*words)["lessons"] == 2


def test_the_same_capture_under_any_name_adds_nothing(tmp_path, run, command):
    shutil.copytree(run, tmp_path / "again/deep/down")
    assert command("teach", run, tmp_path / "again")["lessons_new"] == 2
    report = command("teach", tmp_path / "again")
    assert (report["lessons_new"], report["model_version"]) == (0, 1)
    assert "taught already, as wren-sample" in printed("teach", run, "--state", tmp_path / "state")


def test_another_capture_of_the_same_name_is_kept_beside_it(tmp_path, run, command):
    command("teach", run, sandbox_run(tmp_path / run.name, "Quillback"))
    assert [each["name"] for each in command("teach", "--list")] == ["wren-sample", "wren-sample (2)"]


def test_a_capture_with_no_teaching_alert_says_so_and_changes_nothing(tmp_path):
    harmless = replace(signature_of("Gatewren"), message="ET INFO Download", category="Misc activity")
    run = sandbox_run(tmp_path / "run", signatures=(harmless,))
    output = printed("teach", run, "--state", tmp_path / "state")
    assert "no alert teaches" in output and "Nothing has changed" in output
    assert not (tmp_path / "state").exists()


def test_removed_lessons_find_nothing(tmp_path, run, site, command):
    command("teach", run)
    with pytest.raises(UserError, match="no capture is named 'wren'"):
        command("teach", "--remove", "wren")
    assert command("teach", "--remove", "wren-sample") == {"lessons_removed": 2, "model_version": 2}
    command("replay", "--zeek", site.zeek)
    assert command("teach", "--list") == [] and not likenesses(tmp_path / "state")


def test_lessons_beyond_the_bound_are_refused_whole(tmp_path, run, command, monkeypatch):
    monkeypatch.setattr(teaching, "MAX_FROM_CAPTURES", 3)
    command("teach", run)
    others = [sandbox_run(tmp_path / family, family) for family in ("Quillback", "Pinmoth")]
    with pytest.raises(UserError, match="4 lessons from elsewhere, and a state holds 3"):
        command("teach", *others)
    assert len(command("teach", "--list")) == 1


def test_mistakes_are_named_and_leave_no_state(tmp_path, run, command):
    for folder, log in (("only-zeek", "conn.log"), ("only-alerts", "eve.json")):
        (tmp_path / folder).mkdir()
        shutil.copy(run / log, tmp_path / folder)
    mistakes = {
        "give captures": (),
        "no such file": (run, tmp_path / "absent"),
        "found no .*EVE.* in .*only-zeek": (run, tmp_path / "only-zeek"),
        "found no flows in": (tmp_path / "only-alerts",),
        "are for pcaps": (run, "--rules", tmp_path / "my.rules"),
    }
    for message, words in mistakes.items():
        with pytest.raises(UserError, match=message):
            command("teach", *words)
    assert not (tmp_path / "state").exists()


def test_lessons_alone_travel_and_work_on_another_site(tmp_path, run, site, command):
    printed("teach", run, "--state", tmp_path / "north")
    assert "2 lessons" in printed("models", "--export", tmp_path / "north.npz", "--state", tmp_path / "north")
    assert command("models", "--import", tmp_path / "north.npz") == {
        "version": 1,
        "imported": [],
        "lessons": 2,
    }
    command("replay", "--zeek", site.zeek)
    assert list(likenesses(tmp_path / "state")) == [(VICTIM, "imported/north")]
    command("models", "--drop-imports")
    assert command("teach", "--list") == []


def test_an_export_has_nothing_of_the_sites_hosts_or_of_what_they_sent(tmp_path, command):
    alerted = infection("Gatewren", VICTIM, "100.90.1.1", 5, signatures=(signature_of("Gatewren"),))
    world = office(alerted)
    logs = write_logs(world, tmp_path / "logs")
    command("replay", "--zeek", logs.zeek, "--eve", logs.eve)
    assert command("models", "--export", tmp_path / "out.npz")["lessons"] >= 2
    with zipfile.ZipFile(tmp_path / "out.npz") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    [name] = set(world.whole().details.http.filter(resp_h=alerted.server)["host"])
    assert WITHHELD.encode() in content and b"Gatewren" in content
    for text in (VICTIM, "100.90.1", name, "relay", "Trident"):
        assert text.encode() not in content


def test_odd_lessons_in_a_strangers_file_are_cut_to_size(tmp_path, command):
    odd = Lesson(
        signature_id=10**30,
        signature="x" * 10_000,
        seen_at=1e300,
        host="10.9.9.9",
        traits={},
        keys={"port": 7, "colour": 8},
        signs=["post", "shared", "unheard of"],
    )
    write_member(None, tmp_path / "odd.npz", [odd])
    command("models", "--import", tmp_path / "odd.npz")
    [lesson] = command("teach", "--list")[0]["lessons"]
    assert (lesson["host"], lesson["keys"], lesson["signs"]) == (None, {"port": 7}, ["post"])
    assert "imported/odd  1970-01-01" in printed("teach", "--list", "--state", tmp_path / "state")


@pytest.mark.slow
def test_a_running_daemon_takes_the_lessons(tmp_path, run, command):
    with RunningDaemon(tmp_path) as daemon:
        daemon.wait_to_reach(model_version=0)
        assert command("teach", run)["model_version"] == 1
    assert len(command("teach", "--list")) == 1

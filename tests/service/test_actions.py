import polars as pl
import pytest

from tests.service.processes import status_of
from tests.service.worlds import evidence_in, replayed
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import HOUR, START, write_logs
from zeek_bridge.service.replay import replay
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings


def test_update_learns_what_is_due_and_then_has_nothing_to_do(state, command):
    report = command("update")
    assert report["new_hits"] > 0 and not report["failed"]
    assert status_of(state)["model_version"] == report["version"]
    again = command("update")
    assert (again["changed"], again["version"], again["new_hits"]) == (False, report["version"], 0)


def test_update_keeps_to_the_settings_of_the_last_run(state, later_logs, command):
    replay(Settings(zeek=[str(later_logs.zeek)], eve=[str(later_logs.eve)], state=state, label_delay="9d"))
    waiting = status_of(state)["hits_waiting"]
    command("update")
    assert status_of(state)["hits_waiting"] == waiting > 0
    ask(Settings(state=state, label_delay=0), "update")
    assert status_of(state)["hits_waiting"] < waiting


def test_a_rollback_outlasts_scheduled_updates_until_the_next_update_command(state, later_logs, command):
    latest = status_of(state)["model_version"]
    assert latest > 1
    assert [model["version"] for model in command("models", "--roll-back", 1) if model["in_use"]] == [1]
    assert replayed(later_logs, state)["version"].unique().to_list() == [1]
    assert command("update")["version"] == latest + 1


def test_a_rollback_to_an_unknown_version_is_refused(state, command):
    with pytest.raises(UserError, match="version 99 is not stored"):
        command("models", "--roll-back", 99)


def test_forget_removes_a_signature_from_the_evidence_and_the_model(state, command):
    before = evidence_in(state)
    teachers = command("update", "--rebuild")["teachers"]
    signature = int(min(teachers))
    report = command("forget", "--signature", signature)
    assert report["forgotten"] == (before.hits["signature_id"] == signature).sum() > 0
    assert report["changed"] and str(signature) not in report["teachers"]
    assert set(evidence_in(state).hits["signature_id"]) == set(before.hits["signature_id"]) - {signature}


def test_forget_drops_alerts_that_still_wait_for_their_flows(chunks, tmp_path, command):
    first, second, third = chunks[:3]
    signature, state = second.alerts["signature_id"].mode().min(), tmp_path / "state"
    early = first._replace(alerts=pl.concat([second.alerts, third.alerts]))
    replayed(write_logs([early], tmp_path / "early"), state)
    command("forget", "--signature", signature)
    late = [chunk._replace(alerts=chunk.alerts.clear()) for chunk in (second, third)]
    replayed(write_logs(late, tmp_path / "late"), state)
    taught = set(evidence_in(state).hits["signature_id"])
    assert taught and signature not in taught


def test_forget_removes_all_the_evidence_of_a_period(state, command):
    command("forget", "--since", "2025-03-03T01:00", "--until", "2025-03-03T02:00")
    evidence = evidence_in(state)
    for rows in (evidence.hits, evidence.sample):
        assert set((rows["end"] - START) // HOUR) == {0, 2, 3}


def test_an_unknown_action_is_refused(state):
    with pytest.raises(UserError, match="cannot levitate"):
        ask(Settings(state=state), "levitate")


def test_the_learners_go_when_all_that_taught_them_is_forgotten(state, command):
    def stored_learners():
        return list(state.glob("checkpoint/trainer.learners.*"))

    command("models", "--roll-back", 1)  # Saves without learning.
    assert stored_learners()
    assert command("forget", "--since", "2000-01-01")["version"] == 0
    assert not stored_learners()


def test_a_forgotten_alert_that_never_had_a_flow_does_not_count_as_matched(chunks, tmp_path, command):
    first, second, third = chunks[:3]
    state = tmp_path / "state"
    early = first._replace(alerts=pl.concat([second.alerts, third.alerts]))
    replayed(write_logs([early], tmp_path / "early"), state)
    before = status_of(state)
    assert before["alerts_matched"] < before["alerts_teaching"]
    command("forget", "--since", "2000-01-01")
    assert status_of(state)["alerts_matched"] == before["alerts_matched"]


def test_forgetting_a_period_without_labels_rebuilds_too(state, command):
    version = command("update")["version"]
    evidence = evidence_in(state)
    end = evidence.sample.join(evidence.hits, on="end", how="anti")["end"].min()
    report = ask(Settings(state=state), "forget", signature_ids=[], since=end, until=end)
    assert (report["forgotten"], report["version"]) == (0, version + 1)

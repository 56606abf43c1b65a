"""Sensors whose clocks disagree with each other, with Suricata's, or with the state's."""

import shutil

import polars as pl
import pytest

from tests.service.processes import incidents_in, status_of
from tests.service.worlds import evidence_in, replayed
from zeek_bridge.evaluation.traffic import DAY, HOUR, write_logs
from zeek_bridge.pipeline.records import Period
from zeek_bridge.pipeline.timeline import Timeline
from zeek_bridge.service.replay import replay
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings


def shifted(chunks, zeek_s=0.0, suricata_s=None, uids=""):
    later = pl.col("ts") + (zeek_s if suricata_s is None else suricata_s)
    return [
        chunk._replace(
            flows=chunk.flows.with_columns(pl.col("ts") + zeek_s, pl.col("uid") + uids),
            alerts=chunk.alerts.with_columns(later),
            activity=chunk.activity.with_columns(later),
        )
        for chunk in chunks
    ]


def replay_sensors(state, logs, **settings):
    zeek, eve = (
        [f"{getattr(own, kind)}?sensor={name}" for name, own in logs.items()] for kind in ("zeek", "eve")
    )
    replay(Settings(zeek=zeek, eve=eve, state=state, **settings))


def test_two_sensors_eight_hours_apart_each_get_the_incidents_of_their_own_traffic(state, chunks, tmp_path):
    ask(Settings(state=state), "roll_back", version=status_of(state)["model_version"])  # Holds the model.
    earlier = len(incidents_in(state))
    logs = {
        "north": write_logs(chunks[8:], tmp_path / "north"),
        "south": write_logs(shifted(chunks[8:], -8 * HOUR, uids="s"), tmp_path / "south"),
    }

    def events(*names):
        own = shutil.copytree(state, tmp_path / "-".join(("state", *names)))
        replay_sensors(own, {name: logs[name] for name in names}, daily_budget=0)
        found = incidents_in(own)[earlier:]
        return sorted(
            (event["zeek_bridge"]["incident"], event["src_ip"], event["timestamp"]) for event in found
        )

    north, south = events("north"), events("south")
    assert north and south
    assert events("north", "south") == sorted(north + south)


def test_a_sensor_that_is_behind_ages_no_evidence_and_its_labels_wait_their_delay(chunks, tmp_path):
    logs = {
        "north": write_logs(chunks, tmp_path / "north"),
        "south": write_logs(shifted(chunks, -8 * HOUR, uids="s"), tmp_path / "south"),
    }
    replay_sensors(tmp_path / "state", logs)
    sample, status = evidence_in(tmp_path / "state").sample, status_of(tmp_path / "state")
    north, south = (sensor["log_time"] for sensor in status["sensors"])
    assert north - south == pytest.approx(8 * HOUR)
    assert sample["age_s"].max() < 8 * HOUR
    assert not (status["outages"] or status["suricata_silent"])
    for name, now in (("north", north), ("south", south)):
        due = sample.filter(pl.col("age_s") >= 0, sensor=name)
        assert now - 2.1 * HOUR < due["end"].max() <= now - HOUR


def test_the_trainers_time_follows_the_leading_sensor_and_then_the_one_that_is_left():
    timeline = Timeline()
    assert timeline.advance([Period(name, 0, HOUR) for _ in range(5) for name in "abc"]) == 5 * HOUR
    assert timeline.advance([Period("c", 0, HOUR)] * 3) == 3 * HOUR
    assert timeline.advance([Period("a", 0, HOUR)] * 4) == HOUR


def test_an_old_archive_is_learned_from_and_disturbs_nothing(state, chunks, tmp_path):
    before, held, events = status_of(state), evidence_in(state), incidents_in(state)
    for number, part in enumerate((chunks[:8], chunks[8:])):
        replayed(write_logs(shifted(part, -20 * DAY, uids="-old"), tmp_path / str(number)), state)
    after, evidence = status_of(state), evidence_in(state)
    assert incidents_in(state) == events
    assert after["incidents"]["incidents"] > before["incidents"]["incidents"]
    assert (after["log_time"], after["outages"]) == (before["log_time"], 0)
    assert set(held.sample["uid"]) < set(evidence.sample["uid"])
    old = evidence.hits.filter(pl.col("uid").str.ends_with("-old"))
    assert len(old) and old["age_s"].min() >= 0
    assert after["model_version"] > before["model_version"]


def test_a_state_whose_clock_is_in_the_future_takes_todays_logs_for_the_present(chunks, tmp_path):
    replayed(write_logs(shifted(chunks[:2], 40 * 365 * DAY), tmp_path / "wrong"), tmp_path / "state")
    verdicts = replayed(write_logs(chunks[2:], tmp_path / "right"), tmp_path / "state")
    assert status_of(tmp_path / "state")["log_time"] == pytest.approx(verdicts["end"].max())
    assert incidents_in(tmp_path / "state")


@pytest.mark.parametrize("suricata_too", [True, False])
def test_an_hour_in_1970_costs_no_evidence_of_other_hours(chunks, tmp_path, suricata_too):
    back_s = 600 - chunks[8].flows["ts"].min()
    lost = shifted(chunks[8:10], back_s, None if suricata_too else 0.0)
    for name, middle in (("steady", chunks[8:10]), ("reset", lost)):
        replayed(write_logs([*chunks[:8], *middle, *chunks[10:]], tmp_path / name), tmp_path / name / "state")
    steady, reset = (
        set(evidence_in(tmp_path / name / "state").sample["uid"]) for name in ("steady", "reset")
    )
    of_other_hours = steady - {uid for chunk in lost for uid in chunk.flows["uid"]}
    assert len(of_other_hours & reset) > 0.97 * len(of_other_hours)
    assert status_of(tmp_path / "reset/state")["outage_s"] < 1.1 * HOUR


@pytest.mark.parametrize("offset_s", [0, -5, 5, -300, 300, -2 * HOUR, 2 * HOUR])
def test_a_steady_offset_between_the_two_clocks_is_measured_and_allowed_for(chunks, tmp_path, offset_s):
    replayed(write_logs(shifted(chunks, 0.0, offset_s), tmp_path), tmp_path / "state")
    status = status_of(tmp_path / "state")
    assert status["sensors"][0]["clock_offset_s"] == pytest.approx(offset_s, abs=1)
    # The alerts of a clock that is ahead wait until Zeek's has reached their time.
    assert status["alerts_matched"] >= (0.95 - max(offset_s, 0) / (8 * HOUR)) * status["alerts_teaching"]
    assert not (status["suricata_silent"] or any("match no flow" in text for text in status["problems"]))


def test_alerts_that_match_nothing_are_unhealthy(chunks, tmp_path):
    behind_nat = [
        chunk._replace(alerts=chunk.alerts.with_columns(src_ip=pl.lit("192.0.2.1"))) for chunk in chunks
    ]
    replayed(write_logs(behind_nat[:2], tmp_path), tmp_path / "state")
    assert any("match no flow" in text for text in status_of(tmp_path / "state")["problems"])

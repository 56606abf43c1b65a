from functools import partial

import polars as pl
import pytest

from tests.service.processes import status_of
from tests.service.worlds import outcome, replayed
from zeek_bridge.evaluation.traffic import DAY, HOUR, START, write_logs
from zeek_bridge.labels import matcher
from zeek_bridge.logs import sources
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings


@pytest.fixture(scope="module")
def whole(tmp_path_factory, chunks):
    """The logs, verdicts and outcome of one undisturbed replay."""
    folder = tmp_path_factory.mktemp("whole")
    logs = write_logs(chunks, folder)
    verdicts = replayed(logs, folder / "state")
    assert verdicts["version"].max() > 1 and (verdicts["verdict"] == ATTACK).any()
    return logs, verdicts, outcome(folder / "state")


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(sources, "Follower", partial(sources.Follower, block_bytes=30_000))
    monkeypatch.setattr(sources, "MAX_BLOCKS", 1)


def test_two_halves_equal_one_replay(whole, state, later_logs):
    _, verdicts, expected = whole
    assert replayed(later_logs, state).equals(verdicts.tail(later_logs.flows))
    assert outcome(state) == expected


def test_batch_cuts_change_nothing(whole, tmp_path, small_batches):
    logs, verdicts, expected = whole
    assert replayed(logs, tmp_path).equals(verdicts)
    assert outcome(tmp_path) == expected


def test_status_shows_how_far_behind_the_reading_is(whole, tmp_path, small_batches):
    logs, behind = whole[0], []
    settings = Settings(zeek=[str(logs.zeek)], state=tmp_path)
    with Session.open(settings) as session, session.feed(follow=True) as feed:
        for delivery in feed.drain():
            session.take(delivery)
            session.report()
            behind.append(status_of(tmp_path)["backlog_bytes"])
    assert behind == sorted(behind, reverse=True)
    assert behind[0] > 0.9 * logs.zeek.stat().st_size and behind[-1] == 0
    assert status_of(tmp_path)["flows_read"] == logs.flows


def test_flows_taken_during_a_checkpoint_are_read_again_after_a_crash(whole, tmp_path, small_batches):
    logs, _, expected = whole
    settings = Settings(zeek=[str(logs.zeek)], eve=[str(logs.eve)], state=tmp_path)
    with (
        pytest.raises(KeyboardInterrupt),
        Session.open(settings) as session,
        session.feed(follow=False) as feed,
    ):
        for number, delivery in enumerate(feed.drain()):
            session.take(delivery)
            if number == 20:
                saved = session.engine.counts["flows_read"]
                session.begin_save()
        session.finish_save()
        raise KeyboardInterrupt
    assert 0 < status_of(tmp_path)["flows_read"] == saved < logs.flows
    replayed(logs, tmp_path)
    assert outcome(tmp_path) == expected


def test_a_storm_of_alerts_displaces_no_other_signatures_labels(whole, chunks, tmp_path, monkeypatch):
    monkeypatch.setattr(matcher, "MAX_WAITING", 400)
    alerts = chunks[1].alerts
    storm = alerts[[-1] * 2000].with_columns(
        pl.col("ts").max(), signature_id=77, src_port=pl.int_range(2000, dtype=pl.UInt16)
    )
    stormy = [
        chunks[0],
        chunks[1]._replace(alerts=pl.concat([alerts, storm], how="vertical_relaxed")),
        *chunks[2:],
    ]
    replayed(write_logs(stormy, tmp_path), tmp_path / "state")
    assert status_of(tmp_path / "state")["alerts_teaching"] > 2000
    assert outcome(tmp_path / "state")["labelled"] == whole[2]["labelled"]


def test_reading_the_same_logs_again_adds_nothing(state, chunks, tmp_path):
    before = outcome(state)
    assert replayed(write_logs(chunks[: len(chunks) // 2], tmp_path / "again", gzip=True), state) is None
    assert outcome(state) == before


def test_cutting_eve_changes_no_earlier_verdict(whole, chunks, tmp_path):
    cut = START + 3.4 * HOUR
    before = pl.col("ts") < cut
    shortened = [
        c._replace(alerts=c.alerts.filter(before), activity=c.activity.filter(before)) for c in chunks
    ]
    verdicts, expected = replayed(write_logs(shortened, tmp_path), tmp_path / "state"), whole[1]
    earlier = pl.col("end") < cut
    assert (expected.filter(earlier)["verdict"] == ATTACK).any()
    assert verdicts.filter(earlier).equals(expected.filter(earlier))
    assert not verdicts.equals(expected)


def test_stray_times_in_the_far_future_do_not_stop_learning(whole, chunks, tmp_path, small_batches):
    far, disturbed = pl.col("ts") + 3000 * DAY, list(chunks)
    flows, alerts = chunks[1].flows, chunks[1].alerts
    stray_flow = flows.head(1).with_columns(far, uid=pl.lit("Cstray"), orig_h=pl.lit("10.9.9.9"))
    disturbed[1] = chunks[1]._replace(
        flows=pl.concat([flows, stray_flow]), alerts=pl.concat([alerts, alerts.head(8).with_columns(far)])
    )
    verdicts = replayed(write_logs(disturbed, tmp_path), tmp_path / "state")
    status = status_of(tmp_path / "state")
    assert status["log_time"] == whole[1]["end"].max()
    assert status["labels"] == whole[2]["labels"]
    assert verdicts.filter(pl.col("version") > 0)["uid"].equals(whole[1].filter(pl.col("version") > 0)["uid"])


@pytest.mark.parametrize("jump_s", [200 * DAY, -200 * DAY])
def test_learning_goes_on_after_the_clock_jumps(whole, state, chunks, tmp_path, jump_s):
    before, clock, shift = outcome(state), status_of(state)["log_time"], pl.col("ts") + jump_s
    later = [
        c._replace(**{name: getattr(c, name).with_columns(shift) for name in ("flows", "alerts", "activity")})
        for c in chunks[len(chunks) // 2 :]
    ]
    verdicts = replayed(write_logs(later, tmp_path), state)
    after = outcome(state)
    assert status_of(state)["log_time"] == max(verdicts["end"].max(), clock)  # An archive moves no clock.
    assert after["model_version"] > before["model_version"]
    assert set(after["labelled"]) > set(before["labelled"])
    assert after["labels"] > 0.98 * whole[2]["labels"]

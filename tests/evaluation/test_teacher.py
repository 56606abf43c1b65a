from dataclasses import replace

import polars as pl
import pytest

from zeek_bridge.evaluation import traffic
from zeek_bridge.evaluation.teacher import WINDOW_S, Drawing, Teacher, Threshold
from zeek_bridge.labels.policy import Policy


@pytest.fixture(scope="module")
def world():
    return traffic.busy(40_000, 20_000, alerted=0.15).whole()


def drawn(world, teacher, size=10**6):
    drawing = Drawing(teacher)
    parts = zip(world.flows.iter_slices(size), world.truth.iter_slices(size), strict=True)
    truth, alerts = map(pl.concat, zip(*(drawing.draw(*part) for part in parts), strict=True))
    return world.flows.hstack(truth.drop("uid")), alerts


def test_coverage_takes_whole_addresses_and_strays_take_normal_flows(world):
    rows, alerts = drawn(world, Teacher(0.3, stray_rate=0.02))
    by_host = rows.filter(label="attack").group_by("orig_h").agg(pl.col("alerted").mean())["alerted"]
    assert set(by_host) == {0, 1}
    assert by_host.mean() == pytest.approx(0.3, abs=0.07)
    assert rows.filter(label="normal")["alerted"].mean() == pytest.approx(0.02, abs=0.004)
    assert Policy.load(None).judge(alerts)["teaches"].sum() == rows["alerted"].sum()


@pytest.mark.parametrize(("threshold", "hosts"), [("source", ["orig_h"]), ("pair", ["orig_h", "resp_h"])])
def test_a_threshold_allows_one_alert_a_window_wherever_batches_are_cut(world, threshold, hosts):
    teacher = Teacher(0.5, Threshold(threshold), stray_rate=0)
    rows, _ = drawn(world, teacher, size=777)
    windows = rows.filter(label="attack").group_by(*hosts, pl.col("ts") // WINDOW_S).agg(pl.sum("alerted"))
    assert windows["alerted"].max() == 1
    assert windows["alerted"].mean() == pytest.approx(0.5, abs=0.07)
    assert rows.equals(drawn(world, teacher)[0])


def test_the_seed_changes_the_draw_and_the_delay_only_the_times(world):
    rows, alerts = drawn(world, teacher := Teacher())
    assert not rows.equals(drawn(world, replace(teacher, seed=1))[0])
    assert drawn(world, replace(teacher, delay_s=60))[1].equals(alerts.with_columns(pl.col("ts") + 60))

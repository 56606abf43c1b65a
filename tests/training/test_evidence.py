import numpy as np
import polars as pl
import pytest

from zeek_bridge.evaluation.traffic import DAY, busy
from zeek_bridge.evidence import tables as evidence
from zeek_bridge.evidence.tables import Evidence, Sampler, as_hits, flows_represented
from zeek_bridge.features.observer import Observer


@pytest.fixture(scope="module")
def flows():
    return Observer().observe_all(busy(200_000, 20_000, hours=1).whole().flows)[0]


def sample_of(flows):
    sampler, parts = Sampler(), []
    for start in range(0, len(flows), 10_000):
        part = flows[start : start + 10_000]
        parts.append(sampler.pick(part, np.zeros(len(part), np.uint8)))
        sampler.restart()
    return Evidence().add(parts, [])


def hits_on(flows, rows, alerts=None, signature_id=1):
    return as_hits(
        flows.take(np.array(rows)).with_columns(
            alert=pl.Series(alerts or rows, dtype=pl.UInt64),
            alert_ts="ts",
            signature_id=pl.lit(signature_id, pl.Int64),
            signature=pl.lit("rule"),
        )
    )


def test_a_thinned_sample_still_stands_for_all_the_traffic(flows, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_SAMPLE", 10_000)
    whole = sample_of(flows).mature(np.inf, 0, DAY)
    thinned = whole.thin()
    assert len(thinned.sample) <= 10_000 < len(whole.sample) < len(flows) / 2
    for kept in (whole, thinned):
        stands_for = kept.sample.select((flows_represented() / pl.col("chance")).sum()).item()
        assert stands_for == pytest.approx(len(flows), rel=0.15)


def test_thinning_spares_rare_behaviours(flows, monkeypatch):
    monkeypatch.setattr(evidence, "MAX_SAMPLE", 5_000)
    whole = sample_of(flows)
    assert whole.thin().sample["behaviour"].n_unique() >= 0.95 * whole.sample["behaviour"].n_unique()


def test_a_repeated_alert_counts_once_and_stays_as_old_as_it_was(flows):
    aged = Evidence().add([], [hits_on(flows, [5])]).mature(np.inf, 0, DAY).mature(np.inf, 600, DAY)
    again = aged.add([], [hits_on(flows, [5]), hits_on(flows, [5], alerts=[77])])
    assert again.hits["age_s"].to_list() == [600]
    assert len(again.add([], [hits_on(flows, [5], alerts=[78], signature_id=2)]).hits) == 2


def test_an_episode_keeps_a_few_hits_and_the_count_of_all(flows):
    rows = np.flatnonzero(flows.episode == flows.episode[flows.rank.argmax()]).tolist()
    hits = Evidence().add([], [hits_on(flows, rows[:6])]).add([], [hits_on(flows, rows[6:])]).hits
    assert (len(hits), hits["hit_flows"].sum()) == (evidence.MAX_HITS_PER_EPISODE, len(rows))


def test_a_better_match_replaces_the_earlier_one(flows):
    corrected = Evidence().add([], [hits_on(flows, [5], alerts=[1]), hits_on(flows, [9], alerts=[1])])
    assert corrected.hits["uid"].to_list() == [flows.flows["uid"][9]]


def test_rows_wait_for_the_horizon_then_age_by_traffic_and_expire(flows):
    kept = Evidence().add([], [hits_on(flows, [0, len(flows) - 1])]).mature(flows.end[100], 3600, DAY)
    assert kept.hits["age_s"].to_list() == [0, -1]
    assert kept.mature(flows.end[100], DAY + 1, DAY).hits["age_s"].to_list() == [-1]

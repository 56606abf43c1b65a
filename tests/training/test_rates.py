"""A leaf's confidence, and the weights that it rests on, worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

from tests.training.small_sites import BOT, HOUR, PROBE, WEB, channel, crowd, evidence_of
from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.model.parameters import DEFAULTS
from zeek_bridge.model.trees import Trees, stump
from zeek_bridge.training.examples import Examples
from zeek_bridge.training.rates import LEAF_COUNTS, SIGNATURE_COUNTS, confidence, count_leaves, significance
from zeek_bridge.training.validation import merit_of

ONE_EPISODE = 1 / np.sqrt(1 + 1 / 4)  # The weight of a local host's only episode.


def record(dtype, **values):
    records = np.zeros(1, dtype)
    for name, value in values.items():
        records[name] = value
    return records


def significance_of(hits, hit_episodes, episodes):
    """In a leaf with 1,000 of 10,000 flows, for a background rate of 10 hits in 10,000 flows."""
    leaf = record(LEAF_COUNTS, flows=1000, episodes=episodes)[0]
    own = record(SIGNATURE_COUNTS, hits=hits, seen=hits, episodes=hit_episodes)[0]
    return significance(leaf, own, 0.001, 10.0, 10_000.0, DEFAULTS)


def test_significance_counts_flows_or_episodes_whichever_tells_more():
    # With 20 hits, one rate for both would be 30 / 11,000.
    background = 7.240  # 10 * (ln(11 / 30) - 1 + 30 / 11)
    by_flows = 22.576  # 20 * (ln(22 / 3) - 1 + 3 / 22)
    by_episodes = (
        28.027  # 20 * ln(0.5 / 0.06591) + 20 * ln(0.5 / 0.93409), for chance hits 6.591% of episodes
    )
    penalties = 2 / 20 + np.log(10)
    assert significance_of(20, 5, 40) == approx(by_flows + background - penalties, abs=0.01)
    assert significance_of(20, 20, 40) == approx(by_episodes + background - penalties, abs=0.01)


def test_hits_at_under_one_and_a_half_times_the_background_are_never_significant():
    assert significance_of(1.4, 1.4, 1000) == -np.inf
    assert significance_of(1.6, 1.6, 1000) > -np.inf


@pytest.mark.parametrize(
    ("significance", "sensitivity", "normal", "attack"),
    [
        (30, 0.5, 1 / 9 * 0.95, 8 / 9),  # The share is twice the threshold of 0.2, and 2 ** 3 is 8.
        (30, 0.0, 27 / 35 * 0.95, 8 / 35),  # Two thirds of 0.6, and cubed that is 8 / 27.
        (0, 0.5, (1 - 8 / 9 * 0.95257) * 0.95, 4 / 9),  # sigmoid(3) is 0.95257.
        (-np.inf, 0.5, 0.95, 0),
    ],
)
def test_confidence_needs_both_significance_and_a_fair_share(significance, sensitivity, normal, attack):
    leaf = record(LEAF_COUNTS, hit=10, attacks=20, quiet=40, support=38, significance=significance)
    assert confidence(leaf, sensitivity, DEFAULTS)[0] == approx([normal, attack], abs=1e-4)


def only_leaf(evidence):
    return count_leaves(Trees.join([stump()]), TrainingSet.of(evidence), DEFAULTS)[0]


@pytest.mark.parametrize(("hits", "attacks"), [(30, 100), (5, 5 / 0.12), (80, 80 / 0.5)])
def test_hits_imply_attacks_by_the_signatures_coverage_within_its_limits(hits, attacks):
    leaf = only_leaf(evidence_of(crowd(BOT, range(hits), hit=1), crowd(BOT, range(hits, 100))))
    assert [leaf["hit"], leaf["quiet"], leaf["attacks"]] == approx(
        np.array([hits, 100 - hits, attacks]) * ONE_EPISODE
    )


def test_silence_before_the_signature_existed_does_not_count_against_it():
    leaf = only_leaf(evidence_of(crowd(BOT, range(50)), crowd(BOT, range(50, 60), start=HOUR, hit=1)))
    assert (leaf["quiet"], leaf["flows"], leaf["support"]) == (0, 10, 50)


def test_a_leaf_allows_for_two_rows_that_the_sample_may_have_missed():
    evidence = evidence_of(crowd(BOT, range(10), hit=1))
    leaf = only_leaf(replace(evidence, sample=evidence.sample.with_columns(chance=0.1)))
    assert leaf["flows"] == approx(10 * 10 + 2 * 10 * 0.9)


def test_a_busy_hosts_episodes_count_by_their_root_and_an_outside_hosts_as_one():
    inbound = channel(PROBE, "198.51.100.7", 99)
    sample = TrainingSet.of(evidence_of(channel(WEB, 1, 96), inbound, channel(BOT, 2, hit=1))).sample
    weights = [sample.weight[sample.codes[:, 2] == code].sum() for code in np.unique(sample.codes[:, 2])]
    assert weights == approx([99 / (1 + 99), 0, 96 / np.sqrt(1 + 96 / 4)])


def test_a_hit_that_is_not_relevant_leaves_its_episode_quiet():
    evidence = evidence_of(channel(WEB, 1, hit=1), channel(BOT, 2, start=HOUR, hit=2))
    training_set = TrainingSet.of(evidence, relevant=(evidence.hits["signature_id"] == 2).to_numpy())
    assert training_set.signatures.ids.tolist() == [2]
    assert sorted(training_set.sample.quiet) == [False, True]


def test_a_busy_signatures_weight_grows_by_its_root():
    hosts = {1: range(10), 2: range(10, 20), 3: range(20, 110)}
    training_set = TrainingSet.of(evidence_of(*(crowd(BOT, each, hit=id) for id, each in hosts.items())))
    examples = Examples.of(training_set, DEFAULTS)
    small, _, busy = training_set.signature_sums(examples.weight[examples.first_hit :])
    assert busy / small == approx(3, rel=0.01)


def test_stream_learners_get_even_classes_and_prefer_new_evidence_ten_to_one():
    codes, ages = np.arange(4, dtype=np.uint16)[:, None], np.array([0.0, 9.0, 0.0, 9.0])
    examples = Examples(codes, np.array([1.1, 1, 1.1, 1]), np.arange(4), ages, first_hit=2)
    drawn, hit = examples.balanced_draw(1.0, np.random.default_rng(0), DEFAULTS)
    assert np.bincount(drawn.ravel()).tolist() == [44, 4, 44, 4]
    assert (hit == (drawn.ravel() >= 2)).all()


def test_merit_is_recall_squared_over_the_share_flagged():
    labels = TrainingSet.of(evidence_of(crowd(BOT, range(10), hit=1), crowd(WEB, range(90))))
    half, nothing = np.arange(10) < 5, np.zeros(100)
    assert merit_of(half, nothing, labels) == approx(0.5**2 / 0.05)
    assert merit_of(np.ones(10), nothing + 1, labels) == approx(1)


@pytest.mark.parametrize(
    ("hits", "attacks", "score", "normal", "attack"),
    [(20, 40, 32.9, 0.01, 0.99), (2, 2 / 0.12, -2.9, 0.78, 0.01)],
)
def test_the_manuals_example(hits, attacks, score, normal, attack):
    assert significance_of(hits, hits, 40) == approx(score, abs=0.05)
    leaf = record(
        LEAF_COUNTS, hit=hits, attacks=attacks, quiet=40 - hits, support=40 - hits, significance=score
    )
    assert confidence(leaf, 0.5, DEFAULTS)[0] == approx([normal, attack], abs=0.01)

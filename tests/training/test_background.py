"""The background rate, on counts worked by hand."""

import numpy as np
import pytest
from pytest import approx

from zeek_bridge.evidence.background import Rows, background_rate, estimate_background
from zeek_bridge.model.parameters import DEFAULTS

ORDINARY = [(2, 1000)] * 10  # Hits and flows of ten behaviours.


@pytest.mark.parametrize(
    ("behaviours", "hits", "flows"),
    [
        ([], 1, 1000),
        (ORDINARY, 21, 11_000),
        ([*ORDINARY, (300, 1000)], 21, 11_000),
        ([*ORDINARY, (1, 10)], 21, 11_000),
        ([*ORDINARY, (10, 1000)], 21, 11_000),
        ([*ORDINARY, (200, 100_000)], 21 + 200 * 0.055, 11_000 + 5500),
        ([*[(100, 1000)] * 10, (0, 2000)], 1001, 11_000),
        ([(100, 1000)] * 7, 1, 1000),
    ],
    ids=[
        "the prior alone",
        "ordinary behaviours",
        "an attack is left out",
        "so is a behaviour of ten flows",
        "so is one at five times the rate",
        "a busy behaviour counts for a twentieth of all flows",
        "a behaviour that the rule never hits is left out",
        "seven behaviours may all be attacks",
    ],
)
def test_the_rate_is_that_of_the_behaviours_that_agree(behaviours, hits, flows):
    counts = np.array(behaviours, float).reshape(-1, 2).T.copy()
    assert background_rate(*counts, DEFAULTS) == approx((hits / flows, hits))


def estimated(behaviours, one_channel=(), onset=0.0, ends=None, flows_per_episode=1):
    """Each behaviour is a sampled row and a row of hits. Those in `one_channel` are a single channel's."""
    hits, flows = np.array([*behaviours, *one_channel], float).T
    numbers = np.arange(len(hits), dtype=np.int32)
    size = np.where(numbers < len(behaviours), 1, flows)
    sample = Rows(numbers, numbers, size, flows, flows / flows_per_episode)
    hit_rows = Rows(*(column[hits > 0] for column in (numbers, numbers, hits, hits, hits)))
    ends = np.ones(len(hits)) if ends is None else np.array(ends)
    starts = np.array([0, len(hit_rows.flows)])
    return estimate_background(sample, ends, hit_rows, starts, np.array([onset]), DEFAULTS)


def test_a_bots_channel_hardly_moves_the_rate_and_its_hits_exceed_it():
    background = estimated(ORDINARY, [(16, 4000)])
    rate = (21 + 16 * 200 / 4000) / (11_000 + 200)
    assert background.rates[0] == approx(rate)
    assert background.excess[[0, -1]] == approx([1 - rate * 1000 / 2, 1 - rate * 4000 / 16])


def test_very_many_hits_on_a_channel_need_a_margin():
    rate = (21 + 65 * 200 / 10_000) / (11_000 + 200)
    assert estimated(ORDINARY, [(65, 10_000)]).excess[-1] == approx(1 - 2.5 * rate * 10_000 / 65)


def test_flows_from_before_the_signature_existed_do_not_count():
    background = estimated([*ORDINARY, *[(0, 1000)] * 5], onset=5.0, ends=[9.0] * 10 + [1.0] * 5)
    assert background.rates[0] == approx(21 / 11_000)


def test_a_signature_is_noisy_if_it_hits_a_twentieth_of_flows_or_half_the_episodes():
    assert not estimated([(40, 1000)] * 10).noisy[0]
    assert estimated([(70, 1000)] * 10).noisy[0]
    assert estimated([(20, 2000)] * 10, flows_per_episode=60).noisy[0]


def test_a_new_signature_is_noisy_if_it_has_hit_most_behaviours():
    first_hits, ends = [(2, 10)] * 10, [9.0] * 10 + [1.0]
    assert estimated([*first_hits, (0, 10_000)], onset=5.0, ends=ends).noisy[0]
    assert not estimated([*first_hits, (0, 10)], onset=5.0, ends=ends).noisy[0]

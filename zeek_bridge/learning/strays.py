"""Estimates how often each signature fires by chance on ordinary traffic."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Until shown otherwise, a signature strays on one flow in a thousand.
PRIOR_HITS, PRIOR_FLOWS = 1.0, 1000.0
MIN_FLOWS = 20  # A behaviour with fewer says too little.
MAX_FLOWS = 2000  # One with more counts as if it had this many.
MIN_BEHAVIOURS = 8  # With fewer, most of them may well be attacks.
NOISY_RATE, NOISY_EPISODES = 0.05, 0.5  # Shares of ordinary flows, or episodes, that no useful rule hits.
NEW_SHARE = 0.25  # A signature is new while it has seen less of the evidence than this.

Floats = NDArray[np.float64]
Numbers = NDArray[np.int32]


class Rows(NamedTuple):
    behaviour: Numbers
    flows: Floats  # How many each row stands for,
    episodes: Floats  # and how many episodes.


class Strays(NamedTuple):
    rates: Floats  # For each signature: its stray hits per flow,
    counts: Floats  # how many hits that rests on,
    noisy: NDArray[np.bool_]  # and whether it fires so widely that it teaches nothing.
    credit: Floats  # For each hit: the probability that it is no stray.


def estimate_strays(
    sample: Rows, ends: Floats, hits: Rows, starts: NDArray[np.int64], onsets: Floats
) -> Strays:
    """Hits are ordered by signature, and `starts` says where those of each begin.

    Only sampled flows that end after a signature's onset count, for before that it may not have existed.
    """
    count, cells = len(onsets), max(sample.behaviour.max(), hits.behaviour.max()) + 1
    strays = Strays(np.empty(count), np.empty(count), np.empty(count, np.bool_), np.empty(len(hits.flows)))
    flows, episodes, all_flows = np.zeros(cells), np.zeros(cells), sample.flows.sum()
    latest_first, counted = np.argsort(-ends), 0
    reached = np.searchsorted(-ends[latest_first], -onsets, side="right")
    for signature in np.argsort(-onsets):
        rows, counted = latest_first[counted : reached[signature]], reached[signature]
        np.add.at(flows, sample.behaviour[rows], sample.flows[rows])
        np.add.at(episodes, sample.behaviour[rows], sample.episodes[rows])
        own = slice(starts[signature], starts[signature + 1])
        behaviours = hits.behaviour[own]
        hit_flows, hit_episodes = (
            np.bincount(behaviours, each[own], cells) for each in (hits.flows, hits.episodes)
        )
        rate, strays.counts[signature] = _background(hit_flows, flows)
        strays.rates[signature] = rate
        strays.credit[own] = (1 - rate * flows[behaviours] / hit_flows[behaviours]).clip(0)
        strays.noisy[signature] = (
            rate > NOISY_RATE
            or _is_common(NOISY_EPISODES, hit_episodes, episodes)  # Only a few hits of each are kept.
            or (flows.sum() < NEW_SHARE * all_flows and _is_everywhere(hit_flows, flows))
        )
    return strays


def _is_everywhere(hits: Floats, flows: Floats) -> bool:
    """For a rule too new to have a rate: whether it has hit most behaviours, and many of their flows."""
    active = flows > 0
    return bool(active.sum() >= MIN_BEHAVIOURS and (hits[active] > NOISY_RATE * flows[active]).mean() > 0.5)


@njit(cache=True, nogil=True, error_model="numpy")
def _background(hits: Floats, flows: Floats) -> tuple[float, float]:
    """The rate that the behaviours share, leaving out those hit far more often than it explains."""
    rate = PRIOR_HITS / PRIOR_FLOWS
    while _is_common(2 * rate, hits, flows):
        rate *= 2
    for _ in range(5):
        stray_hits, stray_flows = PRIOR_HITS, PRIOR_FLOWS
        for behaviour in range(len(flows)):
            expected = rate * flows[behaviour]
            if flows[behaviour] >= MIN_FLOWS and hits[behaviour] <= 1 + 1.5 * expected + 2.5 * np.sqrt(
                expected
            ):
                weight = min(1.0, MAX_FLOWS / flows[behaviour])
                stray_hits += weight * hits[behaviour]
                stray_flows += weight * flows[behaviour]
        rate = stray_hits / stray_flows
    return rate, stray_hits


@njit(inline="always")
def _is_common(rate: float, hits: Floats, flows: Floats) -> bool:
    """Whether three behaviours in four are hit at least this often."""
    behaviours, reaching = 0, 0
    for behaviour in range(len(flows)):
        behaviours += flows[behaviour] >= MIN_FLOWS
        reaching += flows[behaviour] >= MIN_FLOWS and hits[behaviour] >= rate * flows[behaviour]
    return behaviours >= MIN_BEHAVIOURS and reaching >= 0.75 * behaviours

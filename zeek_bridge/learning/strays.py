"""Estimates how often each signature fires by chance on ordinary traffic."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Until shown otherwise, a signature strays on one flow in a thousand.
PRIOR_HITS, PRIOR_FLOWS = 1.0, 1000.0
MIN_FLOWS = 20  # A behaviour with fewer says too little.
MAX_FLOWS = 2000  # One with more counts as if it had this many.
MIN_BEHAVIOURS = 8  # With fewer, most of them may well be attacks.

Floats = NDArray[np.float64]
Numbers = NDArray[np.int32]


def stray_rates(
    onsets: Floats,
    sample_end: Floats,
    sample_behaviour: Numbers,
    sample_flows: Floats,
    hit_starts: NDArray[np.int64],
    hit_behaviour: Numbers,
    hit_weight: Floats,
) -> tuple[Floats, Floats, Floats]:
    """Each signature's stray rate and the hits it rests on, and each hit's probability of being no stray.

    Hits are ordered by signature, and `hit_starts` says where those of each begin. Only traffic since a
    signature's onset counts, for before that the rule may not have existed.
    """
    rates, strays, credit = np.empty(len(onsets)), np.empty(len(onsets)), np.empty(len(hit_weight))
    flows = np.zeros(max(sample_behaviour.max(), hit_behaviour.max()) + 1)
    latest_first, counted = np.argsort(-sample_end), 0
    reached = np.searchsorted(-sample_end[latest_first], -onsets, side="right")
    for signature in np.argsort(-onsets):
        rows, counted = latest_first[counted : reached[signature]], reached[signature]
        np.add.at(flows, sample_behaviour[rows], sample_flows[rows])
        own = slice(hit_starts[signature], hit_starts[signature + 1])
        behaviours = hit_behaviour[own]
        hits = np.bincount(behaviours, hit_weight[own], len(flows))
        rates[signature], strays[signature] = _background(hits, flows)
        credit[own] = 1 - rates[signature] * flows[behaviours] / hits[behaviours]
    return rates, strays, credit.clip(0)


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

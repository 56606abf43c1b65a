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


@njit(cache=True, nogil=True, error_model="numpy")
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
    for signature in np.argsort(-onsets):
        while counted < len(latest_first) and sample_end[latest_first[counted]] >= onsets[signature]:
            flows[sample_behaviour[latest_first[counted]]] += sample_flows[latest_first[counted]]
            counted += 1
        own = range(hit_starts[signature], hit_starts[signature + 1])
        hits = np.zeros(len(flows))
        for hit in own:
            hits[hit_behaviour[hit]] += hit_weight[hit]
        rates[signature], strays[signature] = _background(hits[flows >= MIN_FLOWS], flows[flows >= MIN_FLOWS])
        for hit in own:
            behaviour = hit_behaviour[hit]
            credit[hit] = max(0.0, 1 - rates[signature] * flows[behaviour] / hits[behaviour])
    return rates, strays, credit


@njit(cache=True, error_model="numpy")
def _background(hits: Floats, flows: Floats) -> tuple[float, float]:
    """The rate that the behaviours share, leaving out those hit far more often than it explains."""
    rate = PRIOR_HITS / PRIOR_FLOWS
    if len(flows) >= MIN_BEHAVIOURS:
        rate = max(rate, np.sort(hits / flows)[len(flows) // 4])
    for _ in range(5):
        stray_hits, stray_flows = PRIOR_HITS, PRIOR_FLOWS
        for behaviour in range(len(flows)):
            expected = rate * flows[behaviour]
            if hits[behaviour] <= 1 + 1.5 * expected + 2.5 * np.sqrt(expected):
                weight = min(1.0, MAX_FLOWS / flows[behaviour])
                stray_hits += weight * hits[behaviour]
                stray_flows += weight * flows[behaviour]
        rate = stray_hits / stray_flows
    return rate, stray_hits

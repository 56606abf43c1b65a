"""Estimates how often each signature fires by chance on ordinary traffic."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.features.keys import Numbers

# Until shown otherwise, a signature strays on one flow in a thousand.
PRIOR_HITS, PRIOR_FLOWS = 1.0, 1000.0
MIN_FLOWS = 20  # A behaviour with fewer says too little.
MAX_FLOWS, MAX_SHARE = 2000, 0.05  # One counts for at most this many, or this share of all if that is more.
HIGHEST_RATE = 0.012  # A behaviour hit more often is taken for an attack, unless most behaviours are.
MIN_BEHAVIOURS = 8  # With fewer, most of them may well be attacks.
NOISY_RATE, NOISY_EPISODES = 0.05, 0.5  # Shares of ordinary flows, or episodes, that no useful rule hits.
# Luck evens out as a channel's hits mount up, but an error in the rate does not. So they need a margin.
MANY_HITS, MARGINS = (20, 65), (1.0, 2.5)
NEW_SHARE = 0.25  # A signature is new while it has seen less of the evidence than this.

Floats = NDArray[np.float64]


class Rows(NamedTuple):
    behaviour: Numbers
    channel: Numbers  # Originator, responder and port.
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
    channel_flows = np.zeros(max(sample.channel.max(), hits.channel.max()) + 1)
    latest_first, counted = np.argsort(-ends), 0
    reached = np.searchsorted(-ends[latest_first], -onsets, side="right")
    for signature in np.argsort(-onsets):
        rows, counted = latest_first[counted : reached[signature]], reached[signature]
        np.add.at(flows, sample.behaviour[rows], sample.flows[rows])
        np.add.at(episodes, sample.behaviour[rows], sample.episodes[rows])
        np.add.at(channel_flows, sample.channel[rows], sample.flows[rows])
        own = slice(starts[signature], starts[signature + 1])
        behaviours, channels = hits.behaviour[own], hits.channel[own]
        hit_flows, hit_episodes = (
            np.bincount(behaviours, each[own], cells).astype(float) for each in (hits.flows, hits.episodes)
        )
        rate, strays.counts[signature] = _background(hit_flows, flows)
        strays.rates[signature] = rate
        # A busy channel spreads over many behaviours, some of which will draw extra strays by luck.
        channel_hits = np.bincount(channels, hits.flows[own])[channels]
        flows_per_hit = np.maximum(
            flows[behaviours] / hit_flows[behaviours],
            channel_flows[channels] / channel_hits * np.interp(channel_hits, MANY_HITS, MARGINS),
        )
        strays.credit[own] = (1 - rate * flows_per_hit).clip(0)
        strays.noisy[signature] = (
            rate > NOISY_RATE
            or _is_common(NOISY_EPISODES, hit_episodes, episodes)  # Thresholded, but no less noisy.
            or (flows.sum() < NEW_SHARE * all_flows and _is_everywhere(hit_flows, flows))
        )
    return strays


def _is_everywhere(hits: Floats, flows: Floats) -> bool:
    """For a rule too new to have a rate: whether it has hit most behaviours, and many of their flows."""
    active = flows > 0
    return bool(active.sum() >= MIN_BEHAVIOURS and (hits[active] > NOISY_RATE * flows[active]).mean() > 0.5)


@njit(cache=True, nogil=True, error_model="numpy")
def _background(hits: Floats, flows: Floats) -> tuple[float, float]:
    """The rate that the behaviours share, leaving out those hit far more, or far less, than it explains.

    It closes in from above. From below it would settle on the quietest behaviours and call the rest attacks.
    """
    rate = PRIOR_HITS / PRIOR_FLOWS
    while _is_common(2 * rate, hits, flows):
        rate *= 2
    most_flows = max(MAX_FLOWS, MAX_SHARE * flows.sum())
    for round in range(6):
        stray_hits, stray_flows = PRIOR_HITS, PRIOR_FLOWS
        for behaviour in range(len(flows)):
            expected = rate * flows[behaviour]
            slack = 1 + 2.5 * np.sqrt(expected)
            least, most = expected / 3 - slack, 1.75 * expected + slack
            if round == 0:
                least, most = 0, max(most, HIGHEST_RATE * flows[behaviour])
            if flows[behaviour] >= MIN_FLOWS and least <= hits[behaviour] <= most:
                weight = min(1.0, most_flows / flows[behaviour])
                stray_hits += weight * hits[behaviour]
                stray_flows += weight * flows[behaviour]
        rate = stray_hits / stray_flows
    return rate, stray_hits


@njit(cache=True, nogil=True)
def _is_common(rate: float, hits: Floats, flows: Floats) -> bool:
    """Whether three behaviours in four are hit at least this often."""
    behaviours, reaching = 0, 0
    for behaviour in range(len(flows)):
        behaviours += flows[behaviour] >= MIN_FLOWS
        reaching += flows[behaviour] >= MIN_FLOWS and hits[behaviour] >= rate * flows[behaviour]
    return behaviours >= MIN_BEHAVIOURS and reaching >= 0.75 * behaviours

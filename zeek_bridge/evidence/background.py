"""Estimates how often each signature fires by chance on ordinary traffic."""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.features.keys import Numbers
from zeek_bridge.model.parameters import Parameters

# Luck evens out as a channel's hits mount up, but an error in the rate does not. So they need a margin.
MANY_HITS, MARGINS = (20, 65), (1.0, 2.5)

Floats = NDArray[np.float64]


class Rows(NamedTuple):
    behaviour: Numbers
    channel: Numbers  # Originator, responder and port.
    flows: Floats  # How many each row stands for,
    episodes: Floats  # and how many episodes.


class Background(NamedTuple):
    rates: Floats  # For each signature: its stray hits per flow,
    counts: Floats  # how many hits that rests on,
    noisy: NDArray[np.bool_]  # and whether it fires so widely that it teaches nothing.
    credit: Floats  # For each hit: the probability that it is no stray.


def estimate_background(
    sample: Rows, ends: Floats, hits: Rows, starts: NDArray[np.int64], onsets: Floats, p: Parameters
) -> Background:
    """Hits are ordered by signature, and `starts` says where those of each begin.

    Only sampled flows that end after a signature's onset count, for before that it may not have existed.
    """
    count, cells = len(onsets), max(sample.behaviour.max(), hits.behaviour.max()) + 1
    strays = Background(
        np.empty(count), np.empty(count), np.empty(count, np.bool_), np.empty(len(hits.flows))
    )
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
        rate, strays.counts[signature] = _background(hit_flows, flows, p)
        strays.rates[signature] = rate
        # A busy channel spreads over many behaviours, some of which will draw extra strays by luck.
        channel_hits = np.bincount(channels, hits.flows[own])[channels]
        flows_per_hit = np.maximum(
            flows[behaviours] / hit_flows[behaviours],
            channel_flows[channels] / channel_hits * np.interp(channel_hits, MANY_HITS, MARGINS),
        )
        strays.credit[own] = (1 - rate * flows_per_hit).clip(0)
        strays.noisy[signature] = (
            rate > p.noisy_rate
            or _is_common(p.noisy_episode_share, hit_episodes, episodes, p)  # Thresholded, but no less noisy.
            or (flows.sum() < p.new_signature_share * all_flows and _is_everywhere(hit_flows, flows, p))
        )
    return strays


def _is_everywhere(hits: Floats, flows: Floats, p: Parameters) -> bool:
    """For a rule too new to have a rate: whether it has hit most behaviours, and many of their flows."""
    active = flows > 0
    return bool(
        active.sum() >= p.min_behaviours and (hits[active] > p.noisy_rate * flows[active]).mean() > 0.5
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _background(hits: Floats, flows: Floats, p: Parameters) -> tuple[float, float]:
    """The rate that the behaviours share, leaving out those hit far more, or far less, than it explains.

    It closes in from above. From below it would settle on the quietest behaviours and call the rest attacks.
    """
    rate = p.prior_rate
    while _is_common(2 * rate, hits, flows, p):
        rate *= 2
    most_flows = max(p.max_behaviour_flows, p.max_behaviour_share * flows.sum())
    for round in range(6):
        stray_hits, stray_flows = 1.0, 1 / p.prior_rate
        for behaviour in range(len(flows)):
            expected = rate * flows[behaviour]
            slack = 1 + 2.5 * np.sqrt(expected)
            least, most = expected / 3 - slack, 1.75 * expected + slack
            if round == 0:
                least, most = 0, max(most, p.max_background_rate * flows[behaviour])
            if flows[behaviour] >= p.min_behaviour_flows and least <= hits[behaviour] <= most:
                weight = min(1.0, most_flows / flows[behaviour])
                stray_hits += weight * hits[behaviour]
                stray_flows += weight * flows[behaviour]
        rate = stray_hits / stray_flows
    return rate, stray_hits


@njit(cache=True, nogil=True)
def _is_common(rate: float, hits: Floats, flows: Floats, p: Parameters) -> bool:
    """Whether three behaviours in four are hit at least this often."""
    behaviours, reaching = 0, 0
    for behaviour in range(len(flows)):
        behaviours += flows[behaviour] >= p.min_behaviour_flows
        reaching += flows[behaviour] >= p.min_behaviour_flows and hits[behaviour] >= rate * flows[behaviour]
    return behaviours >= p.min_behaviours and reaching >= 0.75 * behaviours

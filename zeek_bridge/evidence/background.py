"""Estimates each signature's background rate: how often it fires, per flow, on ordinary traffic."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.keys import Numbers
from zeek_bridge.kernels import njit
from zeek_bridge.model.parameters import Parameters

COMMON = 0.75  # Of the behaviours: the share that is taken to be ordinary.
ROUNDS = 6

Floats = NDArray[np.float64]


class Rows(NamedTuple):
    behaviour: Numbers
    channel: Numbers  # Originator, responder and port.
    size: Floats  # How many flows of its own episode each row stands for,
    flows: Floats  # how many in all,
    episodes: Floats  # and how many episodes.


class Background(NamedTuple):
    rates: Floats  # For each signature: its background hits per flow,
    counts: Floats  # how many hits that rate rests on,
    noisy: NDArray[np.bool_]  # and whether it fires so widely that it teaches nothing.
    excess: Floats  # For each hit: the probability that it is not a background hit.


def estimate_background(
    sample: Rows, ends: Floats, hits: Rows, starts: NDArray[np.int64], onsets: Floats, p: Parameters
) -> Background:
    """Hits are ordered by signature, and `starts` says where those of each begin.

    Only sampled flows that end after a signature's onset count, for before that it may not have existed.
    """
    count, cells = len(onsets), max(sample.behaviour.max(), hits.behaviour.max()) + 1
    rates, counts, noisy = np.empty(count), np.empty(count), np.empty(count, np.bool_)
    excess = np.empty(len(hits.flows))
    flows, episodes, all_flows = np.zeros(cells), np.zeros(cells), sample.flows.sum()
    channel_flows = np.zeros(max(sample.channel.max(), hits.channel.max()) + 1)
    # No one channel may set the rate, lest a bot's hits pass for the background.
    spread = p.max_channel_flows / np.bincount(sample.channel, sample.size, len(channel_flows)).clip(
        p.max_channel_flows
    )
    spread_flows = np.zeros(cells)
    latest_first, counted = np.argsort(-ends), 0
    reached = np.searchsorted(-ends[latest_first], -onsets, side="right")
    for signature in np.argsort(-onsets):
        rows, counted = latest_first[counted : reached[signature]], reached[signature]
        np.add.at(flows, sample.behaviour[rows], sample.flows[rows])
        np.add.at(spread_flows, sample.behaviour[rows], sample.flows[rows] * spread[sample.channel[rows]])
        np.add.at(episodes, sample.behaviour[rows], sample.episodes[rows])
        np.add.at(channel_flows, sample.channel[rows], sample.flows[rows])
        own = slice(starts[signature], starts[signature + 1])
        behaviours, channels = hits.behaviour[own], hits.channel[own]
        hit_flows, hit_episodes = (
            np.bincount(behaviours, each[own], cells).astype(float) for each in (hits.flows, hits.episodes)
        )
        spread_hits = np.bincount(behaviours, hits.flows[own] * spread[channels], cells).astype(float)
        rate, counts[signature] = background_rate(spread_hits, spread_flows, p)
        rates[signature] = rate
        channel_hits = np.bincount(channels, hits.flows[own])[channels].astype(float)
        # A busy channel spreads over many behaviours, and some draw extra hits by luck. Both must agree.
        excess[own] = np.minimum(
            excess_share(hit_flows[behaviours], rate * flows[behaviours]),
            excess_share(channel_hits, rate * channel_flows[channels] * _margin(channel_hits, p)),
        )
        is_new = flows.sum() < p.new_signature_share * all_flows
        noisy[signature] = (
            rate > p.noisy_rate
            or _is_common(p.noisy_episode_share, hit_episodes, episodes, p)  # A thresholded rule.
            or (is_new and _is_everywhere(hit_flows, flows, p))
        )
    return Background(rates, counts, noisy, excess)


def excess_share(hits: Floats, expected: Floats) -> Floats:
    """The share of the hits that the background does not explain: `max(0, 1 - expected / hits)`."""
    return (1 - expected / hits).clip(0)


@njit(cache=True, nogil=True, error_model="numpy")
def background_rate(hits: Floats, flows: Floats, p: Parameters) -> tuple[float, float]:
    """From a signature's hits and the flows of each behaviour: its rate, and the hits that the rate rests on.

        rate = (1 + sum(w * hits)) / (1 / prior_rate + sum(w * flows))

    The sums run over the behaviours that agree with the rate so far, and `w` caps what a busy one counts for.
    With `e = rate * flows`, a behaviour agrees if its hits lie between `e / 3` and `1.75 * e`, give or take
    `1 + 2.5 * sqrt(e)` for chance. The first round sets no lower limit, so the estimate closes in from above.
    From below it would settle on the quietest behaviours and call the rest attacks.
    """
    rate = p.prior_rate
    while _is_common(2 * rate, hits, flows, p):
        rate *= 2
    most_flows = max(p.max_behaviour_flows, p.max_behaviour_share * flows.sum())
    for turn in range(ROUNDS):
        total_hits, total_flows = 1.0, 1 / p.prior_rate
        for behaviour in range(len(flows)):
            expected = rate * flows[behaviour]
            slack = 1 + 2.5 * np.sqrt(expected)
            least, most = expected / 3 - slack, 1.75 * expected + slack
            if turn == 0:
                least, most = 0, max(most, p.max_background_rate * flows[behaviour])
            if flows[behaviour] >= p.min_behaviour_flows and least <= hits[behaviour] <= most:
                weight = min(1.0, most_flows / flows[behaviour])
                total_hits += weight * hits[behaviour]
                total_flows += weight * flows[behaviour]
        rate = total_hits / total_flows
    return rate, total_hits


def _margin(hits: Floats, p: Parameters) -> Floats:
    """With many hits on a channel, a small error in the rate would look significant."""
    return np.interp(hits, (20, 65), (1, p.busy_channel_margin))


def _is_everywhere(hits: Floats, flows: Floats, p: Parameters) -> bool:
    """For a rule too new to have a rate: whether it has hit most behaviours, and many of their flows."""
    active = flows > 0
    often = hits[active] > p.noisy_rate * flows[active]
    return bool(active.sum() >= p.min_behaviours and often.mean() > 0.5)


@njit(cache=True, nogil=True)
def _is_common(rate: float, hits: Floats, flows: Floats, p: Parameters) -> bool:
    """Whether the ordinary behaviours are hit at least this often."""
    behaviours, reaching = 0, 0
    for behaviour in range(len(flows)):
        if flows[behaviour] >= p.min_behaviour_flows:
            behaviours += 1
            reaching += hits[behaviour] >= rate * flows[behaviour]
    return behaviours >= p.min_behaviours and reaching >= COMMON * behaviours

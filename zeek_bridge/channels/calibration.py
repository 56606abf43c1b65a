"""The kernels that learn from each judgement what is ordinary on a site, and set its thresholds by that."""

import numpy as np

from zeek_bridge.channels.memory import (
    BINS_PER_UNIT,
    DAY_S,
    HOUR_S,
    SCORE_BINS,
    Memory,
    find,
    inlined,
    kernel,
    member,
)
from zeek_bridge.channels.parameters import Parameters
from zeek_bridge.channels.traits import KINDS
from zeek_bridge.instructions import count_bits
from zeek_bridge.model.verdicts import ATTACK

FADE_PER_HOUR = 0.5 ** (1 / (14 * 24))
MAX_POPULAR_HOSTS = 24  # A set of 64 bits cannot count much further.

_KINDS = len(KINDS)


@kernel
def learn_site(
    memory: Memory, parameters: Parameters, key: np.uint64, signs: int, score: float, lead_score: float
) -> None:
    """A hostile channel makes nothing ordinary: it vouches for neither its destination nor its traits."""
    site, channel = memory.site[0], find(memory.channels, key)
    destination = find(memory.destinations, channel.destination)
    if channel.verdict == ATTACK or destination.is_hostile or (channel.signature and not channel.is_alerted):
        destination.vouchers &= ~member(channel.host)
        for trait in channel.traits:
            entry = find(memory.traits, trait)
            if entry.key:
                entry.destinations &= ~member(channel.destination)
    else:
        destination.vouchers |= member(channel.host)
        vouchers = count_bits(destination.vouchers)
        needed = min(parameters.popular_hosts + int(parameters.popular_share * site.hosts), MAX_POPULAR_HOSTS)
        destination.is_popular = vouchers >= needed and not (destination.is_hostile or destination.is_wanted)
        destination.worth = max(destination.worth, vouchers**2)
    if destination.is_hostile:
        return
    if not channel.judged_at:
        site.channels += 1
        for kind in range(_KINDS):
            site.kind_counts[kind] += channel.traits[kind] != 0
        for reached in range(_bin(lead_score) + 1):
            site.lead_counts[reached] += 1
        site.sample[site.sampled % len(site.sample)], site.sampled = signs, site.sampled + 1
        for place in range(len(site.sign_counts)):
            site.sign_counts[place] += signs >> place & 1
    # Neither many victims of one server, nor many servers of one victim, may raise the threshold.
    host = find(memory.hosts, channel.host)
    if host.key:
        if abs(site.now - host.scored_at) > DAY_S / 2:
            host.score, host.scored_at = 0, site.now
        for reached in range(_bin(max(destination.score, host.score)) + 1, _bin(score) + 1):
            site.score_counts[reached] += 1
        destination.score, host.score = max(destination.score, score), max(host.score, score)


@inlined
def _bin(score: float) -> int:
    return min(max(int(score * BINS_PER_UNIT), 0), SCORE_BINS - 1)


@kernel
def set_thresholds(memory: Memory, parameters: Parameters, now: float) -> None:
    """From how many destinations a day reach each score. True attacks are too few to move that."""
    site = memory.site[0]
    site.hour, site.days = now // HOUR_S, site.days * FADE_PER_HOUR + HOUR_S / DAY_S
    site.channels *= FADE_PER_HOUR
    for place in range(len(site.sign_counts)):
        site.sign_counts[place] *= FADE_PER_HOUR
    tail = leads = 0.0
    for reached in range(SCORE_BINS):
        site.score_counts[reached] *= FADE_PER_HOUR
        site.lead_counts[reached] *= FADE_PER_HOUR
        days, above = max(site.days, 1.0), (reached + 1) / BINS_PER_UNIT
        tail = above if site.score_counts[reached] > parameters.tail_per_day * days else tail
        leads = above if site.lead_counts[reached] > parameters.leads_per_day * days else leads
    least = parameters.least_threshold + parameters.first_day_margin * max(1 - site.days, 0)
    site.threshold = min(max(tail + parameters.tail_margin, least), parameters.most_threshold)
    site.lead_threshold = min(max(leads, parameters.least_lead), site.threshold)

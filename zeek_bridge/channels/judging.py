"""The kernel that judges a channel: by its signs, its likeness to lessons, and its host's other channels."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.channels.calibration import learn_site, set_thresholds
from zeek_bridge.channels.labelling import take_label, weigh_alert
from zeek_bridge.channels.memory import (
    CHANNEL,
    DAY_S,
    HOUR_S,
    SHOWN_OF_SPRAY,
    Memory,
    count_trait,
    find,
    inlined,
    is_named,
    kernel,
    others,
    send_for,
)
from zeek_bridge.channels.parameters import Parameters
from zeek_bridge.channels.signs import BIT, HABITS, SIGNS, WEIGHTS
from zeek_bridge.channels.traits import AGENT, EXCHANGE, INTERVAL, KINDS, PORT, SPECIFICITY, SUFFIX
from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.instructions import lowest_bit
from zeek_bridge.model.lessons import Lessons
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED

PRIOR_CHANNELS = 500.0  # Until a site has had about this many, no sign is known to be common.
SPRAY_ADDRESSES = 40
REGULAR_GAPS, PERSISTENT_GAPS, REGULAR_VARIANCE = 7, 30, 0.3
PERSISTENT_S = 8 * HOUR_S
FLAGGED_FLOWS = 3
MAX_LESSONS_PER_TRAIT = 16

_KINDS = len(KINDS)


NOTE = np.dtype(
    [
        ("channel", CHANNEL),
        *(
            (name, np.float64)
            for name in ("at", "score", "lead_score", "threshold", "prior", "likeness", "since", "alerted_at")
        ),
        ("lesson", np.int64),  # The most alike, or -1.
        ("rarity", np.float32, _KINDS),  # Of each of its traits on this site, from 0 to 1.
        ("other_hosts", np.int64),
        ("has_vote", np.bool_),
        ("is_lesson", np.bool_),
        ("is_credible", np.bool_),
        ("is_shown", np.bool_),  # As a finding.
    ],
    align=True,
)


class Judge(NamedTuple):
    """A model version's lessons as arrays, and the settings in force."""

    parameters: Parameters
    weights: NDArray[np.float64]  # Of the signs.
    learned: NDArray[np.float64]  # The stream learner's weight for each sign, and then its intercept.
    specificity: NDArray[np.float64]  # Of each kind of trait.
    lessons: Keys  # By lesson and kind of trait.
    sorted_traits: Keys  # All their traits, sorted,
    owners: NDArray[np.int64]  # and the lesson of each.
    chance: float  # The likeness that the best of so many lessons has by luck.
    shift: float  # Of the threshold, by the site's sensitivity.


@lru_cache(maxsize=4)
def as_judge(lessons: Lessons, parameters: Parameters, sensitivity: float) -> Judge:
    """The latest lessons come first in the index, since only a few for each trait are compared."""
    keys = [[lesson.keys.get(kind, 0) for kind in KINDS] for lesson in lessons.examples]
    traits = np.array(keys, np.uint64).reshape(-1, len(KINDS))
    places = np.flatnonzero(traits)[::-1]
    places = places[np.argsort(traits.flat[places], kind="stable")]
    learned = np.array([*(lessons.weights.get(sign.name, 0.0) for sign in SIGNS), lessons.intercept])
    chance = parameters.chance_per_doubling * math.log2(max(len(keys) / parameters.few_lessons, 1))
    shift = (0.5 - sensitivity) * parameters.sensitivity_span
    return Judge(
        parameters,
        WEIGHTS,
        learned,
        SPECIFICITY,
        traits,
        traits.flat[places],
        places // len(KINDS),
        chance,
        shift,
    )


class Notes(NamedTuple):
    """Judgements that are worth telling: convictions, leads and lessons."""

    entries: np.ndarray
    channels: np.ndarray  # A view of their `channel`.
    filled: NDArray[np.int64]  # One number.


@kernel
def judge_due(memory: Memory, judge: Judge, notes: Notes) -> None:
    """Judges the channel that has waited longest."""
    site, parameters = memory.site[0], judge.parameters
    waiting = memory.queue[site.dequeued % len(memory.queue)]
    site.dequeued += 1
    send_for(memory.channels, memory.queue[(site.dequeued + 4) % len(memory.queue)].channel)
    channel, now = find(memory.channels, waiting.channel), waiting.at + parameters.settle_s
    if not channel.is_queued:
        return
    channel.is_queued, channel.worth = False, 1 + min(channel.gaps, 8)
    if now // HOUR_S != site.hour:
        set_thresholds(memory, parameters, now)
    destination = find(memory.destinations, channel.destination)
    is_nameless = channel.destination == channel.address
    is_named_by_now = is_nameless and is_named(find(memory.addresses, channel.address), now)
    if (
        not destination.key
        or destination.is_popular
        or (is_named_by_now and not channel.judged_at and not channel.signature)
    ):
        return

    note = notes.entries[notes.filled[0]]
    _note_interval(memory, channel, now)
    rate(memory, judge, channel, note.rarity)
    signs = _signs(memory, parameters, channel.key, now)
    note.prior = _prior(memory, judge, signs & ~HABITS)
    take_label(memory, parameters, channel.key, note.prior, now)
    note.is_lesson = channel.signature and not channel.is_taught
    if note.is_lesson:
        # One other host that uses the destination may be an earlier victim, so it casts no doubt.
        doubt = 0.0 if signs & BIT.widespread else _prior(memory, judge, signs & BIT.shared)
        doubt += _prior(memory, judge, signs & BIT.new_host)  # It is said of the host, not of the channel.
        note.is_credible = weigh_alert(memory, parameters, channel.key, signs, note.prior - doubt, now)
    destination.is_hostile &= abs(now - destination.alerted_at) < parameters.fashion_s
    if destination.is_hostile:
        of_alerts = BIT.alerted | BIT.hit * channel.is_believed
        signs, note.prior = signs | of_alerts, note.prior + _prior(memory, judge, of_alerts)

    habits, note.has_vote = _prior(memory, judge, signs & HABITS), _vote(judge, signs)
    habits *= parameters.service_habit_share if signs & BIT.service_name else 1.0
    note.lesson, note.likeness = likeness(judge, channel.traits, note.rarity)
    score = note.prior + parameters.habit_share * habits
    score += (
        parameters.likeness_weight * max(note.likeness - judge.chance, 0)
        + parameters.learner_weight * note.has_vote
    )
    if score > parameters.odd_score and not signs & BIT.spray:
        _add_up(memory, parameters, channel.key, score - parameters.odd_score, now)
        score += channel.together
    note.score, note.threshold = score, site.threshold + judge.shift
    note.lead_score = score + (1 - parameters.habit_share) * habits
    is_odd = note.lead_score > parameters.odd_score
    channel.verdict = ATTACK if score >= note.threshold else REJECTED if is_odd else NORMAL

    is_shown = not signs & BIT.spray or channel.burst_rank <= SHOWN_OF_SPRAY
    if is_shown:
        learn_site(memory, parameters, channel.key, signs, score, note.lead_score)
    channel.judged_at, channel.worth = now, channel.worth + 20 * is_odd
    is_lead = note.lead_score >= site.lead_threshold or note.likeness >= parameters.told_likeness
    is_lead |= destination.is_wanted
    note.is_shown = is_shown and (is_lead or channel.verdict == ATTACK or signs & BIT.flagged != 0)
    channel.is_taught |= note.is_lesson
    if note.is_lesson or note.is_shown:
        notes.channels[notes.filled[0]] = channel
        notes.channels[notes.filled[0]].signs = signs
        note.at, note.since, note.alerted_at = now, destination.since, destination.alerted_at
        note.other_hosts = others(destination.hosts, channel.host)
        notes.filled[0] += 1


@inlined
def _is_regular(channel: np.record) -> bool:
    return bool(channel.gaps >= REGULAR_GAPS and channel.log_gap_variance < REGULAR_VARIANCE)


@inlined
def _note_interval(memory: Memory, channel: np.record, now: float) -> None:
    """A beacon's interval is a trait, to within half a doubling. A lesson made without it is made again."""
    if _is_regular(channel):
        channel.is_taught &= channel.traits[INTERVAL] != 0
        steps = np.int64(channel.log_gap * 2 / np.log(2) + 0.5)
        channel.traits[INTERVAL] = mix(mix(np.uint64(INTERVAL), channel.port), steps)
        count_trait(memory, channel.traits[INTERVAL], channel.destination, now)


@inlined
def _shown_by(memory: Memory, parameters: Parameters, channel: np.record, kind: int) -> float:
    """How many other destinations show a trait. To a site that has seen few, nothing is known to be rare."""
    if not channel.traits[kind]:
        return np.inf
    # Any channel could have been regular, so all of them count for that trait.
    unseen = parameters.unseen_destinations / (
        memory.site[0].kind_counts[PORT if kind == INTERVAL else kind] + 10
    )
    return float(others(find(memory.traits, channel.traits[kind]).destinations, channel.destination) + unseen)


@kernel
def rate(memory: Memory, judge: Judge, channel: np.record, rarity: NDArray[np.float32]) -> None:
    """Fills in what it would mean, from 0 to 1, if a lesson shared each of the channel's traits."""
    for kind in range(_KINDS):
        shown_by = _shown_by(memory, judge.parameters, channel, kind)
        rarity[kind] = judge.specificity[kind] / (1 + shown_by / judge.parameters.half_destinations)


@kernel
def _signs(memory: Memory, parameters: Parameters, key: np.uint64, now: float) -> int:
    channel = find(memory.channels, key)
    host, destination = find(memory.hosts, channel.host), find(memory.destinations, channel.destination)
    is_nameless, rare = channel.destination == channel.address, parameters.rare_destinations
    if not channel.judged_at:
        burst = find(memory.bursts, mix(channel.host, channel.port))
        channel.signs |= (
            BIT.new_host * (channel.opened_at - host.since < parameters.new_s)
            # A host whose look-ups are not logged may have made one.
            | BIT.nameless * (is_nameless and abs(now - host.looked_up_at) < HOUR_S)
            | BIT.spray * (channel.burst_rank > 0 and burst.peak >= SPRAY_ADDRESSES)
        )
    vouchers = others(destination.vouchers, channel.host)
    is_regular = _is_regular(channel)
    lasted_s = channel.last_start - channel.first_seen
    neighbours = find(memory.traits, channel.network).destinations
    age_s = now - destination.since
    came_early = destination.since < host.since + DAY_S
    is_old = age_s > (parameters.new_s if came_early else parameters.fashion_s) and channel.verdict != ATTACK
    signs = (
        channel.signs
        | BIT.regular * is_regular
        | BIT.persistent * (is_regular and (channel.gaps >= PERSISTENT_GAPS or lasted_s > PERSISTENT_S))
        | BIT.upload * (channel.sent > max(2 * channel.received, 5000) and channel.received > 0)
        | BIT.new_network * (channel.network != 0 and not others(neighbours, channel.destination))
        | BIT.rare_port * (channel.received > 0 and _shown_by(memory, parameters, channel, PORT) <= rare)
        | BIT.rare_agent * (_shown_by(memory, parameters, channel, AGENT) <= rare)
        | BIT.rare_exchange * (_shown_by(memory, parameters, channel, EXCHANGE) <= rare)
        | BIT.rare_suffix * (_shown_by(memory, parameters, channel, SUFFIX) <= rare)
        | BIT.shared * (vouchers > 0)
        | BIT.widespread * (vouchers > 1)
        | BIT.established * is_old
        | BIT.flagged * (channel.flagged >= FLAGGED_FLOWS)
    )
    if is_old:  # Both say that the channel has been there from the start.
        signs &= ~BIT.new_host
    if channel.is_referred:
        signs &= ~BIT.unreferred
    if channel.records:
        signs &= ~BIT.unknown_protocol
    return int(signs)


@kernel
def _prior(memory: Memory, judge: Judge, signs: int) -> float:
    """The sum of the signs' weights, none of which exceeds how surprising the sign is on this site."""
    site, total = memory.site[0], 0.0
    while signs:
        place = lowest_bit(np.uint64(signs))
        signs &= signs - 1
        surprisal = np.log((site.channels + PRIOR_CHANNELS) / (site.sign_counts[place] + 0.01))
        total += min(judge.weights[place], max(surprisal - judge.parameters.common_sign, 0.0))
    return total


@kernel
def _vote(judge: Judge, signs: int) -> bool:
    margin = judge.learned[-1]
    for place in range(len(judge.weights)):
        margin += judge.learned[place] * (signs >> place & 1)
    return bool(margin >= judge.parameters.learner_margin)


@kernel
def likeness(judge: Judge, traits: Keys, rarity: NDArray[np.float32]) -> tuple[int, float]:
    """The lesson whose three rarest shared traits are the rarest, and the sum of their rarities."""
    best, most = -1, 0.0
    for kind in range(_KINDS if len(judge.sorted_traits) else 0):
        if rarity[kind] < 0.2:  # No lesson is worth finding by so common a trait.
            continue
        first = np.searchsorted(judge.sorted_traits, traits[kind])
        for place in range(first, min(first + MAX_LESSONS_PER_TRAIT, len(judge.sorted_traits))):
            if judge.sorted_traits[place] != traits[kind]:
                break
            lesson, low, middle, high = judge.owners[place], 0.0, 0.0, 0.0
            for other in range(_KINDS):
                shared = rarity[other] * (
                    traits[other] != 0 and judge.lessons[lesson, other] == traits[other]
                )
                low, middle, high = (
                    max(low, min(middle, shared)),
                    max(middle, min(high, shared)),
                    max(high, shared),
                )
            if low + middle + high > most:
                best, most = lesson, low + middle + high
    return best, most


@kernel
def _add_up(memory: Memory, parameters: Parameters, key: np.uint64, excess: float, now: float) -> None:
    """An odd channel gains from its host's other odd ones, and may take a place among them."""
    channel = find(memory.channels, key)
    host = find(memory.hosts, channel.host)
    if not host.key:
        return
    total, weakest, least = 0.0, 0, np.inf
    for place in range(len(host.odd)):
        is_own = host.odd_destination[place] == channel.destination
        theirs = host.excess[place] * (abs(channel.first_seen - host.odd_at[place]) < parameters.together_s)
        total += theirs * (not is_own)
        if is_own or theirs < least:
            weakest, least = place, -1.0 if is_own else theirs
    gain = min(parameters.together_share * total, excess, parameters.most_together)
    channel.together = max(channel.together, gain)
    if excess > least and now - channel.opened_at < parameters.together_s:
        host.odd[weakest], host.odd_destination[weakest] = key, channel.destination
        host.odd_at[weakest], host.excess[weakest] = channel.first_seen, excess

"""The kernels that put an alert on the channel that it is about, and decide whether to believe it."""

import numpy as np

from zeek_bridge.channels.memory import (
    DAY_S,
    SHOWN_OF_SPRAY,
    Memory,
    arrival,
    enqueue,
    find,
    inlined,
    kernel,
    member,
)
from zeek_bridge.channels.parameters import Parameters
from zeek_bridge.channels.signs import BIT
from zeek_bridge.features.keys import mix
from zeek_bridge.instructions import count_bits

RECORD_LASTS_S = 30 * DAY_S  # A rule may be mended, so what it has hit is forgotten in time.


@kernel
def accept_alert(
    memory: Memory, parameters: Parameters, host: np.uint64, key: np.uint64, signature: int, now: float
) -> bool:
    """An alert on something long popular here is a rule straying."""
    destination = arrival(memory.destinations, key, now)
    if destination.is_popular:
        came_late = destination.since > memory.site[0].since + DAY_S
        is_fashion = came_late and now - destination.since < parameters.fashion_s
        if not is_fashion or _strays(memory, signature) > 0:
            _note_hit(memory, signature, key, False, now)
            return False
        destination.is_popular, destination.vouchers = False, 0
    destination.signature, destination.alerted_host, destination.worth = signature, host, 30
    destination.alerted_at = now
    return True


@kernel
def alert_on_name(
    memory: Memory, parameters: Parameters, host: np.uint64, key: np.uint64, signature: int, now: float
) -> None:
    """It labels the connection that followed the look-up. Later ones find it on their destination."""
    if accept_alert(memory, parameters, host, key, signature, now):
        channel = find(memory.channels, find(memory.destinations, key).latest)
        if channel.host == host:
            teach(memory, channel.key, signature, now)


@kernel
def teach(memory: Memory, key: np.uint64, signature: int, now: float) -> None:
    """Makes the channel a lesson at its next judgement, and has its host's odd channels looked at again."""
    channel = find(memory.channels, key)
    channel.alerts += 1
    note_signature(memory, key, signature, now)
    if channel.is_alerted:
        has_doubled = channel.alerts & (channel.alerts - 1) == 0
        if has_doubled and not find(memory.destinations, channel.destination).is_hostile:
            channel.is_taught = False  # So many may be believed, though the first was not.
            enqueue(memory, key, now)
        return
    channel.signature, channel.is_alerted, channel.is_taught = signature, True, False
    channel.flows_before_alert = channel.flows
    enqueue(memory, key, now)
    host = find(memory.hosts, channel.host)
    if host.key:
        host.alerted_at, host.signature = channel.first_seen, signature
        for odd in host.odd:
            enqueue(memory, odd, now)


@inlined
def note_signature(memory: Memory, key: np.uint64, signature: int, now: float) -> None:
    """One teaches, but a finding names them all, so that allowing one does not hide what others hit."""
    known = find(memory.channels, key).signatures
    for place in range(len(known) if signature else 0):
        if not known[place]:
            known[place] = signature
            if place:
                enqueue(memory, key, now)
        if known[place] == signature:
            return


@kernel
def take_label(memory: Memory, parameters: Parameters, key: np.uint64, score: float, now: float) -> None:
    """From an alert on the name that led to the channel, or on another that began at about the same time."""
    channel = find(memory.channels, key)
    host, destination = find(memory.hosts, channel.host), find(memory.destinations, channel.destination)
    if destination.alerted_host == channel.host and not channel.is_alerted:
        channel.signature, channel.is_alerted, channel.is_taught = destination.signature, True, False
    is_near = host.signature and abs(channel.first_seen - host.alerted_at) < parameters.near_alert_s
    if (
        is_near
        and score > parameters.odd_score
        and not channel.signature
        and channel.burst_rank <= SHOWN_OF_SPRAY
    ):
        channel.signature = host.signature


@kernel
def weigh_alert(
    memory: Memory, parameters: Parameters, key: np.uint64, signs: int, oddness: float, now: float
) -> bool:
    """Whether to believe the channel's label. If so, and it is an alert's own, the destination is hostile.

    Rules stray on what a site has always done, and sooner or later on any busy channel. There, and for a
    rule that is known to stray, the channel must be odd in itself.
    """
    channel = find(memory.channels, key)
    since = channel.flows - channel.flows_before_alert
    is_steady = channel.alerts >= max(parameters.steady_alerts, parameters.steady_share * since)
    is_early = channel.flows_before_alert <= parameters.early_flows
    is_routine, strays = signs & (BIT.established | BIT.new_host) != 0, _strays(memory, channel.signature)
    is_sound = (is_early or is_steady) and (not is_routine or oddness > parameters.odd_score)
    is_credible = is_sound and (strays <= 0 or oddness > parameters.odd_score + min(strays, 3))
    if channel.is_alerted:
        _note_hit(memory, channel.signature, channel.destination, is_sound, now)
        destination = find(memory.destinations, channel.destination)
        destination.is_hostile |= is_credible
        channel.is_believed |= is_credible
    return bool(is_credible)


@inlined
def _note_hit(memory: Memory, signature: int, destination: np.uint64, is_sound: bool, now: float) -> None:
    record = arrival(memory.signatures, mix(np.uint64(1), signature), now)
    if abs(now - record.since) > RECORD_LASTS_S:
        record.since, record.sound, record.stray = now, 0, 0
    if is_sound:
        record.sound, record.stray = record.sound | member(destination), record.stray & ~member(destination)
    else:
        record.stray |= member(destination)


@inlined
def _strays(memory: Memory, signature: int) -> int:
    """By how many destinations the signature's strays outnumber its sound hits. One stray is forgiven."""
    record = find(memory.signatures, mix(np.uint64(1), signature))
    return int(count_bits(record.stray) - max(count_bits(record.sound) - 1, 1))

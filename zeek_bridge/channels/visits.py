"""Finds or opens the channel of a record or a flow, and notes the visit."""

import numpy as np

from zeek_bridge.channels.judging import Judge
from zeek_bridge.channels.memory import (
    Memory,
    arrival,
    claim,
    count_trait,
    find,
    inlined,
    is_named,
    kernel,
    member,
)
from zeek_bridge.channels.traits import SUFFIX
from zeek_bridge.features.keys import mix

BURST_S, BURST_ENDS_S = 60.0, 600.0  # A burst's count fades with the first, and starts anew after the second.
MIN_GAP_S = 2.0  # Flows closer than this are one visit.
DNS_PORT, NTP_PORT = 53, 123
NO_KEY = np.uint64(0)


@kernel
def destination_of(memory: Memory, address: np.uint64, now: float) -> np.uint64:
    if not memory.site[0].has_details:
        return address
    known = find(memory.addresses, address)
    if not is_named(known, now):
        return address
    known.seen = now  # A program may look its server up only once.
    return np.uint64(known.destination)


@kernel
def channel_key(memory: Memory, host: np.uint64, key: np.uint64, port: int, now: float) -> np.uint64:
    """Notes the host's use of a destination. The key is 0 if that is too popular to be followed."""
    destination = arrival(memory.destinations, key, now)
    destination.hosts |= member(host)
    if destination.is_popular:
        return NO_KEY
    destination.latest = mix(mix(host, key), port) | np.uint64(1 << 32)
    return destination.latest


@kernel
def open_channel(
    memory: Memory,
    key: np.uint64,
    host_key: np.uint64,
    destination: np.uint64,
    address: np.uint64,
    port: int,
    start: float,
    now: float,
) -> None:
    channel = claim(memory.channels, key, now)
    if not channel.host:
        channel.host, channel.destination, channel.address, channel.port = (
            host_key,
            destination,
            address,
            port,
        )
        channel.opened_at = now
        channel.first_seen = channel.last_seen = channel.last_start = start
        host = arrival(memory.hosts, host_key, now)
        memory.site[0].hosts += host.worth == 1
        host.worth = min(host.worth + 1, 30)


@kernel
def note_suffix(memory: Memory, key: np.uint64, suffix: np.uint64, now: float) -> None:
    channel = find(memory.channels, key)
    channel.traits[SUFFIX] = suffix
    count_trait(memory, suffix, channel.destination, now)


@kernel
def count_burst(memory: Memory, key: np.uint64, now: float, fade_s: float) -> int:
    burst = claim(memory.bursts, key, now)
    idle, burst.at = abs(now - burst.at), now
    burst.count = burst.count * np.exp(-idle / fade_s) + 1
    burst.peak = max(burst.count, burst.peak * (idle < BURST_ENDS_S))
    burst.worth = burst.count
    return int(burst.count + 0.5)


@inlined
def note_start(channel: np.record, start: float) -> None:
    """Tracks the mean and variance of the logarithm of the time between visits. A night off counts little."""
    if start - channel.last_start >= MIN_GAP_S:
        channel.gaps += 1
        error = np.log(start - channel.last_start) - channel.log_gap
        if channel.gaps == 1:
            channel.log_gap += error
        else:
            error, step = min(max(error, -1.5), 1.5), 1 / min(channel.gaps, 16)
            channel.log_gap += step * error
            channel.log_gap_variance += (error**2 - channel.log_gap_variance) / min(channel.gaps - 1, 16)
    channel.last_start = max(channel.last_start, start)


@inlined
def is_news(channel: np.record, judge: Judge, now: float) -> bool:
    has_doubled = channel.flows & (channel.flows - 1) == 0
    return bool(has_doubled or abs(now - channel.judged_at) >= judge.parameters.recheck_s)

"""The kernel that follows channels: it takes records and flows in order of time, and has them judged.

Everything that it decides rests only on what came before, so nothing depends on where batches were cut.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.channels.judging import Judge, Notes, judge_due
from zeek_bridge.channels.labelling import accept_alert, alert_on_name, teach
from zeek_bridge.channels.memory import (
    HOUR_S,
    Memory,
    arrival,
    claim,
    count_trait,
    enqueue,
    find,
    inlined,
    is_named,
    kernel,
    member,
    send_for,
)
from zeek_bridge.channels.records import ANSWER, HANDSHAKE, LOOKUP, REQUEST, STUDIED_RECORDS, socket_key
from zeek_bridge.channels.signs import BIT, OF_NAME
from zeek_bridge.channels.traits import FIRST_OF_HANDSHAKE, PORT, SENT, SIZES, SUFFIX
from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.features.table import DOUBLING
from zeek_bridge.instructions import count_bits
from zeek_bridge.model.verdicts import ATTACK, NORMAL

UNJOINED = 3  # In place of a verdict, for a flow that has no request or handshake.
STUDIED_FLOWS = 3
LOOK_AHEAD = 8  # Flows or records.
BURST_S, BURST_ENDS_S = 60.0, 600.0  # A burst's count fades with the first, and starts anew after the second.
MAX_BURST = 64  # Unanswered flows beyond this in a burst open no channels.
FAILED_LOOKUPS, TUNNEL_NAMES = 16, 36  # Of 64: about 50 distinct names.
MIN_GAP_S = 2.0  # Flows closer than this are one visit.
LONG_LIVED_S = 3600.0
DNS_PORT, NTP_PORT = 53, 123
MAIL_AND_FTP_PORTS = (21, 25, 465, 587)

_NONE = np.uint64(0)


class Flows(NamedTuple):
    """The flows that local hosts began. `verdicts` and `shown` are changed in place."""

    now: NDArray[np.float64]  # The clock at each one's arrival.
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    host: Keys
    address: Keys
    network: Keys  # 0 within the site.
    host_port: NDArray[np.uint16]
    port: NDArray[np.uint16]
    sent: NDArray[np.int64]
    received: NDArray[np.int64]
    features: np.ndarray
    rows: NDArray[np.int64]  # Of each one's features.
    signature: NDArray[np.int64]  # Of an alert on it, or 0.
    verdicts: NDArray[np.uint8]  # The flow model's, and then its channel's.
    shown: NDArray[np.bool_]  # Whether a channel refers to it. Those are numbered in order.
    are_repeats: bool  # They have been followed before, and come again for their alerts' sake.


class Progress(NamedTuple):
    flows: int
    records: int
    next_row: int


@kernel
def follow(
    memory: Memory,
    judge: Judge,
    notes: Notes,
    flows: Flows,
    records: np.ndarray,
    done: Progress,
    until: float,
) -> Progress:
    """Goes on through the flows, and then the records up to `until`, unless the notes fill up first."""
    i, j, next_row = done
    site, queue = memory.site[0], memory.queue
    while notes.filled[0] < len(notes.entries):
        horizon = flows.now[i] if i < len(flows.now) else until
        is_record = j < len(records) and records[j].ts <= horizon
        now = min(max(records[j].ts, site.now), horizon) if is_record else horizon
        waiting = site.queued - site.dequeued
        if waiting and (
            abs(now - queue[site.dequeued % len(queue)].at) >= judge.parameters.settle_s
            or waiting > len(queue) - 8
        ):
            judge_due(memory, judge, notes)
            continue
        site.now, site.since = now, site.since or now
        if is_record:
            later = records[min(j + LOOK_AHEAD, len(records) - 1)]
            send_for(memory.destinations, later.destination)
            send_for(memory.addresses, later.address)
            send_for(memory.connections, later.connection)
            _follow_record(memory, judge, records, j, now)
            j += 1
        elif i < len(flows.now):
            _send_for_flow(memory, flows, min(i + LOOK_AHEAD, len(flows.now) - 1))
            next_row += _follow_flow(memory, judge, flows, i, next_row)
            i += 1
        else:
            break
    return Progress(i, j, next_row)


@inlined
def _send_for_flow(memory: Memory, flows: Flows, i: int) -> None:
    send_for(memory.destinations, flows.address[i])
    send_for(memory.hosts, flows.host[i])
    if memory.site[0].has_details:
        send_for(
            memory.connections, socket_key(flows.host[i], flows.host_port[i], flows.address[i], flows.port[i])
        )


@kernel
def _follow_record(memory: Memory, judge: Judge, records: np.ndarray, j: int, now: float) -> None:
    record, site = records[j], memory.site[0]
    destination, site.has_details = record.destination, True
    is_forged = record.kind >= HANDSHAKE and _is_forged(memory, record, now)
    if is_forged:
        destination, record.suffix = _NONE, _NONE
        record.signs &= ~OF_NAME
    if record.kind == ANSWER or (record.kind != LOOKUP and destination and not record.is_inward):
        address = claim(memory.addresses, record.address, now)
        if record.kind == ANSWER or address.destination != destination:
            address.destination, address.suffix = destination, record.suffix
            address.signs, address.lookup = record.signs & OF_NAME, record.row * (record.kind == ANSWER)
    if record.kind == ANSWER:
        return
    if record.kind == LOOKUP:
        _follow_lookup(memory, judge, records, j, now)
        return
    connection = find(memory.connections, record.connection)
    if record.is_inward and not record.is_proxied:
        if not connection.is_proxied:
            return
        destination = connection.destination  # The handshake inside a proxy's tunnel.
    destination = destination or _destination_of(memory, record.address, now)
    connection = claim(memory.connections, record.connection, now)
    connection.destination, connection.is_lookup, connection.is_proxied = destination, False, record.is_inward
    site.has_proxy |= record.is_inward
    key = _channel_key(memory, record.host, destination, record.port, now)
    if key:
        _open(memory, key, record.host, destination, record.address, record.port, record.ts, now)
        channel = find(memory.channels, key)
        _note_start(channel, record.ts)
        channel.records += 1
        if record.row and channel.records <= STUDIED_RECORDS:
            _study(memory, key, records, j, now)
            enqueue(memory, key, now)


@inlined
def _is_forged(memory: Memory, record: np.record, now: float) -> bool:
    """Any client can claim a popular name. It counts for an address that the site has seen named."""
    if record.is_inward or not find(memory.destinations, record.destination).is_popular:
        return False
    is_logged = abs(now - find(memory.hosts, record.host).looked_up_at) < HOUR_S
    return bool(is_logged and not find(memory.addresses, record.address).key)


@kernel
def _study(memory: Memory, key: np.uint64, records: np.ndarray, j: int, now: float) -> None:
    """A channel is known by its first request and handshake, or by the latest that showed a new sign."""
    record, channel = records[j], find(memory.channels, key)
    is_request = record.kind == REQUEST
    first, count = (0, FIRST_OF_HANDSHAKE) if is_request else (FIRST_OF_HANDSHAKE, PORT - FIRST_OF_HANDSHAKE)
    is_telling = record.signs & ~channel.signs or not (channel.request if is_request else channel.handshake)
    for place in range(count):
        count_trait(memory, record.traits[place], channel.destination, now)
        if is_telling:
            channel.traits[first + place] = record.traits[place]
    if is_telling and is_request:
        channel.request = record.row
    elif is_telling:
        channel.handshake = record.row
    channel.signs |= record.signs
    channel.is_referred |= is_request and not record.signs & BIT.unreferred
    if record.suffix:
        _name(memory, key, record.suffix, now)
    if not (channel.network or record.is_inward):
        channel.network = record.network
        count_trait(memory, record.network, channel.destination, now)


@kernel
def _follow_lookup(memory: Memory, judge: Judge, records: np.ndarray, j: int, now: float) -> None:
    """Most look-ups only lead to a channel. Those of a tunnel, or of a search for a live server, are one."""
    record = records[j]
    host = arrival(memory.hosts, record.host, now)
    host.looked_up_at = now
    domain = find(memory.destinations, record.destination)
    if not record.row or domain.is_popular:
        return
    connection = claim(memory.connections, record.connection, now)
    connection.destination, connection.is_lookup, connection.is_proxied = record.destination, True, False
    is_search = False
    if record.has_failed and not domain.key:
        arrival(memory.destinations, record.destination, now)
        is_search = (
            _count_burst(memory, mix(record.host, DNS_PORT << 16), now, BURST_ENDS_S) == FAILED_LOOKUPS
        )
    if not (record.is_long or is_search):
        return
    key = _channel_key(memory, record.host, record.destination, DNS_PORT, now)
    if key:
        _open(memory, key, record.host, record.destination, record.address, DNS_PORT, record.ts, now)
        channel = find(memory.channels, key)
        channel.lookup, channel.names = channel.lookup or record.row, channel.names | member(record.traits[0])
        channel.flows, channel.last_seen = channel.flows + 1, max(channel.last_seen, record.ts)
        channel.signs |= BIT.failed_lookups * is_search | BIT.tunnel * (
            count_bits(channel.names) >= TUNNEL_NAMES
        )
        if _is_news(channel, judge, now):
            enqueue(memory, key, now)


@kernel
def _follow_flow(memory: Memory, judge: Judge, flows: Flows, i: int, next_row: int) -> bool:
    """Returns whether a channel now refers to the flow, as `next_row`."""
    site, flow, now = memory.site[0], flows.features[flows.rows[i]], flows.now[i]
    host, address, port, signature = flows.host[i], flows.address[i], flows.port[i], flows.signature[i]
    verdict, flows.verdicts[i] = flows.verdicts[i], UNJOINED
    is_outward, is_lookup = flows.network[i] != 0, flow.dns or port == DNS_PORT
    if not (is_outward or site.has_proxy or (signature and is_lookup)):
        return False
    destination = _NONE
    if site.has_details:
        connection = find(memory.connections, socket_key(host, flows.host_port[i], address, port))
        if signature and is_lookup and connection.is_lookup:
            alert_on_name(memory, judge.parameters, host, connection.destination, signature, now)
        if not connection.is_lookup and (is_outward or connection.is_proxied):
            destination = connection.destination
    if not (is_outward or destination):
        return False
    is_joined = destination != 0
    flows.verdicts[i] = NORMAL if is_joined else UNJOINED
    destination = destination or (address if is_lookup else _destination_of(memory, address, now))
    signature = 0 if is_lookup else signature  # The resolver only carried the question.
    if signature and not accept_alert(memory, judge.parameters, host, destination, signature, now):
        return False

    rank = 0
    if destination == address and not flow.answered and not find(memory.destinations, destination).key:
        rank = _count_burst(memory, mix(host, port), now, BURST_S)
        if rank > MAX_BURST and not signature:
            return False
    key = _channel_key(memory, host, destination, port, now)
    if not key:
        return False
    _open(memory, key, host, destination, address, port, flows.start[i], now)
    channel = find(memory.channels, key)
    channel.burst_rank = channel.burst_rank or min(rank, MAX_BURST)
    flows.shown[i] = not channel.flow or (
        flow.answered and not channel.received and not flows.are_repeats and channel.flows < 64
    )
    if flows.shown[i]:
        channel.flow = next_row
    if not (flows.are_repeats and channel.flows):
        channel.flagged += verdict == ATTACK
        _count_flow(memory, key, flows, i)
    if signature:
        teach(memory, key, signature, now)
    elif flows.shown[i] or _is_news(channel, judge, now) or (verdict == ATTACK and channel.flagged == 3):
        enqueue(memory, key, now)
    flows.verdicts[i] = channel.verdict if is_joined else UNJOINED
    return bool(flows.shown[i])


@kernel
def _count_flow(memory: Memory, key: np.uint64, flows: Flows, i: int) -> None:
    channel, flow, now = find(memory.channels, key), flows.features[flows.rows[i]], flows.now[i]
    channel.flows += 1
    channel.sent, channel.received = channel.sent + flows.sent[i], channel.received + flows.received[i]
    channel.last_seen = max(channel.last_seen, flows.end[i])
    # Zeek ends a connection that falls idle, so one with keep-alives is logged in regular pieces.
    is_piece = flow.tcp > 0 and not flow.orig_syn and flows.host_port[i] == channel.host_port
    channel.host_port = flows.host_port[i]
    if not is_piece:
        _note_start(channel, flows.start[i])
    lasted_s = flows.end[i] - (channel.last_start if is_piece else flows.start[i])
    channel.signs |= BIT.long_lived * (flow.resp_bytes > 0 and lasted_s > LONG_LIVED_S)
    if not (flows.shown[i] or channel.flows <= STUDIED_FLOWS):
        return
    port, has_payload = channel.port, flow.orig_bytes > 0 and flow.resp_bytes > 0
    channel.signs |= (
        BIT.unknown_protocol * (flow.tcp > 0 and flow.orig_syn > 0 and has_payload and not flow.known_service)
        | BIT.mail_or_ftp * (flow.tcp > 0 and has_payload and port in MAIL_AND_FTP_PORTS)
        | BIT.upkeep * (flow.udp > 0 and has_payload and port in (DNS_PORT, NTP_PORT))
    )
    protocol = (flow.tcp + 2 * flow.udp + 4 * flow.http + 8 * flow.tls + 16 * flow.known_service) // DOUBLING
    service = mix(np.uint64(protocol), port)
    sizes = (flow.orig_bytes + DOUBLING // 4) // (DOUBLING // 2) << 16 | flow.resp_bytes // DOUBLING
    spoke = np.uint64(flow.orig_bytes > 0)
    for place, trait in (
        (PORT, service),
        (SIZES, mix(service, sizes) * spoke),
        (SENT, mix(np.uint64(protocol + 64), flow.orig_bytes) * spoke),
    ):
        count_trait(memory, trait, channel.destination, now)
        if flows.shown[i]:
            channel.traits[place] = trait
    if not channel.network:
        channel.network = flows.network[i]
        count_trait(memory, channel.network, channel.destination, now)
    address = find(memory.addresses, flows.address[i]) if memory.site[0].has_details else memory.addresses[-1]
    if address.destination == channel.destination:
        channel.lookup = channel.lookup or address.lookup
        if not channel.traits[SUFFIX]:
            channel.signs |= address.signs
            _name(memory, key, address.suffix, now)


@kernel
def _destination_of(memory: Memory, address: np.uint64, now: float) -> np.uint64:
    if not memory.site[0].has_details:
        return address
    known = find(memory.addresses, address)
    if not is_named(known, now):
        return address
    known.seen = now  # A program may look its server up only once.
    return np.uint64(known.destination)


@kernel
def _channel_key(memory: Memory, host: np.uint64, key: np.uint64, port: int, now: float) -> np.uint64:
    """Notes the host's use of a destination. The key is 0 if that is too popular to be followed."""
    destination = arrival(memory.destinations, key, now)
    destination.hosts |= member(host)
    if destination.is_popular:
        return _NONE
    destination.latest = mix(mix(host, key), port) | np.uint64(1 << 32)
    return destination.latest


@kernel
def _open(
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
def _name(memory: Memory, key: np.uint64, suffix: np.uint64, now: float) -> None:
    channel = find(memory.channels, key)
    channel.traits[SUFFIX] = suffix
    count_trait(memory, suffix, channel.destination, now)


@kernel
def _count_burst(memory: Memory, key: np.uint64, now: float, fade_s: float) -> int:
    burst = claim(memory.bursts, key, now)
    idle, burst.at = abs(now - burst.at), now
    burst.count = burst.count * np.exp(-idle / fade_s) + 1
    burst.peak = max(burst.count, burst.peak * (idle < BURST_ENDS_S))
    burst.worth = burst.count
    return int(burst.count + 0.5)


@inlined
def _note_start(channel: np.record, start: float) -> None:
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
def _is_news(channel: np.record, judge: Judge, now: float) -> bool:
    has_doubled = channel.flows & (channel.flows - 1) == 0
    return bool(has_doubled or abs(now - channel.judged_at) >= judge.parameters.recheck_s)

"""The kernel that follows channels: it takes records and flows in order of time, and has them judged.

Everything that it decides rests only on what came before, so nothing depends on where batches were cut.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.channels.judging import Judge, Notes, judge_due
from zeek_bridge.channels.labelling import accept_alert, alert_on_name, note_signature, teach
from zeek_bridge.channels.memory import (
    Memory,
    count_trait,
    enqueue,
    find,
    inlined,
    kernel,
    send_for,
)
from zeek_bridge.channels.records import Records, socket_key
from zeek_bridge.channels.signs import BIT
from zeek_bridge.channels.studying import follow_record
from zeek_bridge.channels.traits import PORT, SENT, SIZES, SUFFIX
from zeek_bridge.channels.visits import (
    BURST_S,
    DNS_PORT,
    NO_KEY,
    NTP_PORT,
    channel_key,
    count_burst,
    destination_of,
    is_news,
    note_start,
    note_suffix,
    open_channel,
)
from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.features.table import DOUBLING
from zeek_bridge.model.verdicts import ATTACK, NORMAL

UNJOINED = 3  # In place of a verdict, for a flow that has no request or handshake.
STUDIED_FLOWS = 3
LOOK_AHEAD = 8  # Flows or records.
MAX_BURST = 64  # Unanswered flows beyond this in a burst open no channels.
LONG_LIVED_S = 3600.0
MAIL_AND_FTP_PORTS = (21, 25, 465, 587)


class Flows(NamedTuple):
    """The flows that local hosts began. `verdicts` and `shown` are changed in place."""

    now: NDArray[np.float64]  # The clock at each one's arrival.
    start: NDArray[np.float64]
    end: NDArray[np.float64]
    host: Keys
    address: Keys
    network: Keys  # 0 for a multicast or a broadcast.
    host_port: NDArray[np.uint16]
    port: NDArray[np.uint16]
    sent: NDArray[np.int64]
    received: NDArray[np.int64]
    features: np.ndarray
    rows: NDArray[np.int64]  # Of each one's features.
    hit: NDArray[np.int64]  # Each one's row of `signatures`.
    signatures: NDArray[np.int64]  # Those of the alerts on a flow, and then zeros.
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
    records: Records,
    done: Progress,
    until: float,
) -> Progress:
    """Goes on through the flows, and then the records up to `until`, unless the notes fill up first."""
    i, j, next_row = done
    site, queue, (entries, order) = memory.site[0], memory.queue, records
    while notes.filled[0] < len(notes.entries):
        horizon = flows.now[i] if i < len(flows.now) else until
        is_record = j < len(order) and entries[order[j]].ts <= horizon
        now = min(max(entries[order[j]].ts, site.now), horizon) if is_record else horizon
        waiting = site.queued - site.dequeued
        if waiting and (
            abs(now - queue[site.dequeued % len(queue)].at) >= judge.parameters.settle_s
            or waiting > len(queue) - 8
        ):
            judge_due(memory, judge, notes)
            continue
        site.now, site.since = now, site.since or now
        if is_record:
            later = entries[order[min(j + LOOK_AHEAD, len(order) - 1)]]
            send_for(memory.destinations, later.destination)
            send_for(memory.addresses, later.address)
            send_for(memory.connections, later.connection)
            follow_record(memory, judge, entries, order[j], now)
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
def _follow_flow(memory: Memory, judge: Judge, flows: Flows, i: int, next_row: int) -> bool:
    """Returns whether a channel now refers to the flow, as `next_row`."""
    site, flow, now = memory.site[0], flows.features[flows.rows[i]], flows.now[i]
    host, address, port = flows.host[i], flows.address[i], flows.port[i]
    signature = flows.signatures[flows.hit[i], 0]
    verdict, flows.verdicts[i] = flows.verdicts[i], UNJOINED
    is_outward, is_lookup = flows.network[i] != 0 and not flow.local_resp, flow.dns or port == DNS_PORT
    if not (is_outward or site.has_proxy or (signature and is_lookup)):
        return False
    destination = NO_KEY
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
    destination = destination or (address if is_lookup else destination_of(memory, address, now))
    signature = 0 if is_lookup else signature  # The resolver only carried the question.
    if signature and not accept_alert(memory, judge.parameters, host, destination, signature, now):
        return False

    rank = 0
    if destination == address and not flow.answered and not find(memory.destinations, destination).key:
        rank = count_burst(memory, mix(host, port), now, BURST_S)
        if rank > MAX_BURST and not signature:
            return False
    key = channel_key(memory, host, destination, port, now)
    if not key:
        return False
    open_channel(memory, key, host, destination, address, port, flows.start[i], now)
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
        for place in range(1, flows.signatures.shape[1]):
            note_signature(memory, key, flows.signatures[flows.hit[i], place], now)
    elif flows.shown[i] or is_news(channel, judge, now) or (verdict == ATTACK and channel.flagged == 3):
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
        note_start(channel, flows.start[i])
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
    if not (channel.network or flow.local_resp):
        channel.network = flows.network[i]
        count_trait(memory, channel.network, channel.destination, now)
    address = find(memory.addresses, flows.address[i]) if memory.site[0].has_details else memory.addresses[-1]
    if address.destination == channel.destination:
        channel.lookup = channel.lookup or address.lookup
        if not channel.traits[SUFFIX]:
            channel.signs |= address.signs
            note_suffix(memory, key, address.suffix, now)

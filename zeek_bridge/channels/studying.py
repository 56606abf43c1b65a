"""What a look-up, a handshake or a request adds to its channel."""

import numpy as np

from zeek_bridge.channels.judging import Judge
from zeek_bridge.channels.memory import (
    HOUR_S,
    Memory,
    arrival,
    claim,
    count_trait,
    enqueue,
    find,
    inlined,
    kernel,
    member,
)
from zeek_bridge.channels.records import ANSWER, HANDSHAKE, LOOKUP, REQUEST, STUDIED_RECORDS
from zeek_bridge.channels.signs import BIT, OF_NAME
from zeek_bridge.channels.traits import FIRST_OF_HANDSHAKE, PORT
from zeek_bridge.channels.visits import (
    BURST_ENDS_S,
    DNS_PORT,
    NO_KEY,
    channel_key,
    count_burst,
    destination_of,
    is_news,
    note_start,
    note_suffix,
    open_channel,
)
from zeek_bridge.features.keys import mix
from zeek_bridge.instructions import count_bits

FAILED_LOOKUPS, TUNNEL_NAMES = 16, 36  # Of 64: about 50 distinct names.


@kernel
def follow_record(memory: Memory, judge: Judge, records: np.ndarray, j: int, now: float) -> None:
    record, site = records[j], memory.site[0]
    destination, site.has_details = record.destination, True
    is_forged = record.kind >= HANDSHAKE and _is_forged(memory, record, now)
    if is_forged:
        destination, record.suffix = NO_KEY, NO_KEY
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
    destination = destination or destination_of(memory, record.address, now)
    connection = claim(memory.connections, record.connection, now)
    connection.destination, connection.is_lookup, connection.is_proxied = destination, False, record.is_inward
    site.has_proxy |= record.is_inward
    key = channel_key(memory, record.host, destination, record.port, now)
    if key:
        open_channel(memory, key, record.host, destination, record.address, record.port, record.ts, now)
        channel = find(memory.channels, key)
        note_start(channel, record.ts)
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
        note_suffix(memory, key, record.suffix, now)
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
        is_search = count_burst(memory, mix(record.host, DNS_PORT << 16), now, BURST_ENDS_S) == FAILED_LOOKUPS
    if not (record.is_long or is_search):
        return
    key = channel_key(memory, record.host, record.destination, DNS_PORT, now)
    if key:
        open_channel(memory, key, record.host, record.destination, record.address, DNS_PORT, record.ts, now)
        channel = find(memory.channels, key)
        channel.lookup, channel.names = channel.lookup or record.row, channel.names | member(record.traits[0])
        channel.flows, channel.last_seen = channel.flows + 1, max(channel.last_seen, record.ts)
        channel.signs |= BIT.failed_lookups * is_search | BIT.tunnel * (
            count_bits(channel.names) >= TUNNEL_NAMES
        )
        if is_news(channel, judge, now):
            enqueue(memory, key, now)

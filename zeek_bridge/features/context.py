"""What each flow's hosts did before it, from tables of fixed size.

A flow's context depends only on the flows before it, never on where batches were cut. Each table is a
two-way cache: a new key takes the place of the less valuable of two entries, so a scan of millions of
addresses churns through one way while established hosts keep the other.
"""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.flow import FlowArrays
from zeek_bridge.features.keys import Keys, mix
from zeek_bridge.features.table import encode
from zeek_bridge.instructions import prefetch
from zeek_bridge.kernels import njit
from zeek_bridge.state import State

WINDOW_S = 15
EPISODE_S = 600
RECENT_S = 600  # Counts of recent flows fade with this time constant.
FAMILIAR_S = 3600  # A peer or port unused for this long is new again.
SLOTS = 1 << 18
_LOOK_AHEAD = 16  # Flows. The tables outgrow the processor's cache, so entries are sent for early.

# Entries hold time in wrapping 32-bit ticks and use only differences, so an absurd timestamp disturbs
# the entries of its own flow and nothing else.
_TICKS_PER_S = 100
_ENTRY = [("tag", np.uint32), ("tick", np.uint32), ("flows", np.float32)]
_PAIR = np.dtype(
    [
        *_ENTRY,
        ("window", np.uint32),
        ("seconds", np.float32),
        # One value for each direction, starting with that from the host with the lower key.
        *((name, np.float32, 2) for name in ("packets", "bytes", "syns", "fins")),
    ]
)
_CHANNEL = np.dtype(
    [
        *_ENTRY,
        ("started", np.uint32),
        ("interval", np.float32),
        ("deviation", np.float32),
        ("episode", np.uint32),
        ("rank", np.uint32),
    ]
)
_HOST = np.dtype([*_ENTRY, ("peers", np.float32), ("ports", np.float32), ("failures", np.float32)])
_SERVICE = np.dtype([*_ENTRY, ("clients", np.float32), ("failures", np.float32)])

_F = np.float32
Flags = NDArray[np.bool_]

_TABLES = {
    "pairs": _PAIR,
    "channels": _CHANNEL,  # Originator, responder, protocol and port.
    "hosts": _HOST,  # As originators.
    "services": _SERVICE,  # Responder, protocol and port.
}


class Context:
    """One sensor's tables. Memory is taken only as entries are used."""

    def __init__(self) -> None:
        self._tables = _empty_tables(SLOTS)

    def limit(self, slots: int) -> None:
        """Folds the tables in half until they fit. Of two entries that share a slot, the busier stays."""
        for name, table in self._tables.items():
            while len(table) > slots:
                low, high = np.split(table, 2)
                self._tables[name] = table = np.where(low["flows"] >= high["flows"], low, high)

    def fill(self, flows: FlowArrays, records: np.ndarray) -> tuple[Keys, NDArray[np.uint32]]:
        """Fills in the context features, after the flow's own. Returns episodes and ranks within them."""
        tables, (pairs, channels, services) = self._tables, _keys(flows)
        new_peer = _fill_pairs(tables["pairs"], pairs, flows, records)
        new_channel, episodes, ranks = _fill_channels(tables["channels"], channels, flows, records)
        _fill_hosts(tables["hosts"], flows, new_peer, new_channel, records)
        _fill_services(tables["services"], services, flows, new_channel, records)
        return episodes, ranks

    def saved(self) -> State:
        """The entries in use and their slots. A table that is mostly in use is given whole, uncopied."""
        arrays = {"size": np.array(len(self._tables["pairs"]))}
        for name, table in self._tables.items():
            slots = np.flatnonzero(table["tag"])
            if len(slots) > len(table) // 2:
                slots, entries = np.arange(len(table)), table
            else:
                entries = _whole_entries(table)[slots].view(table.dtype)
            arrays |= {f"{name}_slots": slots.astype(np.uint32), name: entries}
        return arrays

    def restore(self, state: State) -> None:
        self._tables = _empty_tables(int(state["size"]))
        for name, table in self._tables.items():
            _whole_entries(table)[state[f"{name}_slots"]] = _whole_entries(state[name])


def _empty_tables(slots: int) -> dict[str, np.ndarray]:
    return {name: np.zeros(slots, entry) for name, entry in _TABLES.items()}


def _whole_entries(table: np.ndarray) -> np.ndarray:
    """A view without fields, which numpy copies many times faster."""
    return table.view(f"V{table.itemsize}")


@njit(inline="always")
def _ticks(seconds: float) -> np.uint32:
    return np.uint32(np.int64(seconds * _TICKS_PER_S))


@njit(inline="always")
def _apart_s(tick: np.uint32, other: np.uint32) -> np.float32:
    return abs(_F(np.int32(tick - other))) * _F(1 / _TICKS_PER_S)


@njit(inline="always")
def _worth(entry: np.record, tick: np.uint32) -> np.float32:
    return min(entry.flows, _F(30)) ** 2 / (_apart_s(tick, entry.tick) + _F(1))


@njit(inline="always")
def _slot(table: np.ndarray, key: np.uint64) -> np.int64:
    """The first of the two slots that the key may use."""
    return np.int64(key & np.uint64(len(table) - 2))


@njit(inline="always")
def _visit(table: np.ndarray, keys: Keys, i: int, end: float) -> tuple[np.record, np.float32, np.float32]:
    """Counts flow `i` in its entry. Returns that, its idle time, and the share of its counts that remains."""
    prefetch(table, _slot(table, keys[min(i + _LOOK_AHEAD, len(keys) - 1)]), 2)
    tag, tick = np.uint32(keys[i] >> np.uint64(32)) | np.uint32(1), _ticks(end)
    slot = _slot(table, keys[i])
    first, second = table[slot], table[slot + 1]
    second_is_weaker = _worth(second, tick) < _worth(first, tick)
    entry = table[slot + ((second.tag == tag) | ((first.tag != tag) & second_is_weaker))]
    known = entry.tag == tag
    idle = _apart_s(tick, entry.tick) if known else _F(np.inf)
    periods = idle * _F(1 / RECENT_S)
    remains = _F(1) / (_F(1) + periods * (_F(1) + periods * _F(0.5)))  # Near exp(-periods), and cheaper.
    entry.tag, entry.tick, entry.flows = tag, tick, entry.flows * remains + _F(1)
    return entry, idle, remains


@njit(inline="always")
def _failed(flow: np.record) -> np.float32:
    return _F((flow.answered == 0) | (flow.refused > 0))


@njit(inline="always")
def _window_codes(
    packets: np.float32, size: np.float32, syns: np.float32, fins: np.float32, seconds: np.float32
) -> tuple[int, int, int, int, int]:
    per_packet = _F(1) / max(packets, _F(1))
    gap_ms = seconds * _F(1000) * per_packet
    return encode(packets), encode(size * per_packet), encode(gap_ms), encode(syns), encode(fins)


@njit(cache=True, nogil=True)
def _keys(flows: FlowArrays) -> tuple[Keys, Keys, Keys]:
    """Each flow's pair, channel and service."""
    pairs, channels, services = (
        np.empty_like(flows.orig),
        np.empty_like(flows.orig),
        np.empty_like(flows.orig),
    )
    for i in range(len(pairs)):
        pairs[i] = mix(flows.orig[i] + flows.resp[i], 0)
        services[i] = mix(flows.resp[i], np.int64(flows.proto[i]) << 16 | flows.resp_p[i])
        channels[i] = mix(flows.orig[i], services[i])
    return pairs, channels, services


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_pairs(table: np.ndarray, keys: Keys, flows: FlowArrays, records: np.ndarray) -> Flags:
    new = np.empty(len(records), np.bool_)
    for i in range(len(records)):
        out = records[i]
        pair, idle, _ = _visit(table, keys, i, flows.end[i])
        new[i] = idle > FAMILIAR_S
        window = np.uint32(np.int64(flows.end[i] * (1 / WINDOW_S)))
        carried = _F((pair.window == window) & (idle < WINDOW_S))
        # A long flow's packets are taken to be spread evenly over its life.
        seconds = _F(flows.end[i] - flows.start[i])
        share = _F(WINDOW_S) / max(seconds, _F(WINDOW_S))
        pair.window = window
        pair.seconds = min(max(seconds, carried * (pair.seconds + min(idle, _F(WINDOW_S)))), _F(WINDOW_S))
        there = np.int64(flows.orig[i] > flows.resp[i])
        back = 1 - there
        packets, size, syns, fins = pair.packets, pair.bytes, pair.syns, pair.fins
        packets[there] = carried * packets[there] + share * _F(flows.orig_pkts[i])
        packets[back] = carried * packets[back] + share * _F(flows.resp_pkts[i])
        size[there] = carried * size[there] + share * _F(flows.orig_ip_bytes[i])
        size[back] = carried * size[back] + share * _F(flows.resp_ip_bytes[i])
        syns[there] = carried * syns[there] + _F(out.orig_syn > 0)
        syns[back] = carried * syns[back] + _F(out.resp_syn > 0)
        fins[there] = carried * fins[there] + _F(out.orig_fin > 0)
        fins[back] = carried * fins[back] + _F(out.resp_fin > 0)
        out.pair_packets, out.pair_packet_size, out.pair_packet_gap, out.pair_syns, out.pair_fins = (
            _window_codes(
                packets[0] + packets[1], size[0] + size[1], syns[0] + syns[1], fins[0] + fins[1], pair.seconds
            )
        )
        out.sent_packets, out.sent_packet_size, out.sent_packet_gap, out.sent_syns, out.sent_fins = (
            _window_codes(packets[there], size[there], syns[there], fins[there], pair.seconds)
        )
        (
            out.received_packets,
            out.received_packet_size,
            out.received_packet_gap,
            out.received_syns,
            out.received_fins,
        ) = _window_codes(packets[back], size[back], syns[back], fins[back], pair.seconds)
    return new


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_channels(
    table: np.ndarray, keys: Keys, flows: FlowArrays, records: np.ndarray
) -> tuple[Flags, Keys, NDArray[np.uint32]]:
    new = np.empty(len(records), np.bool_)
    episodes = np.empty(len(records), np.uint64)
    ranks = np.empty(len(records), np.uint32)
    for i in range(len(records)):
        out = records[i]
        channel, idle, remains = _visit(table, keys, i, flows.end[i])
        new[i] = idle > FAMILIAR_S
        started = _ticks(flows.start[i])
        interval = _apart_s(started, channel.started)
        if remains == 0:
            channel.interval, channel.deviation, channel.rank = 0, 0, 0
        elif channel.interval == 0:
            channel.interval, channel.deviation = interval, interval * _F(0.5)
        else:
            channel.deviation += (abs(interval - channel.interval) - channel.deviation) * _F(0.25)
            channel.interval += (interval - channel.interval) * _F(0.25)
        episode = np.uint32(np.int64(flows.end[i] * (1 / EPISODE_S)))
        channel.rank = channel.rank * (channel.episode == episode) + 1
        channel.started, channel.episode = started, episode
        episodes[i], ranks[i] = mix(keys[i], episode), channel.rank
        out.channel_flows = encode(channel.flows)
        out.channel_interval = encode(channel.interval)
        out.channel_jitter = encode(
            _F(100) * (channel.deviation + _F(0.001)) / (channel.interval + _F(0.001))
        )
    return new, episodes, ranks


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_hosts(
    table: np.ndarray, flows: FlowArrays, new_peer: Flags, new_channel: Flags, records: np.ndarray
) -> None:
    for i in range(len(records)):
        out = records[i]
        host, _, remains = _visit(table, flows.orig, i, flows.end[i])
        host.peers = host.peers * remains + _F(new_peer[i])
        host.ports = host.ports * remains + _F(new_channel[i] & ~new_peer[i])
        host.failures = host.failures * remains + _failed(out)
        out.host_flows = encode(host.flows)
        out.fan_out = encode(host.peers)
        out.port_fan_out = encode(host.ports)
        out.host_failures = encode(_F(100) * host.failures / host.flows)


@njit(cache=True, nogil=True, error_model="numpy")
def _fill_services(
    table: np.ndarray, keys: Keys, flows: FlowArrays, new_channel: Flags, records: np.ndarray
) -> None:
    for i in range(len(records)):
        out = records[i]
        service, _, remains = _visit(table, keys, i, flows.end[i])
        service.clients = service.clients * remains + _F(new_channel[i])
        service.failures = service.failures * remains + _failed(out)
        out.fan_in = encode(service.clients)
        out.service_failures = encode(_F(100) * service.failures / service.flows)

"""Decides which ends of a flow are the site's own.

Zeek knows only the networks that it was told of, and Suricata's flows say nothing. But a sensor stands at its
site's edge, so a conversation in which neither end seems local has an end that is. That end is the one which
talks to many parts of the Internet: a scanner or a popular server talks, within this sensor's view, to one.
"""

from collections.abc import Sequence
from ipaddress import IPv4Network, IPv6Network, collapse_addresses, ip_network

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.addresses import IPV4_MAPPED, Addresses, Network, parse_addresses, within
from zeek_bridge.features.flow import UNSTATED, YES, FlowArrays
from zeek_bridge.features.keys import Keys, mix, number_distinct
from zeek_bridge.features.table import INDEX, Codes
from zeek_bridge.instructions import count_bits
from zeek_bridge.kernels import njit
from zeek_bridge.logs.schema import TCP
from zeek_bridge.state import State

# Zeek's own default is wider: it takes in the carrier, benchmark and documentation ranges, which anonymised
# logs use for the Internet.
PRIVATE = tuple(
    map(
        ip_network,
        ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "169.254.0.0/16", "fc00::/7", "fe80::/10"),
    )
)
# A /24 or /48 is local once it has talked to this many /16s or /32s in a day.
MIN_REGIONS, WINDOW_S = 10, 86400
IDLE_S = 30 * 86400  # A local network that has had no flow for so long may lose its slot.
SLOTS = 1 << 14

_ENTRY = np.dtype(
    [
        ("network", np.uint64),
        ("regions", np.uint64),  # One of 64 bits for each region that it has talked to,
        ("ports", np.uint64),  # and for each port that was tried in vain.
        ("time", np.float64),
        ("local", np.bool_),
    ]
)

_ANSWERED, _IGNORED = -1, -2  # In place of the port that a flow tried in vain.

Flags = NDArray[np.bool_]


class LocalNetworks:
    """One sensor's. Each answer rests on the flows before it, never on where batches were cut."""

    def __init__(self) -> None:
        self._table = np.zeros(SLOTS, _ENTRY)
        self._has_any = False
        self._own = np.empty(0, np.uint64)  # The public /24s and /48s in which a flow has had a local end.

    def resolve(
        self, flows: pl.DataFrame, arrays: FlowArrays, configured: Sequence[Network] = ()
    ) -> tuple[NDArray[np.int64], Flags, Flags]:
        """The rows whose direction may not be as Zeek states it, and whether each of their ends is local.

        `configured` networks take the place of Zeek's word and of inference. Private ranges still count.
        """
        stated = np.stack([arrays.local_orig, arrays.local_resp])
        unplaced = (stated[0] != YES) & (stated[1] != YES)
        doubtful = unplaced | (stated[0] == UNSTATED) | (stated[1] == UNSTATED)
        answered = (arrays.resp_pkts > 0) | (arrays.resp_bytes > 0)
        is_telling = answered | (arrays.proto == TCP)  # Multicasts and broadcasts are not.
        # An inferred network bears on every flow, even one that this very batch reveals.
        rows = np.flatnonzero(doubtful | bool(configured or self._has_any or (unplaced & is_telling).any()))
        if not len(rows):
            return rows, unplaced[:0], unplaced[:0]
        (orig, orig_networks), (resp, resp_networks) = (
            _placed(flows[name], keys, rows, (*PRIVATE, *configured))
            for name, keys in (("orig_h", arrays.orig), ("resp_h", arrays.resp))
        )
        if not configured:
            # A private address that Zeek calls remote, beside one that it calls local, is another site's.
            orig = (stated[0, rows] == YES) | orig & (unplaced[rows] | (stated[0, rows] == UNSTATED))
            resp = (stated[1, rows] == YES) | resp & (unplaced[rows] | (stated[1, rows] == UNSTATED))
            tried = np.where(
                answered, _ANSWERED, np.where(is_telling, arrays.resp_p.astype(np.int32), _IGNORED)
            )
            _infer(self._table, orig_networks, resp_networks, orig, resp, tried[rows], arrays.end[rows])
            self._has_any = bool(self._table["local"].any())
        return rows, orig, resp

    def note_own(self, flows: pl.DataFrame, features: Codes) -> None:
        """Takes resolved flows, for `contain`."""
        for end in ("orig", "resp"):
            addresses = parse_addresses(flows[f"{end}_h"].filter(features[:, INDEX[f"local_{end}"]] > 0))
            networks = _networks(addresses[~within(addresses, PRIVATE)])
            self._own = np.union1d(self._own, networks[networks > 0])[:SLOTS]

    def contain(self, texts: pl.Series, configured: Sequence[Network] = ()) -> Flags:
        """Which addresses are local, for the rows of logs that never say."""
        is_listed = within(addresses := parse_addresses(texts), (*PRIVATE, *configured))
        if configured or not len(self._own):
            return is_listed
        return is_listed | np.isin(_networks(addresses), self._own)

    def inferred(self) -> list[str]:
        numbers = self._table["network"][self._table["local"]].tolist()
        ipv4 = (IPv4Network((number - IPV4_MAPPED, 24)) for number in numbers if number >> 32 == 0xFFFF)
        ipv6 = (IPv6Network((number << 64, 48)) for number in numbers if number >> 32 != 0xFFFF)
        return [*map(str, collapse_addresses(ipv4)), *map(str, collapse_addresses(ipv6))]

    def saved(self) -> State:
        slots = np.flatnonzero(self._table["network"])
        return {"slots": slots, "entries": self._table[slots], "own": self._own}

    def restore(self, state: State) -> None:
        self._table[state["slots"]], self._own = state["entries"], state["own"]
        self._has_any = bool(self._table["local"].any())


def _placed(
    texts: pl.Series, keys: Keys, rows: NDArray[np.int64], local: Sequence[Network]
) -> tuple[Flags, Keys]:
    """Whether each address is in these networks, and its own."""
    numbers, firsts = number_distinct(keys[rows])
    addresses = parse_addresses(texts.gather(rows[firsts]))
    return within(addresses, local)[numbers], _networks(addresses)[numbers]


def _networks(addresses: Addresses) -> Keys:
    """Each /24 or /48, as a number."""
    high, low = addresses.T
    return np.asarray(np.where((high == 0) & (low >> 32 == 0xFFFF), low >> 8 << 8, high >> 16 << 16))


@njit(inline="always")
def _slot(table: np.ndarray, network: np.uint64) -> int:
    """The network's slot or, if it has none, the less valuable of the two that it may use."""
    first = np.int64(mix(network, 0) & np.uint64(SLOTS - 2))
    one, other = table[first], table[first + 1]
    if one.network == network or other.network == network:
        return int(first + (other.network == network))
    return int(first + ((other.local, count_bits(other.regions)) < (one.local, count_bits(one.regions))))


@njit(inline="always")
def _bit(value: np.uint64) -> np.uint64:
    return np.uint64(1) << (mix(value, 0) >> np.uint64(58))


@njit(inline="always")
def _is_local(table: np.ndarray, network: np.uint64, time: float) -> bool:
    entry = table[_slot(table, network)]
    if entry.network != network or not entry.local:
        return False
    entry.time = time
    return True


@njit(inline="always")
def _note_peer(table: np.ndarray, network: np.uint64, peer: np.uint64, tried: int, time: float) -> None:
    """A failed connection counts only on a new port. So scanners from everywhere show a silent host to be
    local, while a flood from forged addresses on one port does not show that of its victim."""
    entry = table[_slot(table, network)]
    if entry.local and abs(time - entry.time) < IDLE_S:  # Both slots hold local networks.
        return
    if entry.network != network or abs(time - entry.time) > WINDOW_S:
        entry.network, entry.regions, entry.ports, entry.time = network, 0, 0, time
    region = peer >> np.uint64(16 if peer >> np.uint64(32) == 0xFFFF else 32)
    if tried != _ANSWERED:
        if entry.ports & _bit(np.uint64(tried)) or entry.regions & _bit(region):
            return
        entry.ports |= _bit(np.uint64(tried))
    entry.regions |= _bit(region)
    entry.local = count_bits(entry.regions) >= MIN_REGIONS


@njit(cache=True, nogil=True)
def _infer(
    table: np.ndarray,
    orig_networks: Keys,
    resp_networks: Keys,
    orig: Flags,
    resp: Flags,
    tried: NDArray[np.int32],
    times: NDArray[np.float64],
) -> None:
    """Adds the inferred networks to `orig` and `resp`, and learns from flows that still have no local end."""
    for i, time in enumerate(times):
        one, other = orig_networks[i], resp_networks[i]
        orig[i] = orig[i] or _is_local(table, one, time)
        resp[i] = resp[i] or _is_local(table, other, time)
        if tried[i] != _IGNORED and one and other and not (orig[i] or resp[i]):
            _note_peer(table, one, other, tried[i], time)
            _note_peer(table, other, one, tried[i], time)

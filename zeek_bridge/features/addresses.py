"""IP addresses as numbers, parsed from their text in a kernel."""

from collections.abc import Sequence
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.instructions import inlined
from zeek_bridge.kernels import njit
from zeek_bridge.texts import end_to_end

Addresses = NDArray[np.uint64]  # Two columns: the high and the low half. IPv4 is mapped to ::ffff:0:0/96.
Network = IPv4Network | IPv6Network

IPV4_MAPPED = 0xFFFF << 32
_DOT, _COLON = ord("."), ord(":")


def parse_addresses(texts: pl.Series) -> Addresses:
    """Text that is no address gives 0."""
    return _parse(*end_to_end(texts))


def within(addresses: Addresses, networks: Sequence[Network]) -> NDArray[np.bool_]:
    return _within(addresses, _prefixes(tuple(networks)))


@lru_cache(maxsize=16)
def _prefixes(networks: tuple[Network, ...]) -> Addresses:
    """For each, the halves of its first address and of its mask."""
    rows = [
        (
            *divmod(int(network.network_address) + IPV4_MAPPED * (network.version == 4), 2**64),
            *divmod(2**128 - network.num_addresses, 2**64),
        )
        for network in networks
    ]
    return np.array(rows, np.uint64).reshape(-1, 4)


@njit(cache=True, nogil=True)
def _within(addresses: Addresses, prefixes: Addresses) -> NDArray[np.bool_]:
    found = np.zeros(len(addresses), np.bool_)
    for high, low, high_mask, low_mask in prefixes:
        for row in range(len(found)):
            found[row] |= (addresses[row, 0] & high_mask == high) & (addresses[row, 1] & low_mask == low)
    return found


@njit(cache=True, nogil=True, boundscheck=True)
def _parse(text: NDArray[np.uint8], ends: NDArray[np.int64]) -> Addresses:
    addresses, groups, start = np.zeros((len(ends), 2), np.uint64), np.zeros(9, np.int64), 0
    for row in range(len(ends)):
        number = _ipv4(text, start, ends[row])
        if number >= 0:
            addresses[row, 1] = IPV4_MAPPED + number
        elif _ipv6(text, start, ends[row], groups):
            for half in range(2):
                a, b, c, d = groups[4 * half : 4 * half + 4]
                addresses[row, half] = a << 48 | b << 32 | c << 16 | d
        start = ends[row]
    return addresses


@inlined
def _ipv4(text: NDArray[np.uint8], start: int, end: int) -> int:
    """Or -1."""
    number, octet, dots = 0, 0, 0
    for at in range(start, end):
        digit = np.int64(text[at]) - ord("0")
        if text[at] == _DOT and dots < 3:
            number, octet, dots = number << 8 | octet, 0, dots + 1
        elif 0 <= digit <= 9 and octet * 10 + digit < 256:
            octet = octet * 10 + int(digit)
        else:
            return -1
    return number << 8 | octet if dots == 3 else -1


@njit(boundscheck=True)
def _ipv6(text: NDArray[np.uint8], start: int, end: int, groups: NDArray[np.int64]) -> bool:
    """Fills the first eight `groups`, and says whether the text was an address."""
    groups[:], count, digits = 0, 0, 0
    gap = -1  # The groups that come before "::".
    for at in range(start, end):
        byte = np.int64(text[at]) | 0x20  # Lower case. Digits and the colon stay as they are.
        if byte == _COLON:
            gap = count if not digits and at > start else gap
            count, digits = count + (digits > 0), 0
        elif digits < 4 and (ord("0") <= byte <= ord("9") or ord("a") <= byte <= ord("f")):
            groups[count], digits = groups[count] * 16 + byte % 16 + 9 * (byte >= ord("a")), digits + 1
        else:
            return False
        if count == 8:
            return False
    count += digits > 0
    if gap >= 0 and count < 8:
        for place in range(count - 1, gap - 1, -1):
            groups[place + 8 - count], groups[place] = groups[place], 0
    return count == 8 or gap >= 0

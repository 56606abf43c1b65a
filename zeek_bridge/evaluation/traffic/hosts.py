"""Blocks of simulated hosts. An address stays an integer until a batch is spelled out."""

from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Address, IPv4Network

import numpy as np
import polars as pl

IPV6 = 1 << 32  # Marks a host's twin address in 2001:db8::/32.

# Nothing here is routed on the Internet. The carrier, benchmark and documentation ranges stand in for it.
LOCAL = tuple(map(IPv4Network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")))
REMOTE = tuple(
    map(IPv4Network, ("100.64.0.0/10", "198.18.0.0/15", "192.0.2.0/24", "198.51.100.0/24", "203.0.113.0/24"))
)


@dataclass(frozen=True)
class Hosts:
    """Consecutive addresses, and how traffic is spread over them."""

    first: str
    count: int = 1
    skew: float = 1.0  # Above 1, the first few are far busier than the rest.
    in_turn: bool = False  # Each is used once before any is used again.
    zipf: float | None = None  # The n-th busiest has a share of n to the minus this, which is above 1.

    def __post_init__(self) -> None:
        first = IPv4Address(self.first)
        room = [int(block[-1]) - int(first) + 1 for block in LOCAL + REMOTE if first in block]
        if not room or not 1 <= self.count <= room[0]:
            raise ValueError(f"{self.count:,} hosts from {first} do not fit in a reserved address range")

    @property
    def base(self) -> int:
        return int(IPv4Address(self.first))

    @property
    def local(self) -> bool:
        return any(IPv4Address(self.first) in block for block in LOCAL)

    def addresses(self) -> list[str]:
        return spell(self.base + np.arange(self.count)).to_list()


# A few sites take most of the visits, and new ones never cease.
INTERNET = Hosts("100.64.0.1", 4_000_000, zipf=1.4)


def trait(addresses: np.ndarray, salt: int) -> np.ndarray:
    """A lasting property of each host, uniform in [0, 1) and the same under every seed."""
    mixed = (addresses.astype(np.uint64) + np.uint64(salt << 33)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return np.asarray((mixed >> np.uint64(11)) / 2.0**53)


def spell(addresses: np.ndarray) -> pl.Series:
    heads, tails = _halves()
    return heads.gather(addresses >> 16) + tails.gather(addresses & 0xFFFF | (addresses >> 32 << 16))


@cache
def _halves() -> tuple[pl.Series, pl.Series]:
    """The text of each upper and lower 16 bits, for IPv4 and then IPv6."""
    dotted = [f"{half >> 8}.{half & 255}" for half in range(1 << 16)]
    hexes = ["", *(f"{half:x}" for half in range(1, 1 << 16))]
    return pl.concat([pl.Series(dotted) + ".", "2001:db8:" + pl.Series(hexes) + "::"]), pl.Series(
        dotted + hexes
    )

"""Decides what a confirmed incident tells the sensors to watch for.

The address at the far end of an attack is often innocent: a scan's victim, or a resolver that everyone uses.
"""

from collections.abc import Container, Iterator
from ipaddress import ip_address
from typing import NamedTuple

import polars as pl

from zeek_bridge.features.table import INDEX
from zeek_bridge.logs.schema import TCP, UDP

RELAY_PORTS = (53, 67, 123, 853, 3128, 5353, 5355)  # Resolvers, time servers and proxies serve anyone.
VICTIM_PORTS = (21, 22, 23, 25, 135, 139, 445, 1433, 2323, 3306, 3389, 5900)  # Logins, and mail for spam.
MAX_CHANNEL_PORTS = 2  # A host that was tried on more is being probed.
SCAN_PATTERNS = ("many hosts", "many ports")


class Indicator(NamedTuple):
    """Traffic to watch for. None is any."""

    kind: str  # "attacker", "server", "channel" or "scan".
    source: str | None = None
    destination: str | None = None
    proto: int | None = None
    port: int | None = None

    @property
    def hostile_address(self) -> str | None:
        return {"attacker": self.source, "server": self.destination}.get(self.kind)


def indicators_of(
    pattern: str, samples: pl.DataFrame, in_ordinary_use: Container[str]
) -> Iterator[Indicator]:
    """Takes one incident's pattern and its sample flows."""
    flows = samples.with_columns(
        pl.col("features").arr.get(INDEX[name]).cast(pl.Boolean).alias(name)
        for name in ("local_orig", "local_resp", "dns")
    )
    if not (host := _single_host(flows.item(0, "orig_h"))):
        return
    if not flows["local_orig"].any():
        # A reply whose question Zeek missed looks like a flow from the resolver.
        if host not in in_ordinary_use and not flows["orig_p"].is_in(RELAY_PORTS).all():
            yield Indicator("attacker", host)
        return
    flows = flows.with_columns(port=pl.when(pl.col("proto").is_in([TCP, UDP])).then("resp_p"))
    if pattern in SCAN_PATTERNS:
        for proto, ports in flows.group_by("proto", maintain_order=True).agg(pl.col("port").unique()).rows():
            yield Indicator("scan", host, None, proto, ports[0] if len(ports) == 1 else None)
    else:
        yield from _channels(host, flows, in_ordinary_use)


def _channels(host: str, flows: pl.DataFrame, in_ordinary_use: Container[str]) -> Iterator[Indicator]:
    is_victim = (
        pl.col("local_resp")
        | pl.col("port").is_null()
        | pl.col("port").is_in(VICTIM_PORTS)
        | (pl.col("port").n_unique().over("resp_h") > MAX_CHANNEL_PORTS)
        # A host goes back to its control server, but tries each victim once.
        | (pl.len().over("resp_h", "port") == 1)
    )
    channels = flows.with_columns(is_victim=is_victim).remove(
        pl.col("dns") | pl.col("port").is_in(RELAY_PORTS)
    )
    distinct = channels.select("resp_h", "proto", "port", "is_victim").unique(maintain_order=True)
    for address, proto, port, victim in distinct.iter_rows():
        if not (peer := _single_host(address)) or address in in_ordinary_use:
            continue
        yield (
            Indicator("channel", host, peer, proto, port)
            if victim
            else Indicator("server", None, peer, proto, port)
        )


def _single_host(text: str) -> str | None:
    """The address spelled anew, so that no log text reaches a rule."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    is_many = address.is_multicast or address.is_unspecified or address.is_reserved
    return None if is_many or "%" in text else str(address)

"""Decides what a confirmed incident tells the sensors to watch for.

The address at the far end of an attack is often innocent: a scan's victim, or a resolver that everyone uses.
"""

from collections import Counter
from collections.abc import Container, Iterator
from functools import lru_cache
from ipaddress import ip_address
from typing import NamedTuple

from zeek_bridge.incidents.places import as_name
from zeek_bridge.incidents.records import Destination, Incident
from zeek_bridge.logs.schema import TCP, UDP

RELAY_PORTS = (53, 67, 123, 853, 3128, 5353, 5355)  # Resolvers, time servers and proxies serve anyone.
VICTIM_PORTS = (21, 22, 23, 25, 135, 139, 445, 1433, 2323, 3306, 3389, 5900)  # Logins, and mail for spam.
MAX_CHANNEL_PORTS = 2  # A host that was tried on more is being probed.
NAME_KINDS = ("dns", "tls", "http")  # Where a name shows. A host may look names up out of the sensor's sight.


class Indicator(NamedTuple):
    """Traffic to watch for. None is any."""

    kind: str  # "attacker", "server", "channel", "scan" or one of NAME_KINDS.
    source: str | None = None
    destination: str | None = None
    proto: int | None = None
    port: int | None = None

    @property
    def hostile_address(self) -> str | None:
        return self.source if self.kind == "attacker" else self.destination if self.kind == "server" else None

    @property
    def hostile_name(self) -> str | None:
        return self.destination if self.kind in NAME_KINDS else None


def indicators_of(incident: Incident, in_ordinary_use: Container[str]) -> Iterator[Indicator]:
    """`in_ordinary_use` holds addresses, and the destinations of findings."""
    destinations = incident.destinations
    if not (host := _single_host(incident.orig_h)):
        return
    if not incident.local:
        # A reply whose question Zeek missed looks like a flow from the resolver.
        if host not in in_ordinary_use and any(
            each.flow["orig_p"] not in RELAY_PORTS for each in destinations
        ):
            yield Indicator("attacker", host)
        return
    if incident.scan:
        yield from _scans(host, [each for each in destinations if not each.finding])
        destinations = [each for each in destinations if each.finding or _is_used(each)]
    ports = Counter(each.address for each in incident.destinations)
    for each in destinations:
        if each.finding and each.channel.destination in in_ordinary_use:
            continue
        is_victim = _is_victim(each, ports[each.address])
        # A look-up's own name may be one of many, as a tunnel's is.
        name = as_name((each.channel.destination if _is_look_up(each) else each.name) or "")
        if name and (_is_relayed(each) or not is_victim):
            yield from (Indicator(kind, None, name) for kind in NAME_KINDS)
        peer = _single_host(each.address)
        if peer and not _is_relayed(each) and each.address not in in_ordinary_use:
            where = peer, each.flow["proto"], _port(each)
            yield Indicator("channel", host, *where) if is_victim else Indicator("server", None, *where)


def _scans(host: str, probed: list[Destination]) -> Iterator[Indicator]:
    for proto in dict.fromkeys(each.flow["proto"] for each in probed):
        ports = {_port(each) for each in probed if each.flow["proto"] == proto}
        yield Indicator("scan", host, None, proto, ports.pop() if len(ports) == 1 else None)


def _is_victim(destination: Destination, ports_tried: int) -> bool:
    if destination.local or _port(destination) in (None, *VICTIM_PORTS):
        return True
    if destination.finding:
        return False
    # A control server answers, or the host goes back to it. A victim may be tried once, and say nothing.
    totals = destination.totals
    return ports_tried > MAX_CHANNEL_PORTS or (totals.flows == 1 and not totals.received_bytes)


def _is_used(destination: Destination) -> bool:
    """Whether it stands out from a scan's targets."""
    return destination.recurs and destination.totals.received_bytes > 0


def _is_look_up(destination: Destination) -> bool:
    return destination.port == 53 or "dns" in (destination.flow["service"] or "").split(",")


def _is_relayed(destination: Destination) -> bool:
    return _port(destination) in RELAY_PORTS or _is_look_up(destination)


def _port(destination: Destination) -> int | None:
    return destination.port if destination.flow["proto"] in (TCP, UDP) else None


@lru_cache(maxsize=4096)
def _single_host(text: str) -> str | None:
    """The address spelled anew, so that no log text reaches a rule."""
    try:
        address = ip_address(text)
    except ValueError:
        return None
    is_many = address.is_multicast or address.is_unspecified or address.is_reserved
    return None if is_many or "%" in text else str(address)

"""Traffic that is not to be reported, or not to be learned from."""

import re
import socket
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.places import as_network, as_place, is_within
from zeek_bridge.incidents.records import Destination
from zeek_bridge.logs.schema import TCP, UDP

MAX_ENTRIES, MAX_REASON = 500, 500


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Covers the flows that meet all its conditions and ended before it expires."""

    id: int | None = None
    source: str | None = None
    destination: str | None = None  # A network, or a name with all the names below it.
    port: int | None = None
    service: str | None = None
    signature_id: int | None = None
    no_report: bool = True
    no_learn: bool = False
    reason: str
    added_at: float = 0.0
    expires_at: float | None = None
    flows: int = 0  # Kept out of incidents so far.

    @property
    def is_by_name(self) -> bool:
        return self.destination is not None and "/" not in self.destination

    def scope(self) -> str:
        """What it covers, in words."""
        below = " and the names below it" * self.is_by_name
        conditions = [
            f"from {self.source or 'any host'}",
            f"to {self.destination or 'anywhere'}{below}",
            f"on port {self.port}" * (self.port is not None),
            f"with service {self.service}" * bool(self.service),
            f"on the channels that signature {self.signature_id} hits" * bool(self.signature_id),
        ]
        return " ".join(filter(None, ["traffic", *conditions]))

    def matches(self, destination: Destination) -> bool:
        """Whether a destination meets the conditions, apart from the signature."""
        flow = destination.flow
        return (
            (not self.destination or destination.is_at(self.destination))
            and (self.expires_at is None or destination.last_seen < self.expires_at)
            and (self.port is None or (flow["resp_p"] == self.port and flow["proto"] in (TCP, UDP)))
            and (not self.service or self.service.lower() in (flow["service"] or "").lower().split(","))
            and (not self.source or is_within(flow["orig_h"], self.source))
        )

    def covers(self) -> pl.Expr:
        """The same over OBSERVED rows, which have no names."""
        if self.is_by_name:
            return pl.lit(False)
        conditions = [pl.col("end") < (float("inf") if self.expires_at is None else self.expires_at)]
        for column, network in (("orig_h", self.source), ("resp_h", self.destination)):
            if network:
                conditions.append(_are_within(pl.col(column), ip_network(network)))
        if self.port is not None:
            conditions += [pl.col("resp_p") == self.port, pl.col("proto").is_in([TCP, UDP])]
        if self.service:
            conditions.append(pl.col("service").str.contains(f"(?i)(?:^|,){self.service}(?:,|$)"))
        return pl.all_horizontal(conditions).fill_null(False)


def checked(entry: Entry) -> Entry:
    """With its networks and its name in their standard spelling."""
    if (entry.source, entry.destination, entry.port, entry.service, entry.signature_id) == (None,) * 5:
        raise UserError("say what to allow, with --from, --to, --port, --service or --signature")
    if not 0 < len(entry.reason.strip()) <= MAX_REASON:
        raise UserError(f"say why with --reason, in at most {MAX_REASON} characters")
    if entry.service is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", entry.service):
        raise UserError(f"{entry.service[:80]!r} is not one of Zeek's service names, such as dns or ssl")
    if entry.source is not None:
        entry = replace(entry, source=as_network(entry.source))
    if entry.destination is not None:
        entry = replace(entry, destination=as_place(entry.destination))
    if entry.is_by_name and entry.no_learn:
        raise UserError("--do-not-learn takes an address or a network, not a name")
    return entry


def unreported_flows(allowlist: Sequence[Entry]) -> pl.Expr | None:
    """Over flows: the id of the first entry that keeps each out of incidents, or null."""
    covering = [
        pl.when(entry.covers()).then(pl.lit(entry.id, pl.Int64))
        for entry in allowlist
        if entry.no_report and entry.signature_id is None and not entry.is_by_name
    ]
    return pl.coalesce(covering) if covering else None


def unlearned(allowlist: Sequence[Entry]) -> tuple[pl.Expr, pl.Expr]:
    """The flows, and the hits, that are not to be learned from."""
    flows, hits = [pl.lit(False)], [pl.lit(False)]
    for entry in allowlist:
        if entry.no_learn and entry.signature_id is None:
            flows.append(entry.covers())
        elif entry.no_learn:
            hits.append(entry.covers() & (pl.col("signature_id") == entry.signature_id))
    return pl.any_horizontal(flows), pl.any_horizontal(hits)


def _are_within(addresses: pl.Expr, network: IPv4Network | IPv6Network) -> pl.Expr:
    if isinstance(network, IPv6Network):
        are_within = partial(_is_between, network[0].packed, network[-1].packed)
        return addresses.map_batches(are_within, pl.Boolean, is_elementwise=True)
    octets = [
        r"\d+" if high - low == 255 else f"(?:{'|'.join(map(str, range(low, high + 1)))})"
        for low, high in zip(network[0].packed, network[-1].packed, strict=True)
    ]
    return addresses.str.contains("^" + r"\.".join(octets) + "$")


def _is_between(lowest: bytes, highest: bytes, addresses: pl.Series) -> pl.Series:
    """IPv6 has too many spellings for a pattern, so each distinct address is parsed."""
    within = []
    for address in addresses.filter(addresses.str.contains(":", literal=True)).unique():
        with suppress(OSError, ValueError):
            if lowest <= socket.inet_pton(socket.AF_INET6, address) <= highest:
                within.append(address)
    return addresses.is_in(pl.Series(within, dtype=pl.String).implode())

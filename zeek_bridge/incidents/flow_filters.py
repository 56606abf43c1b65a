"""The allowlist's entries as conditions over OBSERVED rows."""

import socket
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network

import polars as pl

from zeek_bridge.incidents.allowlist import Entry
from zeek_bridge.logs.schema import TCP, UDP


def covers(entry: Entry) -> pl.Expr:
    """As `Entry.matches`. A flow has no name, and the signature is left to the caller."""
    if entry.is_by_name:
        return pl.lit(False)
    conditions = [pl.col("end") < (float("inf") if entry.expires_at is None else entry.expires_at)]
    for column, network in (("orig_h", entry.source), ("resp_h", entry.destination)):
        if network:
            conditions.append(_are_within(pl.col(column), ip_network(network)))
    if entry.port is not None:
        conditions += [pl.col("resp_p") == entry.port, pl.col("proto").is_in([TCP, UDP])]
    if entry.service:
        conditions.append(pl.col("service").str.contains(f"(?i)(?:^|,){entry.service}(?:,|$)"))
    return pl.all_horizontal(conditions).fill_null(False)


def unreported_flows(allowlist: Sequence[Entry]) -> pl.Expr | None:
    """Over flows: the id of the first entry that keeps each out of incidents, or null."""
    covering = [
        pl.when(covers(entry)).then(pl.lit(entry.id, pl.Int64))
        for entry in allowlist
        if entry.no_report and entry.signature_id is None and not entry.is_by_name
    ]
    return pl.coalesce(covering) if covering else None


def unlearned(allowlist: Sequence[Entry]) -> tuple[pl.Expr, pl.Expr]:
    """The flows, and the hits, that are not to be learned from."""
    flows, hits = [pl.lit(False)], [pl.lit(False)]
    for entry in allowlist:
        if entry.no_learn and entry.signature_id is None:
            flows.append(covers(entry))
        elif entry.no_learn:
            hits.append(covers(entry) & (pl.col("signature_id") == entry.signature_id))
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

"""Lists of hostile addresses and names, as a source of late labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv6Address, ip_network
from math import inf
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.errors import UserError
from zeek_bridge.features.keys import row_key
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.table import INDEX
from zeek_bridge.labels import hostile_names
from zeek_bridge.labels.dates import Dates
from zeek_bridge.labels.matching import MATCHES, NO_MATCHES
from zeek_bridge.labels.sheets import sheet_rows
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS

ADDRESS_ID, NAME_ID = OWN_SIGNATURE_IDS[0] - 1, OWN_SIGNATURE_IDS[0] - 2
SIGNATURES = {ADDRESS_ID: "Listed hostile address", NAME_ID: "Listed hostile name"}
MAX_HOST_BITS = {4: 24, 6: 112}  # No wider network is all hostile.

_NAMES = {
    "address": "(dst|src|dest|source)?(ip|addr|address|ipaddress|indicator|ioc|network|cidr|host)",
    "name": "domain(name)?|hostname|fqdn",
    "first_seen": "first(seen)?|(valid)?from|since|start(date)?|(date)?added|date",
    "last_seen": "last(seen|online)?|(valid)?(until|to)|end(date)?|expires|expiry",
}
_LISTED = ("address", "name")  # Either column may hold either.
_IPV4_MAPPED = 0xFFFF << 32
# `network` is an address as a number, less its last `host_bits`.
_ENTRIES = pl.Schema({"network": pl.UInt128, "host_bits": pl.UInt8, "since": pl.Float64, "until": pl.Float64})
_Entry = tuple[int, int, float, float] | tuple[str, float, float]  # As _ENTRIES, or for a name.


class HostileList:
    def __init__(self, entries: pl.DataFrame, names: pl.DataFrame) -> None:
        self.names = hostile_names.HostileNames(names)
        self._by_width = entries.partition_by("host_bits")

    @classmethod
    def read(cls, files: Sequence[Path], since: float | None = None, until: float | None = None) -> Self:
        """`since` and `until` bound every entry, and date those that have no dates."""
        rows = [entry for file in files for entry in _entries(file, since)]
        bounded = pl.col("since").clip(since or 0), pl.col("until").clip(None, until or inf)
        addresses, names = (
            pl.DataFrame([row for row in rows if len(row) == len(schema)], schema, orient="row")
            for schema in (_ENTRIES, hostile_names.ENTRIES)
        )
        return cls(addresses.with_columns(bounded), names.with_columns(bounded))

    def counts(self) -> dict[str, int]:
        return {"addresses_listed": sum(map(len, self._by_width)), "names_listed": len(self.names.entries)}

    def match(self, flows: Observations) -> pl.DataFrame:
        """MATCHES of the flows that were to or from an address, or asked for a name, while it was listed."""
        found = [NO_MATCHES]
        if self._by_width:
            found.append(_as_matches(flows, self._with_addresses(flows), ADDRESS_ID))
        if len(self.names.entries):
            found.append(_as_matches(flows, np.flatnonzero(self.names.take(flows.flows["uid"])), NAME_ID))
        return pl.concat(found)

    def _with_addresses(self, flows: Observations) -> NDArray[np.int64]:
        """The site's own hosts never match.

        Most of their traffic is innocent even when they are infected, and public block lists include the
        private networks.
        """
        rows = flows.flows.with_columns(end=flows.end).with_row_index()
        remote = pl.concat(
            rows.select("index", "ts", "end", address=f"{side}_h").filter(
                flows.features[:, INDEX[f"local_{side}"]] == 0
            )
            for side in ("orig", "resp")
        )
        listed = remote.join(self._listings(remote["address"].unique()), on="address")
        during = listed.filter(pl.col("end") >= pl.col("since"), pl.col("ts") < pl.col("until"))
        return np.unique(during["index"].to_numpy())

    def _listings(self, addresses: pl.Series) -> pl.DataFrame:
        numbers = _numbers(addresses)
        return pl.concat(
            pl.DataFrame(addresses)
            .with_columns(network=numbers // pl.Series([1 << entries.item(0, "host_bits")], dtype=pl.UInt128))
            .join(entries, on="network")
            for entries in self._by_width
        )


def _as_matches(flows: Observations, rows: NDArray[np.int64], signature_id: int) -> pl.DataFrame:
    matches = flows.take(rows).with_columns(
        alert_ts="ts", signature_id=pl.lit(signature_id, pl.Int64), signature=pl.lit(SIGNATURES[signature_id])
    )
    return matches.with_columns(alert=row_key("uid", "signature_id"))[MATCHES.names()]


def _numbers(addresses: pl.Series) -> pl.Series:
    """Null for text that is no address."""
    octets = addresses.str.splitn(".", 4).struct.unnest().cast(pl.UInt8, strict=False).cast(pl.Int64)
    a, b, c, d = octets
    numbers = ((a * 256 + b) * 256 + c) * 256 + d + _IPV4_MAPPED
    ipv6 = addresses.str.contains(":", literal=True).arg_true()
    return numbers.cast(pl.UInt128).scatter(
        ipv6, pl.Series(map(_ipv6_number, addresses[ipv6]), dtype=pl.UInt128)
    )


def _ipv6_number(text: str) -> int | None:
    with suppress(ValueError):
        return int(IPv6Address(text))
    return None


def _entries(file: Path, since: float | None) -> Iterator[_Entry]:
    rows = sheet_rows(file, _NAMES, keys=_LISTED)
    if not rows:
        raise UserError(f"{file} lists no address or name")
    dates = Dates(row.get(name, "") for _, row in rows for name in ("first_seen", "last_seen"))
    for line, row in rows:
        try:
            for text in [row[column].replace("[.]", ".") for column in _LISTED if row.get(column)] or [""]:
                if name := hostile_names.as_name(text):
                    yield name, *_period(row, dates, since or 0.0)  # Names seldom change hands.
                else:
                    yield *_network(text), *_period(row, dates, since)
        except ValueError as error:
            raise UserError(f"{file}, line {line}: {error}") from error


def _period(row: dict[str, str], dates: Dates, since: float | None) -> tuple[float, float]:
    first = dates.span(row["first_seen"])[0] if row.get("first_seen") else since
    last = dates.span(row["last_seen"])[1] if row.get("last_seen") else inf
    if first is None:
        raise ValueError("addresses change hands, so say since when: in a first_seen column, or with --since")
    if row.get("first_seen") and last <= first:
        raise ValueError(f"last_seen {row['last_seen']!r} is before first_seen {row['first_seen']!r}")
    return first, last


def _network(text: str) -> tuple[int, int]:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not an address, a network or a name") from None
    if (host_bits := network.max_prefixlen - network.prefixlen) > MAX_HOST_BITS[network.version]:
        raise ValueError(f"the network {network} is too wide to be all hostile")
    return (int(network.network_address) + _IPV4_MAPPED * (network.version == 4)) >> host_bits, host_bits

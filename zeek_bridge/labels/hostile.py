"""Lists of hostile addresses with dates, as a source of late labels."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from ipaddress import IPv6Address, ip_network
from math import inf
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.features.keys import row_key
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.table import INDEX
from zeek_bridge.labels.dates import Dates
from zeek_bridge.labels.matching import MATCHES, NO_MATCHES
from zeek_bridge.labels.sheets import sheet_rows
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS

SIGNATURE_ID, SIGNATURE = OWN_SIGNATURE_IDS[0] - 1, "Listed hostile address"
MAX_HOST_BITS = {4: 24, 6: 112}  # No wider network is all hostile.

_NAMES = {
    "address": "(dst|src|dest|source)?(ip|addr|address|ipaddress|indicator|ioc|network|cidr|host)",
    "first_seen": "first(seen)?|(valid)?from|since|start(date)?|(date)?added|date",
    "last_seen": "last(seen|online)?|(valid)?(until|to)|end(date)?|expires|expiry",
}
_IPV4_MAPPED = 0xFFFF << 32
# `network` is an address as a number, less its last `host_bits`.
_ENTRIES = pl.Schema({"network": pl.UInt128, "host_bits": pl.UInt8, "since": pl.Float64, "until": pl.Float64})
_Entry = tuple[int, int, float, float]


class HostileList:
    def __init__(self, entries: pl.DataFrame) -> None:
        self._by_width = entries.partition_by("host_bits")

    @classmethod
    def read(cls, files: Sequence[Path], since: float | None = None, until: float | None = None) -> Self:
        """`since` and `until` bound every entry, and date those that have no dates."""
        frames = [pl.DataFrame(list(_entries(file, since)), _ENTRIES, orient="row") for file in files]
        entries = pl.concat([_ENTRIES.to_frame(), *frames])
        return cls(
            entries.with_columns(pl.col("since").clip(since or 0), pl.col("until").clip(None, until or inf))
        )

    def __len__(self) -> int:
        return sum(map(len, self._by_width))

    def match(self, flows: Observations) -> pl.DataFrame:
        """MATCHES of the flows to or from an address while it was listed.

        The site's own hosts never match: most of their traffic is innocent even when they are infected, and
        public block lists include the private networks.
        """
        if not self._by_width:
            return NO_MATCHES
        rows = flows.flows.with_columns(end=flows.end).with_row_index()
        remote = pl.concat(
            rows.select("index", "ts", "end", address=f"{side}_h").filter(
                flows.features[:, INDEX[f"local_{side}"]] == 0
            )
            for side in ("orig", "resp")
        )
        listed = remote.join(self._listings(remote["address"].unique()), on="address")
        during = listed.filter(pl.col("end") >= pl.col("since"), pl.col("ts") < pl.col("until"))
        matches = flows.take(np.unique(during["index"].to_numpy())).with_columns(
            alert=row_key("uid"),
            alert_ts="ts",
            signature_id=pl.lit(SIGNATURE_ID, pl.Int64),
            signature=pl.lit(SIGNATURE),
        )
        return matches[MATCHES.names()]

    def _listings(self, addresses: pl.Series) -> pl.DataFrame:
        numbers = _numbers(addresses)
        return pl.concat(
            pl.DataFrame(addresses)
            .with_columns(network=numbers // pl.Series([1 << entries.item(0, "host_bits")], dtype=pl.UInt128))
            .join(entries, on="network")
            for entries in self._by_width
        )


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
    rows = sheet_rows(file, _NAMES)
    if not rows:
        raise UserError(f"{file} lists no address")
    dates = Dates(row.get(name, "") for _, row in rows for name in ("first_seen", "last_seen"))
    for line, row in rows:
        try:
            yield *_network(row.get("address", "")), *_period(row, dates, since)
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
        network = ip_network(text.replace("[.]", "."), strict=False)
    except ValueError:
        raise ValueError(f"{text[:80]!r} is not an address or a network") from None
    if (host_bits := network.max_prefixlen - network.prefixlen) > MAX_HOST_BITS[network.version]:
        raise ValueError(f"the network {network} is too wide to be all hostile")
    return (int(network.network_address) + _IPV4_MAPPED * (network.version == 4)) >> host_bits, host_bits

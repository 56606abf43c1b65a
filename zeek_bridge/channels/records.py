"""Turns dns, ssl and http rows into the records that the channel kernel follows."""

from collections.abc import Callable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.channels import traits
from zeek_bridge.channels.memory import Memory, find, take
from zeek_bridge.channels.names import Domains, domains_of, networks_of
from zeek_bridge.channels.rows import Rows
from zeek_bridge.channels.signs import BIT, OF_NAME
from zeek_bridge.features.keys import Keys, mix, repeats, text_keys
from zeek_bridge.features.observer import rows_of
from zeek_bridge.kernels import njit
from zeek_bridge.logs.schema import X509, Details

LOOKUP, ANSWER, HANDSHAKE, REQUEST = range(4)
STUDIED_RECORDS = 8  # Only the first few of a channel are worth working out traits for.
MAX_CERTIFICATES, MAX_ANSWERS = 50_000, 16
LONG_NAME_BYTES = 24  # Before the domain. Tunnels need room for their data.

RECORD = np.dtype(
    [
        ("ts", np.float64),
        *((name, np.uint64) for name in ("host", "address", "connection", "destination", "suffix")),
        ("network", np.uint64),
        ("row", np.int64),  # 0 unless it was studied, and only then has it traits.
        ("signs", np.int64),
        ("traits", np.uint64, len(traits.REQUEST_TRAITS)),  # A look-up has only its name.
        ("port", np.uint16),
        ("kind", np.uint8),
        *((name, np.bool_) for name in ("is_inward", "is_proxied", "has_failed", "is_long")),
    ],
    align=True,
)

IsLocal = Callable[[pl.Series], NDArray[np.bool_]]  # Of addresses.

_IS_PROXIED = (pl.col("method") == "CONNECT") | pl.col("uri").str.starts_with("http")
_IS_PUBLIC = ~pl.col("query").str.contains(r"\.(?:arpa|local|lan|internal|home|corp|localdomain)$")


class RecordMaker:
    """`rows` gets the rows that a finding may have to show."""

    def __init__(self, rows: dict[str, Rows], is_local: IsLocal) -> None:
        self._rows, self._is_local = rows, is_local
        self.has_seen_proxy = False
        self.certificates = X509.to_frame().drop("sensor", "ts")  # Zeek logs each only once a day.

    def records(self, details: Details, memory: Memory) -> np.ndarray:
        """Not in order of time. Nothing is studied of destinations that are popular by now."""
        if len(details.x509):
            known = pl.concat([self.certificates, details.x509[self.certificates.columns]])
            latest = known.filter(pl.col("certificate").is_last_distinct()).tail(MAX_CERTIFICATES)
            self.certificates = latest.with_columns_seq(pl.col(pl.String) + "")
        makers = (self._lookups, details.dns), (self._handshakes, details.ssl), (self._requests, details.http)
        return joined([make(rows, memory) for make, rows in makers if len(rows)])

    def _lookups(self, dns: pl.DataFrame, memory: Memory) -> np.ndarray:
        domains = domains_of(dns.select_seq(pl.when(_IS_PUBLIC).then("query")).to_series())
        lookups = _begun(dns, LOOKUP, domains)
        lookups["has_failed"] = (dns["rcode"] == "NXDOMAIN").fill_null(False).to_numpy()
        lookups["is_long"] = domains.start > LONG_NAME_BYTES
        studied = np.flatnonzero(_unpopular(memory.destinations, domains.key) & (domains.key != 0))
        kept = rows_of(dns, studied)
        lookups["row"][studied], lookups["traits"][studied, 0] = (
            self._rows["dns"].add(kept),
            text_keys(kept["query"]),
        )

        answered = dns["answers"].str.split(",").list.head(MAX_ANSWERS)
        owners = np.repeat(np.arange(len(dns)), answered.list.len().fill_null(0).to_numpy())
        addresses = text_keys(answered.drop_nulls().explode())
        named = domains.key[owners] != 0
        answers = take(lookups, owners[named])
        answers["kind"], answers["address"] = ANSWER, addresses[named]
        return joined([lookups, answers])

    def _handshakes(self, ssl: pl.DataFrame, memory: Memory) -> np.ndarray:
        records = _begun(ssl, HANDSHAKE, domains_of(ssl["server_name"]))
        records["is_inward"] = self._is_local(ssl["resp_h"])
        studied = _worth_studying(records, memory)
        rows = rows_of(ssl, studied).join(self.certificates, "certificate", "left", maintain_order="left")
        rows = rows.with_columns_seq(pl.coalesce(name, f"{name}_right") for name in ("subject", "issuer"))
        rows = rows.drop("subject_right", "issuer_right").with_columns_seq(**traits.HANDSHAKE_TRAITS)
        self._study(records, studied, "ssl", rows, [*traits.HANDSHAKE_TRAITS], traits.HANDSHAKE_SIGNS)
        return take(records, np.flatnonzero(self._is_local(ssl["orig_h"])))

    def _requests(self, http: pl.DataFrame, memory: Memory) -> np.ndarray:
        records = _begun(http, REQUEST, domains_of(http["host"]))
        records["is_inward"] = self._is_local(http["resp_h"])
        proxied = http.select_seq(_IS_PROXIED.fill_null(False)).to_series().to_numpy()
        records["is_proxied"] = proxied
        self.has_seen_proxy |= bool(proxied.any())
        if len(by_address := np.flatnonzero(proxied & (records["destination"] == 0))):
            records["address"][by_address] = text_keys(http["host"].gather(by_address))
        studied = _worth_studying(records, memory)
        studied = studied[http["method"].gather(studied).is_not_null().to_numpy()]  # Or else half was missed.
        rows = rows_of(http, studied).with_columns_seq(**traits.REQUEST_PARTS)
        rows = rows.with_columns_seq(**traits.REQUEST_TRAITS)
        self._study(records, studied, "http", rows, [*traits.REQUEST_TRAITS], traits.REQUEST_SIGNS)
        # A tunnel's own request has no path, and never a referrer.
        tunnels = studied[(rows["method"] == "CONNECT").to_numpy()]
        records["signs"][tunnels] &= BIT.address_host | BIT.no_agent | OF_NAME
        records["traits"][tunnels, traits.AGENT + 1 :] = 0
        return take(
            records, np.flatnonzero(self._is_local(http["orig_h"]) & (proxied | ~records["is_inward"]))
        )

    def _study(
        self,
        records: np.ndarray,
        studied: NDArray[np.int64],
        log: str,
        rows: pl.DataFrame,
        kinds: list[str],
        signs: dict[int, pl.Expr],
    ) -> None:
        records["row"][studied] = self._rows[log].add(rows.drop(*traits.REQUEST_PARTS, strict=False))
        records["signs"][studied] |= rows.select_seq(traits.as_bits(signs)).to_series().to_numpy()
        records["network"][studied] = networks_of(rows["resp_h"])
        for place, kind in enumerate(kinds):
            keys = text_keys(rows[kind]) + np.uint64(traits.KINDS.index(kind))
            records["traits"][studied, place] = keys * rows[kind].is_not_null().to_numpy()


def joined(parts: list[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`, which is many times slower on records than on their bytes."""
    return np.concatenate([part.view(_BYTES) for part in [np.empty(0, RECORD), *parts]]).view(RECORD)


_BYTES = np.dtype(f"V{RECORD.itemsize}")


def _begun(rows: pl.DataFrame, kind: int, domains: Domains) -> np.ndarray:
    records = np.zeros(len(rows), RECORD)
    hosts, addresses = text_keys(rows["orig_h"]), text_keys(rows["resp_h"])
    ports = rows["resp_p"].to_numpy()
    records["connection"] = socket_keys(hosts, rows["orig_p"].to_numpy(), addresses, ports)
    records["ts"], records["host"], records["address"] = rows["ts"].to_numpy(), hosts, addresses
    records["destination"], records["suffix"] = domains.key, domains.suffix
    records["port"], records["kind"], records["signs"] = ports, kind, domains.signs
    return records


@njit(inline="always")
def socket_key(host: np.uint64, host_port: np.uint16, address: np.uint64, port: np.uint16) -> np.uint64:
    return mix(mix(host, host_port) + address, port)


@njit(cache=True, nogil=True)
def socket_keys(
    hosts: Keys, host_ports: NDArray[np.uint16], addresses: Keys, ports: NDArray[np.uint16]
) -> Keys:
    keys = np.empty(len(hosts), np.uint64)
    for i in range(len(keys)):
        keys[i] = socket_key(hosts[i], host_ports[i], addresses[i], ports[i])
    return keys


def _worth_studying(records: np.ndarray, memory: Memory) -> NDArray[np.int64]:
    """The kernel takes no more than these, however the logs were cut into batches."""
    names, addresses = records["destination"].copy(), records["address"].copy()
    may_be_forged = _unknown(memory.addresses, addresses) & ~records["is_inward"]
    rows = np.flatnonzero(_unpopular(memory.destinations, names) | may_be_forged)
    rows = rows[np.argsort(records["ts"][rows], kind="stable")]
    where = names[rows] + addresses[rows] * (may_be_forged[rows] | (names[rows] == 0))
    channels = where * np.uint64(3) + records["host"][rows] + records["port"][rows]
    return np.sort(rows[repeats(channels) < STUDIED_RECORDS])


@njit(cache=True, nogil=True)
def _unpopular(destinations: np.ndarray, keys: Keys) -> NDArray[np.bool_]:
    unpopular = np.empty(len(keys), np.bool_)
    for i, key in enumerate(keys):
        unpopular[i] = not find(destinations, key).is_popular
    return unpopular


@njit(cache=True, nogil=True)
def _unknown(table: np.ndarray, keys: Keys) -> NDArray[np.bool_]:
    unknown = np.empty(len(keys), np.bool_)
    for i, key in enumerate(keys):
        unknown[i] = not find(table, key).key
    return unknown

"""Turns dns, ssl and http rows into the records that the channel kernel follows."""

from collections.abc import Callable
from typing import NamedTuple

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
from zeek_bridge.texts import copied
from zeek_bridge.threads import side_by_side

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

Flags = NDArray[np.bool_]
IsLocal = Callable[[pl.Series], Flags]  # Of addresses.

_IS_PROXIED = (pl.col("method") == "CONNECT") | pl.col("uri").str.starts_with("http")
_IS_PUBLIC = ~pl.col("query").str.contains(r"\.(?:arpa|local|lan|internal|home|corp|localdomain)$")


class Records(NamedTuple):
    """Moving records would cost more than following them, so they stay where they were made."""

    entries: np.ndarray  # Of RECORD.
    order: NDArray[np.int64]  # The places of those that are still to be followed, by time.

    @classmethod
    def none(cls) -> "Records":
        return cls(np.empty(0, RECORD), np.empty(0, np.int64))

    def column(self, name: str) -> np.ndarray:
        return self.entries[name][self.order]


class RecordMaker:
    """`rows` gets the rows that a finding may have to show."""

    def __init__(self, rows: dict[str, Rows], is_local: IsLocal) -> None:
        self._rows, self._is_local = rows, is_local
        self.has_seen_proxy = False
        self.certificates = X509.to_frame().drop("sensor", "ts")  # Zeek logs each only once a day.

    def records(self, earlier: Records, details: Details, memory: Memory) -> Records:
        """Those of the details with the earlier ones. Nothing is studied of destinations that are popular."""
        if len(details.x509):
            known = pl.concat([self.certificates, details.x509[self.certificates.columns]])
            latest = known.filter(pl.col("certificate").is_last_distinct()).tail(MAX_CERTIFICATES)
            self.certificates = copied(latest)
        dns, ssl, http = details.dns, details.ssl, details.http
        owners, addresses = _answers(dns)
        ends = np.cumsum([len(earlier.order), len(dns), len(owners), len(ssl), len(http)])
        entries, is_followed = np.zeros(ends[-1], RECORD), np.ones(ends[-1], np.bool_)
        kept, lookups, answers, handshakes, requests = map(slice, [0, *ends], ends)

        def fill_handshakes() -> None:
            take(*earlier, entries[kept])
            if len(ssl):
                is_followed[handshakes] = self._fill_handshakes(entries[handshakes], ssl, memory)

        def fill_others() -> None:
            if len(dns):
                self._fill_lookups(entries[lookups], dns, memory)
                is_followed[answers] = _fill_answers(entries[answers], entries[lookups], owners, addresses)
            if len(http):
                is_followed[requests] = self._fill_requests(entries[requests], http, memory)

        side_by_side(fill_handshakes, fill_others, rows=len(ssl))
        looked_up = dns["ts"].to_numpy()
        times = np.concatenate([earlier.column("ts"), looked_up, looked_up[owners], ssl["ts"], http["ts"]])
        order = np.argsort(times, kind="stable")
        return Records(entries, order[is_followed[order]])

    def _fill_lookups(self, lookups: np.ndarray, dns: pl.DataFrame, memory: Memory) -> None:
        domains = domains_of(dns.select_seq(pl.when(_IS_PUBLIC).then("query")).to_series())
        _begin(lookups, dns, LOOKUP, domains)
        lookups["has_failed"] = (dns["rcode"] == "NXDOMAIN").fill_null(False).to_numpy()
        lookups["is_long"] = domains.start > LONG_NAME_BYTES
        studied = np.flatnonzero(_unpopular(memory.destinations, domains.key) & (domains.key != 0))
        kept = rows_of(dns, studied)
        lookups["row"][studied] = self._rows["dns"].add(kept)
        lookups["traits"][studied, 0] = text_keys(kept["query"])

    def _fill_handshakes(self, records: np.ndarray, ssl: pl.DataFrame, memory: Memory) -> Flags:
        """Returns which are to be followed, as the next two do."""
        _begin(records, ssl, HANDSHAKE, domains_of(ssl["server_name"]))
        records["is_inward"] = self._is_local(ssl["resp_h"])
        studied = _worth_studying(records, memory)
        rows = rows_of(ssl, studied).join(self.certificates, "certificate", "left", maintain_order="left")
        rows = rows.with_columns_seq(pl.coalesce(name, f"{name}_right") for name in ("subject", "issuer"))
        rows = rows.drop("subject_right", "issuer_right").with_columns_seq(**traits.HANDSHAKE_TRAITS)
        self._study(records, studied, "ssl", rows, [*traits.HANDSHAKE_TRAITS], traits.HANDSHAKE_SIGNS)
        return self._is_local(ssl["orig_h"])

    def _fill_requests(self, records: np.ndarray, http: pl.DataFrame, memory: Memory) -> Flags:
        _begin(records, http, REQUEST, domains_of(http["host"]))
        records["is_inward"] = is_inward = self._is_local(http["resp_h"])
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
        return np.asarray(self._is_local(http["orig_h"]) & (proxied | ~is_inward))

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


def _answers(dns: pl.DataFrame) -> tuple[NDArray[np.int64], Keys]:
    """The row of each answer, and its key."""
    answered = dns["answers"].str.split(",").list.head(MAX_ANSWERS)
    owners = np.repeat(np.arange(len(dns)), answered.list.len().fill_null(0).to_numpy())
    return owners, text_keys(answered.drop_nulls().explode())


@njit(cache=True, nogil=True)
def _fill_answers(
    answers: np.ndarray, lookups: np.ndarray, owners: NDArray[np.int64], addresses: Keys
) -> Flags:
    is_named = np.empty(len(answers), np.bool_)
    for i in range(len(answers)):
        answers[i] = lookups[owners[i]]
        answers[i].kind, answers[i].address, is_named[i] = ANSWER, addresses[i], answers[i].destination != 0
    return is_named


def _begin(records: np.ndarray, rows: pl.DataFrame, kind: int, domains: Domains) -> None:
    times, host_ports, ports = (rows[name].to_numpy(writable=True) for name in ("ts", "orig_p", "resp_p"))
    _fill(
        records, kind, times, text_keys(rows["orig_h"]), host_ports, text_keys(rows["resp_h"]), ports, domains
    )


@njit(inline="always")
def socket_key(host: np.uint64, host_port: np.uint16, address: np.uint64, port: np.uint16) -> np.uint64:
    return mix(mix(host, host_port) + address, port)


@njit(cache=True, nogil=True)
def _fill(
    records: np.ndarray,
    kind: int,
    times: NDArray[np.float64],
    hosts: Keys,
    host_ports: NDArray[np.uint16],
    addresses: Keys,
    ports: NDArray[np.uint16],
    domains: Domains,
) -> None:
    for i in range(len(records)):
        record = records[i]
        record.kind, record.ts, record.host = kind, times[i], hosts[i]
        record.address, record.port = addresses[i], ports[i]
        record.connection = socket_key(hosts[i], host_ports[i], addresses[i], ports[i])
        record.destination, record.suffix, record.signs = domains.key[i], domains.suffix[i], domains.signs[i]


def _worth_studying(records: np.ndarray, memory: Memory) -> NDArray[np.int64]:
    """The kernel takes no more than these, however the logs were cut into batches."""
    rows, channels = _maybe_followed(records, memory)
    order = np.argsort(records["ts"][rows], kind="stable")
    return np.sort(rows[order][repeats(channels[order]) < STUDIED_RECORDS])


@njit(cache=True, nogil=True)
def _maybe_followed(records: np.ndarray, memory: Memory) -> tuple[NDArray[np.int64], Keys]:
    """The records whose name is not popular or may be forged, and a key for the channel of each."""
    rows, channels, count = np.empty(len(records), np.int64), np.empty(len(records), np.uint64), 0
    for i in range(len(records)):
        record = records[i]
        may_be_forged = not (record.is_inward or find(memory.addresses, record.address).key)
        if may_be_forged or not find(memory.destinations, record.destination).is_popular:
            where = record.destination + record.address * np.uint64(may_be_forged or not record.destination)
            rows[count], channels[count] = i, where * np.uint64(3) + record.host + np.uint64(record.port)
            count += 1
    return rows[:count], channels[:count]


@njit(cache=True, nogil=True)
def _unpopular(destinations: np.ndarray, keys: Keys) -> NDArray[np.bool_]:
    unpopular = np.empty(len(keys), np.bool_)
    for i, key in enumerate(keys):
        unpopular[i] = not find(destinations, key).is_popular
    return unpopular

"""Traffic that is not to be reported, or not to be learned from."""

import json
import re
import socket
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from ipaddress import IPv4Network, IPv6Network, ip_network

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.logs.schema import TCP, UDP

MAX_ENTRIES, MAX_REASON = 500, 500

# The fields of a flow that an entry can ask about.
_ASKED = pl.Schema(
    {
        "orig_h": pl.String,
        "resp_h": pl.String,
        "resp_p": pl.UInt16,
        "proto": pl.UInt8,
        "service": pl.String,
        "end": pl.Float64,
    }
)
_ASKED_JSON = ", ".join(f"json_extract(flow, '$.{name}')" for name in _ASKED)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Covers the flows that meet all its conditions and ended before it expires."""

    id: int | None = None
    source: str | None = None
    destination: str | None = None
    port: int | None = None
    service: str | None = None
    signature_id: int | None = None
    no_report: bool = True
    no_learn: bool = False
    reason: str
    added_at: float = 0.0
    expires_at: float | None = None
    flows: int = 0  # Kept out of incidents so far.

    def covers(self) -> pl.Expr:
        """Over OBSERVED rows. The signature is left to the caller, for a flow has none."""
        conditions = [pl.col("end") < (float("inf") if self.expires_at is None else self.expires_at)]
        for column, network in (("orig_h", self.source), ("resp_h", self.destination)):
            if network:
                conditions.append(_is_within(pl.col(column), ip_network(network)))
        if self.port is not None:
            conditions += [pl.col("resp_p") == self.port, pl.col("proto").is_in([TCP, UDP])]
        if self.service:
            conditions.append(pl.col("service").str.contains(f"(?i)(?:^|,){self.service}(?:,|$)"))
        return pl.all_horizontal(conditions).fill_null(False)


def entries(db: sqlite3.Connection) -> list[Entry]:
    rows = db.execute("SELECT * FROM allowlist ORDER BY id")
    return [
        replace(Entry(**row), no_report=bool(row["no_report"]), no_learn=bool(row["no_learn"]))
        for row in rows
    ]


def add(db: sqlite3.Connection, entry: Entry) -> int:
    if (entry.source, entry.destination, entry.port, entry.service, entry.signature_id) == (None,) * 5:
        raise UserError("say what to allow, with --from, --to, --port, --service or --signature")
    if not 0 < len(entry.reason.strip()) <= MAX_REASON:
        raise UserError(f"say why with --reason, in at most {MAX_REASON} characters")
    if entry.service is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", entry.service):
        raise UserError(f"{entry.service[:80]!r} is not one of Zeek's service names, such as dns or ssl")
    if len(entries(db)) >= MAX_ENTRIES:
        raise UserError(f"the allowlist is full at {MAX_ENTRIES} entries; remove some with `allow --remove`")
    networks = {"source": _network(entry.source), "destination": _network(entry.destination)}
    row = asdict(replace(entry, added_at=time.time())) | networks
    query = f"INSERT INTO allowlist ({', '.join(row)}) VALUES (:{', :'.join(row)}) RETURNING id"
    return db.execute(query, row).fetchall()[0]["id"]


def remove(db: sqlite3.Connection, id: int) -> None:
    if not db.execute("DELETE FROM allowlist WHERE id = ?", (id,)).rowcount:
        raise UserError(f"the allowlist has no entry {id}; `allow` lists them")


def unreported_flows(allowlist: Sequence[Entry]) -> pl.Expr | None:
    """Over flows: the id of the first entry that keeps each out of incidents, or null."""
    covering = [
        pl.when(entry.covers()).then(pl.lit(entry.id, pl.Int64))
        for entry in allowlist
        if entry.no_report and entry.signature_id is None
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


def apply_to_stored(db: sqlite3.Connection, serials: Sequence[int] | None = None) -> None:
    """Marks the incidents, all or some, whose sample flows are all covered, and unmarks the others.

    A signature covers an incident's flows only if every signature that hit the incident is allowed.
    """
    chosen = "(?1 = 'null' OR serial IN (SELECT value FROM json_each(?1)))", (json.dumps(serials),)
    allowlist = [entry for entry in entries(db) if entry.no_report]
    db.execute(f"UPDATE incidents SET allowed_by = NULL WHERE allowed_by AND {chosen[0]}", chosen[1])
    if not allowlist:
        return
    rows = db.execute(
        f"SELECT id, signatures, {_ASKED_JSON} FROM incidents JOIN incident_flows ON incident = id"
        f" WHERE {chosen[0]}",
        chosen[1],
    )
    flows = pl.DataFrame(list(map(tuple, rows)), {"id": str, "signatures": str, **_ASKED}, orient="row")
    hit_by = pl.col("signatures").str.json_decode(pl.List(pl.Int64))
    allowed = [entry.signature_id for entry in allowlist if entry.signature_id is not None]
    only_allowed = hit_by.list.eval(pl.element().is_in(allowed)).list.all()
    covering = pl.coalesce(
        pl.when(
            entry.covers(),
            entry.signature_id is None or only_allowed & hit_by.list.contains(entry.signature_id),
        ).then(entry.id)
        for entry in allowlist
    )
    covered = (
        flows.select("id", entry=covering)
        .group_by("id")
        .agg(pl.when(pl.col("entry").null_count() == 0).then(pl.col("entry").min()))
    )
    db.executemany("UPDATE incidents SET allowed_by = ?2 WHERE id = ?1", covered.drop_nulls().iter_rows())


def _network(text: str | None) -> str | None:
    if text is None:
        return None
    try:
        return str(ip_network(text.strip()))
    except ValueError as error:
        # 10.1.2.3/8 is refused too: it may be a slip for one host, and would silence sixteen million.
        raise UserError(f"{error}; give an address, or a network such as 10.1.0.0/16") from error


def _is_within(addresses: pl.Expr, network: IPv4Network | IPv6Network) -> pl.Expr:
    if isinstance(network, IPv6Network):
        is_within = partial(_is_between, network[0].packed, network[-1].packed)
        return addresses.map_batches(is_within, pl.Boolean, is_elementwise=True)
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

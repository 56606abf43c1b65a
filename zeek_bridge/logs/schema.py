"""What every source of flows and alerts delivers, whatever format it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol, Self, TypeVar

import polars as pl

ICMP, TCP, UDP, ICMP6 = 1, 6, 17, 58
UNKNOWN_PROTOCOL = 255
MAX_TEXT_BYTES = 1024  # Longer texts are cut to this many characters.

FIRST_INTEL_ID = 1 << 32  # The signature ids of Zeek's intel hits lie above all of Suricata's.
OWN_INTEL_SOURCE = "zeek-bridge"


class Schema(pl.Schema):
    """Keeps its empty frame, since making one takes a millisecond and each batch needs a dozen."""

    def to_frame(self) -> pl.DataFrame:  # type: ignore[override]
        return self._empty.clone()

    @cached_property
    def _empty(self) -> pl.DataFrame:
        return super().to_frame()


# Columns down to `proto` are never null. In the others, null means that Zeek left the field unset.
FLOWS = Schema(
    {
        "sensor": pl.String,  # Empty unless several sensors feed one state.
        "ts": pl.Float64,  # Epoch seconds of the first packet.
        "uid": pl.String,
        "orig_h": pl.String,  # IPv6 in the short form.
        "orig_p": pl.UInt16,  # ICMP: the type.
        "resp_h": pl.String,
        "resp_p": pl.UInt16,  # ICMP: the partner type, or the code of a type without a partner.
        "proto": pl.UInt8,  # The IP protocol number; 255 where the log does not give it.
        "service": pl.String,
        "duration": pl.Float64,
        "orig_bytes": pl.Int64,
        "resp_bytes": pl.Int64,
        "conn_state": pl.String,
        "local_orig": pl.Boolean,
        "local_resp": pl.Boolean,
        "history": pl.String,
        "orig_pkts": pl.Int64,
        "orig_ip_bytes": pl.Int64,
        "resp_pkts": pl.Int64,
        "resp_ip_bytes": pl.Int64,
        "vlan": pl.UInt16,  # The outer tag, where the site logs it.
    }
)

# Endpoints are spelled as Zeek would spell them, ICMP "ports" included. They are the packet's, so the
# source may be either side of the flow. Addresses are null for alerts on frames that are not IP.
ALERTS = Schema(
    {  # type: ignore[arg-type]
        "sensor": pl.String,
        "ts": pl.Float64,  # Epoch seconds of the packet.
        "src_ip": pl.String,
        "src_port": pl.UInt16,  # 0 for protocols without ports.
        "dest_ip": pl.String,
        "dest_port": pl.UInt16,
        "proto": pl.UInt8,
        "signature_id": pl.Int64,
        "signature": pl.String,
        "category": pl.String,
        "metadata": pl.List(pl.String),  # "key=value" for each value of the rule's metadata.
        # These are null where the alert does not have them.
        "vlan": pl.UInt16,  # The outer tag.
        "flow_start": pl.Float64,  # Epoch seconds of the first packet of Suricata's flow.
        "xff": pl.String,  # The X-Forwarded-For header. In overwrite mode, it replaces the client's address.
    }
)

# Signs that Suricata was running: a row for each `stats` record, and one with null counters for the
# start of each minute that has events of any type.
ACTIVITY = Schema(
    {
        "sensor": pl.String,
        "ts": pl.Float64,
        "packets": pl.Int64,  # Running totals since Suricata started; null outside live capture.
        "drops": pl.Int64,
    }
)


# What the dns, ssl and http logs say about a flow. The shared columns are as in FLOWS, and never null.
# In the others, null means unset, or that this site does not log the field. Names are in lower case.
_OF_FLOW: dict[str, Any] = {name: FLOWS[name] for name in FLOWS.names()[: FLOWS.names().index("proto")]}

DNS = Schema(
    {
        **_OF_FLOW,
        "query": pl.String,
        "qtype": pl.String,  # Such as "A" or "TXT".
        "rcode": pl.String,  # Such as "NOERROR" or "NXDOMAIN"; null if no reply came.
        "answers": pl.String,  # Joined by commas.
    }
)

SSL = Schema(
    {
        **_OF_FLOW,
        "version": pl.String,  # As Zeek spells it: "TLSv12".
        "cipher": pl.String,
        "curve": pl.String,
        "server_name": pl.String,
        "next_protocol": pl.String,
        "resumed": pl.Boolean,
        "established": pl.Boolean,
        "certificate": pl.String,  # The server's own, as X509 names it.
        "subject": pl.String,  # Of that certificate, where the ssl log has them.
        "issuer": pl.String,
        "ja3": pl.String,
        "ja4": pl.String,
    }
)

HTTP = Schema(
    {
        **_OF_FLOW,
        "method": pl.String,
        "host": pl.String,  # Without a port.
        "uri": pl.String,  # Without credentials or query values: "/find?page=&user=".
        "has_referrer": pl.Boolean,
        "user_agent": pl.String,
        "request_bytes": pl.Int64,  # Of the bodies.
        "response_bytes": pl.Int64,
        "status": pl.UInt16,
        "response_type": pl.String,  # The first MIME type of the reply.
    }
)

X509 = Schema(
    {
        "sensor": pl.String,
        "ts": pl.Float64,
        "certificate": pl.String,  # Its fingerprint or, before Zeek 4.1, its file id.
        "subject": pl.String,
        "issuer": pl.String,
        "not_before": pl.Float64,
        "not_after": pl.Float64,
    }
)


@dataclass(frozen=True)
class Details:
    """Rows of the logs that accompany the conn log. A log that a site lacks has none."""

    dns: pl.DataFrame = field(default_factory=DNS.to_frame)
    ssl: pl.DataFrame = field(default_factory=SSL.to_frame)
    http: pl.DataFrame = field(default_factory=HTTP.to_frame)
    x509: pl.DataFrame = field(default_factory=X509.to_frame)

    def __bool__(self) -> bool:
        return any(map(len, self.by_log().values()))

    def by_log(self) -> dict[str, pl.DataFrame]:
        return {log.name: getattr(self, log.name) for log in fields(self)}

    @classmethod
    def concat(cls, parts: Sequence[Self]) -> Self:
        return cls(**{log.name: stacked([getattr(part, log.name) for part in parts]) for log in fields(cls)})


def stacked(frames: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """At least one frame as one. Usually all but one are empty, and then nothing is copied."""
    parts = [frame for frame in frames if len(frame)] or frames[:1]
    return parts[0] if len(parts) == 1 else pl.concat(parts).rechunk()


def filled(rows: pl.DataFrame, schema: pl.Schema) -> pl.DataFrame:
    """The schema's columns, in its types. Those that the rows lack are null."""
    absent = {name: pl.lit(None) for name in schema if name not in rows}
    return rows.with_columns_seq(**absent).select_seq(schema.names()).cast(schema)


def extended(schema: pl.Schema, **columns: Any) -> pl.Schema:
    return Schema({**schema, **columns})


# How far each file or partition has been read, as JSON values that only their source interprets.
Positions = Mapping[str, Any]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What one read produced. It is committed together with its positions, or not at all."""

    positions: Positions = field(default_factory=dict)  # Only those that changed; None deletes one.
    bad_lines: int = 0
    bad_because: str = ""  # What was wrong with some of them.
    gaps: int = 0  # Stretches of a log that were destroyed before they could be read.

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        """At least one batch, in the order in which they were read, as one."""
        joins: dict[Any, Any] = {pl.DataFrame: stacked, Details: Details.concat, int: sum, str: max}
        parts = {
            part.name: joins[part.type]([getattr(batch, part.name) for batch in batches])
            for part in fields(cls)
            if part.type in joins
        }
        positions = {key: value for batch in batches for key, value in batch.positions.items()}
        return replace(batches[0], positions=positions, **parts)


@dataclass(frozen=True)
class EveBatch(Batch):
    alerts: pl.DataFrame
    activity: pl.DataFrame = field(default_factory=ACTIVITY.to_frame)


@dataclass(frozen=True)
class FlowBatch(Batch):
    flows: pl.DataFrame
    details: Details = field(default_factory=Details)
    # What came in the same logs: the hits in Zeek's intel log, or EVE's own where the flows are EVE's.
    alerts: pl.DataFrame = field(default_factory=ALERTS.to_frame)
    activity: pl.DataFrame = field(default_factory=ACTIVITY.to_frame)

    def records_read(self) -> dict[str, int]:
        """The number of rows from each log that gave any."""
        hits = self.alerts.filter(pl.col("signature_id") >= FIRST_INTEL_ID)
        frames = {"conn": self.flows, **self.details.by_log(), "intel": hits}
        return {log: len(rows) for log, rows in frames.items() if len(rows)}


def eve_of(batch: Batch) -> EveBatch | None:
    """Its alerts and activity, if it has any. They are to be taken before its flows."""
    if isinstance(batch, FlowBatch) and (len(batch.alerts) or len(batch.activity)):
        return EveBatch(batch.alerts, batch.activity)
    return batch if isinstance(batch, EveBatch) else None


B_co = TypeVar("B_co", bound=Batch, covariant=True)


class Source(Protocol[B_co]):
    """Files or topics, read from given positions onwards."""

    def read(self) -> B_co | None:
        """The next batch, or None if there is nothing new. Never waits."""

    def backlog_bytes(self) -> int:
        """About how much has been written but not yet read."""

    def close(self) -> None: ...

"""The table of the Zeek logs that are read. A new kind needs a row here, a schema and a reader."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import polars as pl

from zeek_bridge.logs import schema
from zeek_bridge.logs.parse import readers

ENDPOINTS = {name: (f"id.{name}",) for name in ("orig_h", "orig_p", "resp_h", "resp_p")}
_PACKET = dict(zip(("src_ip", "src_port", "dest_ip", "dest_port"), ENDPOINTS.values(), strict=True))
LOOKALIKE_LOGS = ("conn_long", "open_conn", "open_http", "open_ssl")  # Previews of flows that are still open.

# The quic log has a history and a server name too. A row may have only one side's id.
_OF_QUIC = ("client_initial_dcid", "server_scid")

TEXT, LIST = pl.String(), pl.List(pl.String)


@dataclass(frozen=True, eq=False)
class LogKind:
    """One of Zeek's logs. A column is read from the field of the same name, unless it is `renamed`."""

    name: str
    schema: pl.Schema
    reader: Callable[[pl.DataFrame], pl.DataFrame]  # Turns the typed fields into the schema's values.
    telltales: tuple[str, ...]  # Columns that no other log has, by which a log without a name is known.
    renamed: Mapping[str, tuple[str, ...]]  # Zeek's fields for a column, newest layout first.
    read_as: Mapping[str, pl.DataType] = field(default_factory=dict)  # What the reader needs in another type.
    foreign: tuple[str, ...] = ()  # Columns that give away another log with the same telltales.
    required: tuple[str, ...] = ("ts", "uid", *ENDPOINTS)

    @cached_property
    def types(self) -> dict[str, pl.DataType]:
        """The type in which each column is read."""
        return {name: dtype for name, dtype in {**self.schema, **self.read_as}.items() if name != "sensor"}

    def fields_of(self, column: str) -> tuple[str, ...]:
        return self.renamed.get(column, (column,))

    def columns_in(self, fields: Iterable[str]) -> dict[str, str]:
        """Which of these fields gives each column. `id.orig_h`, `id_orig_h` and `orig_h` are all one."""
        given = {_unscoped(name): name for name in reversed(list(fields))}
        return {
            column: given[name]
            for column in self.types
            for name in map(_unscoped, (column, *reversed(self.fields_of(column))))
            if name in given
        }

    def missing_from(self, fields: Iterable[str]) -> list[str]:
        """Zeek's names for the required fields that are not among these."""
        columns = self.columns_in(fields)
        return [self.fields_of(column)[0] for column in self.required if column not in columns]


def _unscoped(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name)


CONN = LogKind(
    "conn",
    schema.FLOWS,
    readers.conn,
    telltales=("conn_state", "history", "orig_pkts", "orig_bytes"),
    renamed={**ENDPOINTS, "vlan": ("vlan", "id.ctx.vlan")},
    read_as={"proto": TEXT, "ip_proto": pl.UInt8(), **dict.fromkeys(_OF_QUIC, TEXT)},
    foreign=_OF_QUIC,
)
DNS = LogKind(
    "dns",
    schema.DNS,
    readers.dns,
    telltales=("qtype", "rcode"),
    renamed={**ENDPOINTS, "qtype": ("qtype_name",), "rcode": ("rcode_name",)},
    read_as={"answers": LIST},
)
SSL = LogKind(
    "ssl",
    schema.SSL,
    readers.ssl,
    telltales=("resumed", "server_name", "curve"),
    renamed={**ENDPOINTS, "certificate": ("cert_chain_fps", "cert_chain_fuids")},
    read_as={"certificate": LIST, **dict.fromkeys(_OF_QUIC, TEXT)},
    foreign=_OF_QUIC,
)
HTTP = LogKind(
    "http",
    schema.HTTP,
    readers.http,
    telltales=("request_bytes", "response_bytes"),
    renamed={
        **ENDPOINTS,
        "request_bytes": ("request_body_len",),
        "response_bytes": ("response_body_len",),
        "status": ("status_code",),
        "response_type": ("resp_mime_types", "mime_type"),
    },
    read_as={"response_type": LIST, "referrer": TEXT, "call_id": TEXT},
    foreign=("call_id",),  # The sip log copies the http log's fields.
)
X509 = LogKind(
    "x509",
    schema.X509,
    readers.x509,
    telltales=("not_before", "not_after"),
    renamed={
        "certificate": ("fingerprint", "id"),
        "subject": ("certificate.subject",),
        "issuer": ("certificate.issuer",),
        "not_before": ("certificate.not_valid_before",),
        "not_after": ("certificate.not_valid_after",),
    },
    required=("ts", "certificate"),
)
INTEL = LogKind(
    "intel",
    schema.ALERTS,
    readers.intel,
    telltales=("indicator", "where"),
    renamed={
        **_PACKET,
        "indicator": ("seen.indicator",),
        "indicator_type": ("seen.indicator_type",),
        "where": ("seen.where",),
    },
    read_as={**dict.fromkeys(["indicator", "indicator_type", "where", "metadata"], TEXT), "sources": LIST},
    required=("ts",),
)
# Corelight writes Suricata's alerts as a Zeek log. It is read with EVE logs, so it is not in the table.
CORELIGHT = LogKind(
    "suricata_corelight",
    schema.ALERTS,
    readers.corelight,
    telltales=("signature_id",),
    renamed={
        **_PACKET,
        **{key: (f"alert.{key}",) for key in ("signature_id", "signature", "category", "metadata")},
    },
    read_as={"proto": TEXT, "service": TEXT, "icmp_type": pl.UInt8()},
    required=("ts", "signature_id"),
)

KINDS = {kind.name: kind for kind in (CONN, DNS, SSL, HTTP, X509, INTEL)}

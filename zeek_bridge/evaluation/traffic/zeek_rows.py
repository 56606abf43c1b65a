"""Our tables as the rows of Zeek's logs, with the fields and types that Zeek's default scripts give them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl

from zeek_bridge.logs.schema import ICMP, ICMP6, TCP, UDP, UNKNOWN_PROTOCOL

_PROTOCOLS = {TCP: "tcp", UDP: "udp", ICMP: "icmp", ICMP6: "icmp"}
_QUERY_TYPES = {"A": 1, "TXT": 16, "AAAA": 28, "HTTPS": 65}
_OF_FLOW = "ts:time uid:string id.orig_h:addr id.orig_p:port id.resp_h:addr id.resp_p:port"


class Layout(NamedTuple):
    fields: str  # Each as name:type.
    derived: Callable[[], dict[str, Any]]  # Those that are no column of ours. Any others stay unset.

    @property
    def types(self) -> dict[str, str]:
        return dict(field.split(":") for field in self.fields.split())

    def rows(self, ours: pl.DataFrame) -> pl.DataFrame:
        """A set or vector has one item at most, and comes as that item."""
        given = ours.with_columns(pl.col("^(orig|resp)_[hp]$").name.prefix("id."), **self.derived())
        return given.select(
            name if name in given.columns else pl.lit(None, pl.String).alias(name) for name in self.types
        )


def _conn() -> dict[str, Any]:
    return {
        "proto": pl.col("proto").replace_strict(_PROTOCOLS, default="unknown_transport"),
        "ip_proto": pl.when(pl.col("proto") != UNKNOWN_PROTOCOL).then("proto"),
        "missed_bytes": 0,
    }


def _dns() -> dict[str, Any]:
    has_answer = pl.col("answers").is_not_null()
    return {
        "proto": pl.lit("udp"),
        "trans_id": pl.col("orig_p").cast(pl.Int64) * 31 % 65_536,
        "rtt": pl.when(has_answer).then(0.015),
        "qclass": 1,
        "qclass_name": pl.lit("C_INTERNET"),
        "qtype": pl.col("qtype").replace_strict(_QUERY_TYPES, default=None, return_dtype=pl.Int64),
        "qtype_name": "qtype",
        "rcode": (pl.col("rcode") == "NXDOMAIN") * 3,
        "rcode_name": "rcode",
        **{"AA": False, "TC": False, "RD": True, "RA": has_answer, "Z": 0, "rejected": False},
        "TTLs": pl.when(has_answer).then(300.0),
    }


def _ssl() -> dict[str, Any]:
    is_shown = pl.col("certificate").is_not_null()
    return {
        "ssl_history": pl.when(is_shown).then(pl.lit("CsxknGIti")).otherwise(pl.lit("CsiI")),
        "cert_chain_fps": "certificate",
    }


def _http() -> dict[str, Any]:
    return {
        "trans_depth": 1,
        "referrer": pl.when("has_referrer").then(pl.format("http://{}/index.html", "host")),
        "version": pl.lit("1.1"),
        "request_body_len": "request_bytes",
        "response_body_len": "response_bytes",
        "status_code": "status",
        "status_msg": pl.lit("OK"),
        "resp_fuids": pl.when(pl.col("response_bytes") > 0).then("F" + pl.col("uid").str.slice(1)),
        "resp_mime_types": "response_type",
    }


def _x509() -> dict[str, Any]:
    of_certificate = {
        "version": 3,
        "serial": pl.col("certificate").str.head(32).str.to_uppercase(),
        **{"subject": "subject", "issuer": "issuer"},
        **{"not_valid_before": "not_before", "not_valid_after": "not_after"},
        **{"key_alg": pl.lit("rsaEncryption"), "sig_alg": pl.lit("sha256WithRSAEncryption")},
        **{"key_type": pl.lit("rsa"), "key_length": 2048, "exponent": pl.lit("65537")},
    }
    return {f"certificate.{name}": value for name, value in of_certificate.items()} | {
        "fingerprint": "certificate",
        "san.dns": pl.col("subject").str.extract(r"^CN=(\*.*)"),
        **{"basic_constraints.ca": False, "host_cert": True, "client_cert": False},
    }


LAYOUTS = {
    "conn": Layout(
        f"""{_OF_FLOW} proto:enum service:string duration:interval orig_bytes:count resp_bytes:count
        conn_state:string local_orig:bool local_resp:bool missed_bytes:count history:string orig_pkts:count
        orig_ip_bytes:count resp_pkts:count resp_ip_bytes:count tunnel_parents:set[string] ip_proto:count""",
        _conn,
    ),
    "dns": Layout(
        f"""{_OF_FLOW} proto:enum trans_id:count rtt:interval query:string qclass:count qclass_name:string
        qtype:count qtype_name:string rcode:count rcode_name:string AA:bool TC:bool RD:bool RA:bool Z:count
        answers:vector[string] TTLs:vector[interval] rejected:bool""",
        _dns,
    ),
    "ssl": Layout(
        f"""{_OF_FLOW} version:string cipher:string curve:string server_name:string resumed:bool
        last_alert:string next_protocol:string established:bool ssl_history:string
        cert_chain_fps:vector[string] client_cert_chain_fps:vector[string] sni_matches_cert:bool""",
        _ssl,
    ),
    "http": Layout(
        f"""{_OF_FLOW} trans_depth:count method:string host:string uri:string referrer:string version:string
        user_agent:string origin:string request_body_len:count response_body_len:count status_code:count
        status_msg:string info_code:count info_msg:string tags:set[enum] username:string password:string
        proxied:set[string] orig_fuids:vector[string] orig_filenames:vector[string]
        orig_mime_types:vector[string] resp_fuids:vector[string] resp_filenames:vector[string]
        resp_mime_types:vector[string]""",
        _http,
    ),
    "x509": Layout(
        """ts:time fingerprint:string certificate.version:count certificate.serial:string
        certificate.subject:string certificate.issuer:string certificate.not_valid_before:time
        certificate.not_valid_after:time certificate.key_alg:string certificate.sig_alg:string
        certificate.key_type:string certificate.key_length:count certificate.exponent:string
        certificate.curve:string san.dns:vector[string] san.uri:vector[string] san.email:vector[string]
        san.ip:vector[addr] basic_constraints.ca:bool basic_constraints.path_len:count host_cert:bool
        client_cert:bool""",
        _x509,
    ),
}

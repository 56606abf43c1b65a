"""Small logs of our own making. A record's number is in its uid or signature id, and sets its time."""

import bz2
import gzip
import json
import lzma
from datetime import UTC, datetime
from functools import partial

import lz4.frame

from zeek_bridge.logs.tail.content import zstd

PACKERS = {
    "gz": partial(gzip.compress, compresslevel=1),
    "zst": zstd.compress,
    "xz": partial(lzma.compress, preset=0),
    "bz2": partial(bz2.compress, compresslevel=1),
    "lz4": lz4.frame.compress,
}

START = 1_700_000_000

FLOW = {
    "ts": START + 0.25,
    "uid": "C0",
    "id.orig_h": "10.0.0.1",
    "id.orig_p": 40000,
    "id.resp_h": "192.0.2.7",
    "id.resp_p": 443,
    "proto": "tcp",
    "service": "ssl",
    "duration": 1.5,
    "orig_bytes": 100,
    "resp_bytes": 2000,
    "conn_state": "SF",
    "local_orig": True,
    "local_resp": False,
    "missed_bytes": 0,
    "history": "ShADadFf",
    "orig_pkts": 5,
    "orig_ip_bytes": 360,
    "resp_pkts": 4,
    "resp_ip_bytes": 2208,
    "tunnel_parents": None,
}


DETAILS = {
    "dns": {
        "query": "WWW.example.org",
        "qtype": 1,
        "qtype_name": "A",
        "rcode": 0,
        "rcode_name": "NOERROR",
        "answers": ["edge.example.net", "192.0.2.7"],
    },
    "ssl": {
        "version": "TLSv12",
        "cipher": "TLS_X",
        "curve": "x25519",
        "server_name": "Example.org",
        "resumed": False,
        "next_protocol": "h2",
        "established": True,
        "ssl_history": "Csx",
        "cert_chain_fps": ["aa11", "bb22"],
    },
    "http": {
        "method": "GET",
        "host": "example.org",
        "uri": "/find?user=SECRET",
        "referrer": "http://example.org/?SECRET",
        "user_agent": "curl/8",
        "request_body_len": 0,
        "response_body_len": 512,
        "status_code": 200,
        "password": "SECRET",
        "resp_mime_types": ["text/html", "image/png"],
    },
    "x509": {
        "fingerprint": "aa11",
        "certificate.subject": "CN=example.org,O=Example\\, Inc",
        "certificate.issuer": "CN=CA",
        "certificate.not_valid_before": 1.6e9,
        "certificate.not_valid_after": 1.8e9,
    },
}


def detail(log, number=0, **changes):
    shared = list(flow(number).items())[: 1 if log == "x509" else 6]
    return dict(shared) | DETAILS[log] | changes


def detail_log(log, *numbers):
    return header(detail(log), log) + b"".join(row(detail(log, number)) for number in numbers)


def flow(number=0, **changes):
    changes = {f"id.{key}" if f"id.{key}" in FLOW else key: value for key, value in changes.items()}
    return FLOW | {"ts": START + number + 0.25, "uid": f"C{number}"} | changes


def header(fields=FLOW, path="conn", separator="\t", unset="-"):
    lines = [
        ["#set_separator", ","],
        ["#empty_field", "(empty)"],
        ["#unset_field", unset],
        ["#path", path],
        ["#open", "2023-11-14-22-13-20"],
        ["#fields", *fields],
        ["#types", *["string"] * len(fields)],
    ]
    escaped = "".join(f"\\x{ord(character):02x}" for character in separator)
    return (f"#separator {escaped}\n" + "".join(separator.join(line) + "\n" for line in lines)).encode()


def row(record, separator="\t", unset="-"):
    def text(value):
        if isinstance(value, list):
            return ",".join(value) or "(empty)"
        if isinstance(value, str):
            return value.replace("\\", "\\\\")
        return "FT"[value] if isinstance(value, bool) else unset if value is None else str(value)

    return separator.join(map(text, record.values())).encode() + b"\n"


def rows(*numbers):
    return b"".join(row(flow(number)) for number in numbers)


def tsv(*numbers):
    return header() + rows(*numbers)


def line(record):
    present = {key: value for key, value in record.items() if value is not None}
    return json.dumps(present, separators=(",", ":")).encode() + b"\n"


def event(number=0, event_type="flow", **fields):
    time = datetime.fromtimestamp(START + number, UTC).strftime("%Y-%m-%dT%H:%M:%S.250000+0000")
    packet = {"src_ip": "10.0.0.1", "src_port": 40000, "dest_ip": "192.0.2.7", "dest_port": 443}
    return {"timestamp": time, "event_type": event_type, **packet, "proto": "TCP"} | fields


def alert(number=0, rule=(), **fields):
    fired = {"signature_id": number, "signature": "Example", "category": "Misc Attack", "severity": 2}
    return event(number, "alert", alert=fired | dict(rule), **fields)


def alerts(*numbers):
    return b"".join(line(alert(number)) for number in numbers)

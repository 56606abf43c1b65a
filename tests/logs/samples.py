"""Small logs of our own making. A record's number is in its uid or signature id, and sets its time."""

import json
from datetime import UTC, datetime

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

"""What must hold of a parser's output for any input at all. The tests and `scripts/fuzz` both check it."""

import json

import polars as pl

from tests.logs.samples import FLOW, alert, alerts, event, flow, header, line, row, tsv
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS, EveParser
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, FLOWS

WITNESS = 424_242  # A good record after the input, which no input may cost.

CONN_SEEDS = [
    tsv(1, 2) + b"#close\t2023-11-14-23-00-00\n",
    header(separator="|", unset="") + row(flow(1, service=None), "|", ""),
    header([*FLOW, "ip_proto"]) + row(flow(1, proto="icmp", orig_h="fe80::1", ip_proto=58)),
    "\t".join(FLOW).encode() + b"\n" + row(flow(1)),
    line(flow(1)) + line(flow(2, ts="2023-11-14T22:13:20.250000Z")) + line(flow(3, ts=1_700_000_000_250)),
    line({"conn": flow(1)}) + line({"dns": {"ts": 1.5}}) + line({"_path": "conn_long"} | flow(2)),
    json.dumps([flow(1), flow(2)], indent=2).encode(),
]
EVE_SEEDS = [
    alerts(1, 2) + line(event(3)),
    line(alert(1, {"metadata": {"tag": ["a", "b"], "confidence": ["High"]}})),
    line(alert(1, proto="IPv6-ICMP", src_ip="fe80:0000:0000:0000:0000:0000:0000:0001", icmp_type=128)),
    line(event(1, "stats", stats={"uptime": 8, "capture": {"kernel_packets": 9, "kernel_drops": 1}})),
    b"Nov 14 22:13:20 ids suricata[7]: " + alerts(1) + line(alert(2, zeek_bridge={"id": "a"})),
    json.dumps([alert(1), event(2)], indent=2).encode(),
]


def check_conn(text):
    flows = ConnParser().parse(text + b"\n" + tsv(WITNESS)).flows
    assert flows.schema == FLOWS
    assert f"C{WITNESS}" in flows["uid"]
    assert not any(flows[name].has_nulls() for name in FLOWS.names()[: FLOWS.names().index("proto") + 1])
    _check_numbers(flows)


def check_eve(text):
    batch = EveParser().parse(text + b"\n" + alerts(WITNESS))
    assert (batch.alerts.schema, batch.activity.schema) == (ALERTS, ACTIVITY)
    assert batch.alerts["signature_id"][-1] == WITNESS
    assert not any(number in OWN_SIGNATURE_IDS for number in batch.alerts["signature_id"])
    assert not any(
        column.has_nulls() for column in batch.alerts.drop("src_ip", "dest_ip", "vlan", "flow_start", "xff")
    )
    _check_numbers(batch.alerts.drop("flow_start"))
    _check_numbers(batch.activity)


def _check_numbers(frame):
    numbers = frame.select(pl.selectors.numeric()).rows()
    assert all(number is None or 0 <= number < float("inf") for record in numbers for number in record)


def mutated(text, generator):
    for _ in range(generator.randint(1, 4)):
        at = generator.randrange(len(text))
        insert = generator.choice([b"", b"\n", b"\t", b"-", b'"', b"}", b"e999", generator.randbytes(2)])
        text = text[:at] + insert + text[at + generator.randrange(8) :]
    return text

"""What must hold of a parser's output for any input at all. The tests and `scripts/fuzz` both check it."""

import json
import tempfile
from contextlib import closing, suppress

import polars as pl

from tests.logs.samples import (
    DETAILS,
    FLOW,
    alert,
    alerts,
    detail,
    detail_log,
    event,
    flow,
    header,
    line,
    row,
    tsv,
)
from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS, EveParser
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, FLOWS, MAX_TEXT_BYTES, Details
from zeek_bridge.logs.sources import conn_logs, eve_flow_logs, eve_logs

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
_HIT = {"seen.indicator": "a.example/?b=c", "seen.where": "HTTP::IN_URL", "sources": ["a", "zeek-bridge"]}
_OF_FLOW = dict(list(FLOW.items())[:6])
DETAIL_SEEDS = [
    *(detail_log(log, 1, 2) for log in DETAILS),
    b"".join(line(detail(log)) for log in DETAILS) + line(flow()),
    line(detail("http", method="CONNECT", uri="a:b@[::1]:443")) + line(detail("http", uri="http://a/;b=c#d")),
    line(_OF_FLOW | _HIT) + header(_OF_FLOW | _HIT, "intel") + row(_OF_FLOW | _HIT),
    line({"_source": {"message": json.dumps(detail("dns"))}}),
    ",".join(FLOW).encode() + b"\n" + row(flow(service='"quic,ssl"'), ","),
]
_TIMES = {"start": "2023-11-14T22:13:20.250000+0000", "end": "2023-11-14T22:13:21.000000+0000"}
_COUNTS = {"pkts_toserver": 5, "pkts_toclient": 4, "bytes_toserver": 370, "bytes_toclient": 2216}
_ASKED = {"id": 1, "rrname": "a.example", "rrtype": "A"}
_CERTIFICATE = {"subject": "C=US, CN=a", "fingerprint": "aa:11", "notbefore": "2020-09-13T12:26:40"}
EVE_FLOW_SEEDS = [
    line(event(flow_id=1, flow=_TIMES | _COUNTS, tcp={"tcp_flags_ts": "1b", "tcp_flags_tc": "1b"}, vlan=[4])),
    line(event(0, "dns", flow_id=1, dns=_ASKED | {"type": "query"}))
    + line(event(0, "dns", flow_id=1, dns=_ASKED | {"type": "answer", "grouped": {"A": ["192.0.2.1"]}})),
    line(
        event(0, "dns", flow_id=1, dns={"type": "response", "queries": [_ASKED], "answers": [{"rdata": "b"}]})
    ),
    line(
        event(
            0, "tls", flow_id=1, tls=_CERTIFICATE | {"sni": "a", "version": "TLS 1.2", "ja3": {"hash": "3"}}
        )
    ),
    line(event(0, "http", flow_id=1, http={"hostname": "a", "url": "/%41?b=c", "status": 200, "length": 5})),
]
EVE_SEEDS = [
    line({"data": alert(1)}) + line({"message": json.dumps(alert(2))}),
    line(_OF_FLOW | {"alert.signature_id": 1, "alert.metadata": ["a:b"]}),
    alerts(1, 2) + line(event(3)),
    line(alert(1, {"metadata": {"tag": ["a", "b"], "confidence": ["High"]}})),
    line(alert(1, proto="IPv6-ICMP", src_ip="fe80:0000:0000:0000:0000:0000:0000:0001", icmp_type=128)),
    line(event(1, "stats", stats={"uptime": 8, "capture": {"kernel_packets": 9, "kernel_drops": 1}})),
    b"Nov 14 22:13:20 ids suricata[7]: " + alerts(1) + line(alert(2, zeek_bridge={"id": "a"})),
    json.dumps([alert(1), event(2)], indent=2).encode(),
]


def check_conn(text):
    batch = ConnParser().parse(text + b"\n" + tsv(WITNESS))
    assert f"C{WITNESS}" in batch.flows["uid"]
    _check_flow_batch(batch)


def check_eve_flows(text):
    witness = event(flow_id=WITNESS, flow=_TIMES | _COUNTS)
    batch = EveFlowParser().parse(text + b"\n" + line(witness))
    assert f"S{WITNESS}" in batch.flows["uid"]
    _check_flow_batch(batch)


def _check_flow_batch(batch):
    flows = batch.flows
    assert (flows.schema, batch.alerts.schema) == (FLOWS, ALERTS)
    for log, rows in batch.details.by_log().items():
        assert rows.schema == Details().by_log()[log].schema
        assert not any(column.has_nulls() for column in rows[:, : 3 if log == "x509" else 7])
        assert all(
            len(text) <= MAX_TEXT_BYTES for row in rows.rows() for text in row if isinstance(text, str)
        )
        _check_numbers(rows)
    assert not batch.details.http["uri"].str.contains(r"(?s)\?.*=[^&]").any()
    assert not any(flows[name].has_nulls() for name in FLOWS.names()[: FLOWS.names().index("proto") + 1])
    _check_numbers(flows)


def check_eve(text):
    batch = EveParser().parse(text + b"\n" + alerts(WITNESS))
    assert (batch.alerts.schema, batch.activity.schema) == (ALERTS, ACTIVITY)
    assert WITNESS in batch.alerts["signature_id"]
    assert not any(number in OWN_SIGNATURE_IDS for number in batch.alerts["signature_id"])
    assert not any(
        column.has_nulls() for column in batch.alerts.drop("src_ip", "dest_ip", "vlan", "flow_start", "xff")
    )
    _check_numbers(batch.alerts.drop("flow_start"))
    _check_numbers(batch.activity)


def _check_numbers(frame):
    numbers = frame.select(pl.selectors.numeric()).rows()
    assert all(number is None or 0 <= number < float("inf") for record in numbers for number in record)


# Each parser's seeds, its check, and the source that reads files with it.
TARGETS = {
    "conn": (CONN_SEEDS, check_conn, conn_logs),
    "details": (DETAIL_SEEDS, check_conn, conn_logs),
    "eve": (EVE_SEEDS, check_eve, eve_logs),
    "eve-flows": (EVE_FLOW_SEEDS, check_eve_flows, eve_flow_logs),
}


def check_file(open_logs, text):
    """Any file is read to its end or refused with a message."""
    with tempfile.NamedTemporaryFile(buffering=0) as log, suppress(UserError):
        log.write(text)
        with closing(open_logs([log.name], {}, follow=False)) as source:
            while source.read():
                pass


def mutated(text, generator):
    for _ in range(generator.randint(1, 4)):
        at = generator.randrange(len(text))
        insert = generator.choice([b"", b"\n", b"\t", b"-", b'"', b"}", b"e999", generator.randbytes(2)])
        text = text[:at] + insert + text[at + generator.randrange(8) :]
    return text

import gzip
import json
from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from zat.zeek_log_reader import ZeekLogReader

from zeek_bridge.evaluation.traffic import TRUTH, append_eve, append_flows, busy, write_logs
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, FLOWS


@pytest.fixture(scope="module")
def chunks():
    first = busy(2000, 50, hours=1, ipv6_share=0.4)
    return [*first, *busy(2000, 50, hours=1, alerted=0.1, start=first.end)]


def joined(chunks, part):
    return pl.concat(getattr(chunk, part) for chunk in chunks)


def content(path):
    return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize("format", ["tsv", "json", "json-iso", "json-millis"])
def test_logs_read_back_as_they_were_generated(tmp_path, chunks, format, compressed):
    logs = write_logs(chunks, tmp_path, format=format, gzip=compressed)
    flows, eve = ConnParser().parse(content(logs.zeek)), EveParser().parse(content(logs.eve))
    assert (flows.bad_lines, eve.bad_lines) == (0, 0)
    assert (len(flows.flows), len(eve.alerts)) == (logs.flows, logs.alerts)
    precision = 1.001e-3 if format == "json-millis" else 1e-6
    assert_frame_equal(flows.flows, joined(chunks, "flows"), rel_tol=0, abs_tol=precision)
    assert_frame_equal(eve.alerts, joined(chunks, "alerts"), rel_tol=0, abs_tol=1e-6)
    assert_frame_equal(eve.activity, joined(chunks, "activity"), rel_tol=0, abs_tol=1e-6)
    assert_frame_equal(pl.read_csv(logs.truth, schema=TRUTH), joined(chunks, "truth"))


def test_zat_reads_the_tsv(tmp_path, chunks):
    write_logs(chunks[:1], tmp_path)  # Replaced by the next call.
    rows = list(ZeekLogReader(str(write_logs(chunks, tmp_path).zeek)).readrows())
    expected = joined(chunks, "flows")["uid", "resp_h", "orig_pkts", "local_orig"].rows()
    assert [(row["uid"], row["id.resp_h"], row["orig_pkts"], row["local_orig"]) for row in rows] == expected


def test_eve_is_in_order_and_may_carry_other_events(tmp_path, chunks):
    logs = write_logs(chunks[:1], tmp_path, other_events=True)
    events = [json.loads(line) for line in logs.eve.read_text().splitlines()]
    kinds = Counter(event["event_type"] for event in events)
    assert kinds == {"flow": logs.flows, "alert": logs.alerts, "stats": 3600 // 8}
    assert pl.Series([event["timestamp"] for event in events]).is_sorted()
    assert {len(event["src_ip"]) for event in events if ":" in event.get("src_ip", "")} == {39}


def test_eve_alone_gives_the_flows_and_their_details(tmp_path):
    made = busy(2000, 50, hours=1, details=True).whole()
    read = EveFlowParser().parse(write_logs([made], tmp_path, other_events=True).eve.read_bytes())
    assert read.bad_lines == 0
    assert set(read.details.ssl["uid"]) < set(read.flows["uid"])
    for ours, theirs, columns in (
        (read.flows, made.flows, ["orig_ip_bytes", "resp_pkts"]),
        (read.details.dns, made.details.dns, ["query", "qtype", "rcode", "answers"]),
        (read.details.ssl, made.details.ssl, ["version", "server_name", "resumed"]),
        (read.details.http, made.details.http, ["method", "user_agent", "has_referrer"]),
    ):
        ours, theirs = (rows["orig_h", "orig_p", "resp_h", *columns] for rows in (ours, theirs))
        assert len(ours) > 100
        assert_frame_equal(ours, theirs, check_row_order=False)


def test_any_alert_can_be_written(tmp_path):
    text = 'a "quote", a \\, a\nline, 恶意 and ,"key":null}}'
    rule = {"sensor": "", "ts": 5.25, "signature_id": 1, "signature": text, "category": ""}
    ends = {"src_ip": "2001:db8::1", "dest_ip": "2001:db8::2"}
    rows = [
        rule | ends | {"proto": 58, "src_port": 128, "dest_port": 129, "metadata": ["a=1", 'a="2"', "b=x=y"]},
        rule | ends | {"proto": 58, "src_port": 1, "dest_port": 4, "metadata": []},
        rule | ends | {"proto": 253, "src_port": 0, "dest_port": 0},
        rule,
    ]
    append_eve(tmp_path / "eve.json", pl.DataFrame(rows, ALERTS))
    ping, unreachable, portless, not_ip = map(json.loads, (tmp_path / "eve.json").read_bytes().splitlines())
    assert ping["alert"]["signature"] == text
    assert ping["alert"]["metadata"] == {"a": ["1", '"2"'], "b": ["x=y"]}
    assert [(event["icmp_type"], event["icmp_code"]) for event in (ping, unreachable)] == [(128, 0), (1, 4)]
    assert portless["proto"] == "253" and "src_port" not in portless
    assert not_ip.keys() == {"timestamp", "event_type", "alert"}


def test_a_tab_in_a_field_does_not_add_a_column(tmp_path, chunks):
    append_flows(tmp_path / "conn.log", chunks[0].flows.head(1).with_columns(service=pl.lit("a\tb\n")))
    assert (tmp_path / "conn.log").read_text().splitlines()[-1].split("\t")[7] == r"a\x09b\x0a"


def test_empty_batches_write_no_records(tmp_path):
    append_eve(tmp_path / "eve.json", ALERTS.to_frame(), ACTIVITY.to_frame(), FLOWS.to_frame())
    append_flows(tmp_path / "conn.json", FLOWS.to_frame(), "json")
    for _ in range(2):
        append_flows(tmp_path / "conn.log", FLOWS.to_frame())
    assert (tmp_path / "eve.json").read_text() == (tmp_path / "conn.json").read_text() == ""
    assert len((tmp_path / "conn.log").read_text().splitlines()) == 8

import random
import subprocess
import sys

import pytest

from tests.cluster.sites import command
from tests.logs import samples
from zeek_bridge.cluster import extras
from zeek_bridge.cluster.redaction import redacted
from zeek_bridge.cluster.topics import Topic, as_blocks, as_messages, read_properties
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import traffic
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.tail.blocks import Block


@pytest.mark.parametrize(
    ("address", "topic"),
    [
        ("kafka://a:9092/conn", Topic("a:9092", "conn")),
        ("kafka://a:1,[::1]:2/zeek.conn/?sensor=new%20york", Topic("a:1,[::1]:2", "zeek.conn", "new york")),
        ("kafka://a/conn?sensor=", Topic("a", "conn", "")),
    ],
)
def test_an_address_names_brokers_a_topic_and_perhaps_a_sensor(address, topic):
    assert Topic.parse(address) == topic


@pytest.mark.parametrize(
    "address", ["kafka://me:hunter2@a/conn", "kafka://a/conn?password=hunter2", "hunter2"]
)
def test_a_bad_address_is_not_repeated(address):
    with pytest.raises(UserError, match="kafka://HOST") as refusal:
        Topic.parse(address)
    assert "hunter2" not in str(refusal.value)


def test_properties_are_read_as_editors_save_them(tmp_path):
    file = tmp_path / "kafka.properties"
    file.write_bytes(
        b"\xef\xbb\xbf# TLS\r\n\r\nSecurity.Protocol = SSL \r\nsasl.jaas.config: a \\\r\n  b=c#d\r\n"
    )
    assert read_properties(file) == {"security.protocol": "SSL", "sasl.jaas.config": "a b=c#d"}
    file.write_text("a=b\nhunter2\n")
    with pytest.raises(UserError, match=r"line 2 is not name=value$"):
        read_properties(file)


@pytest.mark.parametrize("format", ["tsv", "json"])
def test_each_message_parses_alone_however_a_log_is_cut(tmp_path, format):
    text = traffic.write_logs(traffic.busy(300, 30), tmp_path, format=format).zeek.read_bytes()
    whole = ConnParser().parse(text).flows["uid"].to_list()
    for most in random.Random(0).sample(range(3000, 9000), 2):
        values = list(as_messages(Block(b"", text), most))
        assert len(values) > 3
        assert [uid for value in values for uid in ConnParser().parse(value).flows["uid"]] == whole
        assert ConnParser().parse(*as_blocks(values)).flows["uid"].to_list() == whole


def shipped(text):
    blocks, _ = redacted([Block(b"", text)])
    return [value for block in blocks for value in as_messages(block)]


ODD = {
    "dns": {"query": 'a"\\b#,\u00e9.example'},
    "http": {"user_agent": "#x\\", "uri": "http://me:SECRET@a/?k=SECRET"},
}
RECORDS = {log: [samples.detail(log), samples.detail(log, 1, **ODD.get(log, {}))] for log in samples.DETAILS}
RECORDS["conn"] = [samples.flow(), samples.flow(1, proto="icmp", orig_h="2001:db8::1", duration=None)]
HIT = {
    "seen.indicator": "a.example/?k=SECRET",
    "seen.indicator_type": "Intel::URL",
    "seen.where": "HTTP::IN_URL",
}
RECORDS["intel"] = [dict(list(samples.flow().items())[:6]) | HIT | {"sources": ["one", "two"]}]
RECORDS["ftp"] = [dict(list(samples.flow().items())[:6]) | {"user": "me", "password": "SECRET"}]


@pytest.mark.parametrize("format", ["tsv", "json"])
def test_ship_sends_all_that_is_read_and_no_secret(format):
    as_tsv = (
        samples.header(rows[0], log) + b"".join(map(samples.row, rows)) for log, rows in RECORDS.items()
    )
    as_json = (samples.line({"_path": log} | row) for log, rows in RECORDS.items() for row in rows)
    text = b"".join(as_tsv if format == "tsv" else as_json)
    values = shipped(text)
    assert b"SECRET" in text and b"SECRET" not in b"".join(values)
    here, there = ConnParser().parse(text), ConnParser().parse(*as_blocks(values))
    assert there.records_read() == {log: len(rows) for log, rows in RECORDS.items() if log != "ftp"}
    assert there.flows.equals(here.flows) and there.alerts.equals(here.alerts) and not there.bad_lines
    for log, rows in here.details.by_log().items():
        assert there.details.by_log()[log].equals(rows)
    assert len(ConnParser().parse(values[-1]).flows) == 2


def test_a_text_cannot_forge_a_shipped_row():
    forged = "x\n" + samples.tsv(7).decode()
    text = samples.line(samples.detail("http", user_agent=forged))
    batch = ConnParser().parse(*shipped(text))
    assert (batch.records_read(), batch.bad_lines) == ({"http": 1}, 0)


@pytest.mark.parametrize("text", [samples.tsv(1, 2) + b"#close\tnow\n", samples.line(samples.flow(extra=1))])
def test_a_block_of_flows_is_shipped_as_it_is(text):
    assert shipped(text) == [text]


def test_only_a_line_that_is_too_long_is_left_out():
    assert list(as_messages(Block(b"", b"a\n" + b"b" * 20 + b"\nc\n"), 10)) == [b"a\n", None, b"c\n"]


@pytest.mark.parametrize(
    ("words", "needed"),
    [
        (["ship"], "kafka"),
        (["publish"], "registry"),
        (["spark", "train"], "spark,registry"),
        (["run", "--zeek", "kafka://127.0.0.1/a", "--eve", "kafka://127.0.0.1/b"], "kafka"),
    ],
)
def test_a_missing_extra_is_one_line(monkeypatch, tmp_path, words, needed):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    with pytest.raises(UserError, match=rf"pip install '.\[{needed}\]'$"):
        command(*words, "--state", tmp_path)


def test_one_sensor_imports_nothing_of_the_cluster():
    program = """
import sys, zeek_bridge.cli.app, zeek_bridge.service.daemon
from zeek_bridge.settings import Settings
zeek_bridge.cli.cluster.open_session(Settings())
print([m for m in sys.modules if m.startswith(("zeek_bridge.cluster", "confluent", "fsspec", "pyspark"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"

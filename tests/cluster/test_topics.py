import random
import subprocess
import sys

import pytest

from tests.cluster.sites import command
from zeek_bridge.cluster import extras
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
    for most in random.Random(0).sample(range(800, 9000), 3):
        values = list(as_messages(Block(b"", text), most))
        assert len(values) > 3
        assert [uid for value in values for uid in ConnParser().parse(value).flows["uid"]] == whole
        assert ConnParser().parse(*as_blocks(values)).flows["uid"].to_list() == whole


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
    with pytest.raises(UserError, match=rf"pip install 'zeek-bridge\[{needed}\]'$"):
        command(*words, "--state", tmp_path)


def test_one_sensor_imports_nothing_of_the_cluster():
    program = """
import sys, zeek_bridge.cli.app, zeek_bridge.service.daemon
from zeek_bridge.settings import Settings
zeek_bridge.cli.cluster.open_session(Settings())
print([m for m in sys.modules if m.startswith(("zeek_bridge.cluster", "confluent", "fsspec", "pyspark"))])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"

"""`ship` and `run` on a real broker."""

import json
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import polars as pl
import pytest
import typer

from tests.cluster.sites import LiveSensor, command, eventually, state_with
from tests.service.processes import COMMAND, RunningDaemon, incidents_in
from tests.service.worlds import evidence_in
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.session import LinkedSession
from zeek_bridge.cluster.topics import Topic
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import traffic
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.service.replay import replay
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings

pytestmark = pytest.mark.cluster


def produce(address, messages):
    """Each message is the arguments of `produce`."""
    from confluent_kafka import Producer

    topic = Topic.parse(address)
    producer = Producer({"bootstrap.servers": topic.brokers})
    for message in messages:
        producer.produce(topic.name, **message)
    assert producer.flush(120) == 0


def consumed(state, flows, **settings):
    """Reads until there are so many flows. Returns them, and the state's counts."""
    seen = []
    with LinkedSession.open(Settings(state=state, **settings)) as session, session.feed(follow=True) as feed:

        def has_all():
            for delivery in feed.drain():
                session.take(delivery, lambda flows, *_: seen.append(flows.flows))
            return sum(map(len, seen)) >= flows and not session.backlog_bytes

        eventually(has_all)
    return pl.concat(seen), session.engine.counts


def ids(events):
    return {event["zeek_bridge"]["incident"] for event in events}


@pytest.fixture
def json_lines(site, tmp_path):
    return (
        traffic.write_logs(site.chunks[:2], tmp_path / "json", format="json").zeek.read_bytes().splitlines()
    )


def test_a_killed_consumer_and_a_killed_broker_lose_nothing(site, broker, new_topic, listen, tmp_path):
    topics, incidents = {"zeek": new_topic("flows", 2), "eve": new_topic("alerts")}, listen("incidents")
    sensor = LiveSensor("", site, tmp_path, *topics.values())
    verdicts, expected = site.replayed(tmp_path / "alone", site.model)
    state = state_with(site.model, tmp_path / "state")
    links = topics | {"incidents_to": incidents.address, "registry": str(tmp_path), "state": str(state)}
    lines = (f"{name} = {json.dumps(value)}\n" for name, value in (links | {"label_delay": "9d"}).items())
    (tmp_path / "settings.toml").write_text("".join(lines))

    sensor.ship(3)
    with RunningDaemon(tmp_path) as daemon:
        daemon.wait_to_reach(flows_read=sensor.flows)
        sensor.ship(3)
    with RunningDaemon(tmp_path) as daemon:
        sensor.ship(2)
        broker.kill()
        broker.start()
        sensor.ship()
        daemon.wait_to_reach(flows_read=site.logs.flows, alerts_read=site.logs.alerts)
        daemon.stop()

    status = daemon.status()
    assert (status["flows_read"], status["alerts_read"]) == (site.logs.flows, site.logs.alerts)
    assert status["flows_attack"] == (verdicts["verdict"] == "attack").sum()
    assert ids(incidents_in(state)) == ids(expected) != set()
    eventually(lambda: ids(map(json.loads, incidents.values(""))) >= ids(expected))
    assert ids(map(json.loads, incidents.values(""))) == ids(expected)
    assert Registry(str(tmp_path)).versions() == [1]


def test_sensors_with_the_same_addresses_stay_apart(site, new_topic, tmp_path):
    flows_to, alerts_to = new_topic("flows", 3), new_topic("alerts")
    LiveSensor("hit", site, tmp_path, flows_to, alerts_to).ship(2)
    (quiet := LiveSensor("quiet", site, tmp_path, flows_to, new_topic("elsewhere"))).ship(2)
    flows, counts = consumed(tmp_path / "state", 2 * quiet.flows, zeek=[flows_to], eve=[alerts_to])
    assert dict(flows["sensor"].value_counts().rows()) == {"hit": quiet.flows, "quiet": quiet.flows}
    assert counts["labels"] > 0
    assert set(evidence_in(tmp_path / "state").hits["sensor"]) == {"hit"}


def test_zeek_kafkas_messages_match_alerts_from_a_file(site, json_lines, new_topic, tmp_path):
    tagged = [{"value": b'{"conn":%s}' % line, "key": line[:60]} for line in json_lines]
    others = [{"value": b'{"dns":{"ts":1,"query":"example.com"}}'}, {"value": b"\xff junk"}, {"value": None}]
    produce(address := new_topic("zeek", 2), others + tagged)
    flows, counts = consumed(tmp_path / "state", len(tagged), zeek=[address], eve=[str(site.logs.eve)])
    assert sorted(flows["uid"]) == sorted(json.loads(line)["uid"] for line in json_lines)
    assert counts["bad_lines"] == 1
    assert counts["labels"] > 0


def test_a_backlog_is_read_in_the_order_it_was_sent(json_lines, new_topic, tmp_path, monkeypatch):
    monkeypatch.setattr("zeek_bridge.cluster.reader.BLOCK_BYTES", 20_000)
    monkeypatch.setattr("zeek_bridge.cluster.reader.MAX_HELD_BYTES", 100_000)
    sent = [
        {"value": line, "partition": int(i % 10 == 0), "timestamp": 4 * 10**10 + i}
        for i, line in enumerate(json_lines)
    ]
    produce(address := new_topic("zeek", 2), sent)
    flows, _ = consumed(tmp_path / "state", len(sent), zeek=[address], eve=[new_topic("alerts")])
    assert flows["uid"].to_list() == [json.loads(line)["uid"] for line in json_lines]


def test_messages_deleted_unread_are_a_gap(broker, json_lines, new_topic, tmp_path):
    from confluent_kafka import TopicPartition
    from confluent_kafka.admin import AdminClient

    topics = {"zeek": [address := new_topic("zeek")], "eve": [new_topic("alerts")]}
    produce(address, [{"value": line} for line in json_lines[:10]])
    assert consumed(tmp_path / "state", 10, **topics)[1]["gaps"] == 0
    produce(address, [{"value": line} for line in json_lines[10:30]])
    admin = AdminClient({"bootstrap.servers": broker.address})
    for deletion in admin.delete_records([TopicPartition(Topic.parse(address).name, 0, 25)]).values():
        deletion.result()
    _, counts = consumed(tmp_path / "state", 5, **topics)
    assert (counts["flows_read"], counts["gaps"]) == (15, 1)


def test_keys_that_are_no_sensors_are_refused(json_lines, new_topic, tmp_path):
    produce(address := new_topic("zeek"), [{"value": line, "key": line[:60]} for line in json_lines])
    alerts = new_topic("alerts")
    with pytest.raises(UserError, match=r"\?sensor=NAME"):
        consumed(tmp_path / "state", len(json_lines), zeek=[address], eve=[alerts])
    flows, _ = consumed(tmp_path / "named", len(json_lines), zeek=[f"{address}?sensor=a"], eve=[alerts])
    assert set(flows["sensor"]) == {"a"}


def test_ship_follows_a_log_through_an_outage_and_a_restart(site, broker, listen, tmp_path):
    log, topic = tmp_path / "conn.log", listen("flows")
    words = ["ship", "--zeek", log, "--zeek-to", topic.address, "--sensor", "a", "--state", tmp_path]

    def shipped():
        lines = b"".join(topic.values("a")).decode().splitlines()
        return [line.split("\t")[1] for line in lines if not line.startswith("#")]

    uids = [uid for chunk in site.chunks[:3] for uid in chunk.flows["uid"]]
    traffic.append_flows(log, site.chunks[0].flows)
    with subprocess.Popen([*COMMAND, *words]) as shipper:
        try:
            eventually(shipped, lambda: shipper.poll() is None)
            broker.kill()
            traffic.append_flows(log, site.chunks[1].flows)
            broker.start()
            eventually(lambda: site.chunks[1].flows["uid"][-1] in shipped(), lambda: shipper.poll() is None)
        finally:
            shipper.send_signal(signal.SIGTERM)
    assert shipper.returncode == 0
    traffic.append_flows(log, site.chunks[2].flows)
    command(*words, "--once")
    eventually(lambda: uids[-1] in shipped())
    assert list(dict.fromkeys(shipped())) == uids
    assert shipped().count(uids[-1]) == 1


def test_what_the_broker_did_not_take_is_shipped_the_next_time(site, broker, listen, tmp_path, monkeypatch):
    from zeek_bridge.cluster import kafka

    def send_to_a_dead_broker(writer, *message, send=kafka.Writer.send):
        broker.kill()
        send(writer, *message)

    topic = listen("flows")
    words = ["ship", "--once", "--zeek", site.logs.zeek, "--zeek-to", topic.address, "--sensor", "a"]
    try:
        with monkeypatch.context() as patch, pytest.raises(kafka.Undelivered):
            patch.setitem(kafka._FOR_WRITING, "message.timeout.ms", 1000)
            patch.setattr(kafka.Writer, "send", send_to_a_dead_broker)
            command(*words, "--state", tmp_path)
    finally:
        broker.start()
    command(*words, "--state", tmp_path)
    eventually(lambda: b"#close" in b"".join(topic.values("a")))
    assert len(ConnParser().parse(*topic.values("a")).flows) == site.logs.flows


def test_details_go_before_their_flows(site, listen, tmp_path, monkeypatch):
    monkeypatch.setattr("zeek_bridge.cluster.ship.LINES_BYTES", 20_000)
    monkeypatch.setattr("zeek_bridge.cluster.ship.BLOCKS_PER_ROUND", 2)
    topic = listen("flows")
    command(
        "ship",
        "--once",
        "--zeek",
        site.logs.zeek,
        "--zeek-to",
        topic.address,
        "--sensor",
        "a",
        "--state",
        tmp_path,
    )
    eventually(lambda: b"#close" in b"".join(topic.values("a")))
    flows, details, late = set(), 0, 0
    for batch in map(ConnParser().parse, topic.values("a")):
        uids = [uid for log in ("dns", "ssl", "http") for uid in batch.details.by_log()[log]["uid"]]
        details, late = details + len(uids), late + len(flows.intersection(uids))
        flows.update(batch.flows["uid"])
    assert len(flows) == site.logs.flows
    assert (details, late) == (
        sum(len(getattr(c.details, log)) for c in site.chunks for log in ("dns", "ssl", "http")),
        0,
    )


def test_what_ship_sends_again_after_a_kill_counts_once(site, listen, new_topic, tmp_path, monkeypatch):
    from zeek_bridge.store.outbox import Outbox

    def die(*_):
        raise KeyboardInterrupt

    log, topic, alerts = tmp_path / "conn.log", listen("flows"), new_topic("alerts")
    words = [
        "ship",
        "--once",
        "--zeek",
        log,
        "--zeek-to",
        topic.address,
        "--sensor",
        "a",
        "--state",
        tmp_path,
    ]
    first, second = (chunk.flows for chunk in site.chunks[:2])
    traffic.append_flows(log, first)
    with monkeypatch.context() as patch, suppress(KeyboardInterrupt, typer.Abort):
        patch.setattr(Outbox, "remove", die)
        command(*words)
    consumed(tmp_path / "restarted", len(first), zeek=[topic.address], eve=[alerts])
    traffic.append_flows(log, second)  # So that reading the log again would cut another block.
    command(*words)
    eventually(lambda: len(ConnParser().parse(*topic.values("a")).flows) == 2 * len(first) + len(second))
    for state, new in (("restarted", len(second)), ("new", len(first) + len(second))):
        _, counts = consumed(tmp_path / state, new, zeek=[topic.address], eve=[alerts])
        assert counts["flows_read"] == len(first) + len(second)


def test_two_brokers_with_one_topic_name_have_their_own_offsets(
    broker, other_broker, json_lines, new_topic, tmp_path
):
    name = other_broker.new_topic(name=broker.new_topic())
    here, there = (f"kafka://{each.address}/{name}" for each in (broker, other_broker))
    topics = {"zeek": [here, there], "eve": [new_topic("alerts")]}
    produce(here, [{"value": line} for line in json_lines[:100]])
    produce(there, [{"value": line} for line in json_lines[100:110]])
    consumed(tmp_path / "state", 110, **topics)
    produce(here, [{"value": json_lines[110]}])
    produce(there, [{"value": json_lines[111]}])
    _, counts = consumed(tmp_path / "state", 2, **topics)
    assert (counts["flows_read"], counts["gaps"]) == (112, 0)


def test_an_offset_of_format_1_is_taken_over_once(json_lines, new_topic, tmp_path):
    produce(address := new_topic("zeek"), [{"value": line} for line in json_lines[:30]])
    old = f"kafka/{Topic.parse(address).name}/0"
    with Session.open(Settings(state=tmp_path / "state")) as session:
        session.positions.advance("zeek", {old: 20})
        session.unsaved = True
    flows, _ = consumed(tmp_path / "state", 10, zeek=[address], eve=[new_topic("alerts")])
    assert flows["uid"].to_list() == [json.loads(line)["uid"] for line in json_lines[20:30]]
    with Session.open(Settings(state=tmp_path / "state")) as session:
        positions = session.positions.of("zeek")
    assert old not in positions and list(positions.values()) == [30]


def test_suricata_alone_is_read_from_a_topic(data, new_topic, tmp_path):
    eve, address = data / "all-logs/lokibot/eve.json", new_topic("eve")
    expected = replay(Settings(eve=[str(eve)], state=tmp_path / "alone"))
    command("ship", "--once", "--eve", eve, "--eve-to", address, "--state", tmp_path)
    _, counts = consumed(tmp_path / "state", expected["flows_read"], eve=[address])
    assert counts["flows_read"] == expected["flows_read"] and counts["http_read"] == expected["http_read"] > 0


def test_ship_and_run_log_in_with_tls_and_sasl(site, broker, tmp_path, monkeypatch, capfd):
    flows_to, alerts_to = (
        f"kafka://{broker.variables['KAFKA_SECURE_BROKER']}/{broker.new_topic()}" for _ in "ab"
    )
    properties = Path(broker.variables["KAFKA_PROPERTIES"])
    monkeypatch.setenv("ZEEK_BRIDGE_KAFKA_PROPERTIES", str(properties))
    (sensor := LiveSensor("a", site, tmp_path, flows_to, alerts_to)).ship(1)
    _, counts = consumed(tmp_path / "state", sensor.flows, zeek=[flows_to], eve=[alerts_to])
    assert counts["flows_read"] == sensor.flows and counts["dns_read"] > 0

    monkeypatch.setattr("zeek_bridge.cluster.kafka.CONNECT_S", 3)
    monkeypatch.setenv("ZEEK_BRIDGE_KAFKA_PROPERTIES", str(wrong := tmp_path / "wrong.properties"))
    for change, told in (
        ("sasl.password=hunter2", "Invalid username or"),
        ("ssl.ca.location=probe", "certificate"),
    ):
        wrong.write_text(properties.read_text() + change)
        with pytest.raises(UserError, match=told) as refusal:
            sensor.ship(1)
        assert "hunter2" not in str(refusal.value) + "".join(capfd.readouterr())


def test_a_missing_topic_is_named(broker):
    from zeek_bridge.cluster.reader import Reader

    with pytest.raises(UserError, match=r"cannot use topic absent at .*Unknown topic"):
        Reader(Topic(broker.address, "absent"), {}, {})


@pytest.mark.parametrize(
    ("properties", "told"),
    [
        (
            "security.protocol=sasl_plaintext\nsasl.mechanism=PLAIN\nsasl.username=me\nsasl.password=hunter2",
            "SASL",
        ),
        ("security.protocol=ssl\nssl.key.pem=hunter2", "ssl.key.pem"),
        ("sasl.pasword=hunter2", "sasl.pasword"),
    ],
)
def test_properties_reach_the_client_and_secrets_stay_there(
    site, new_topic, tmp_path, monkeypatch, capfd, properties, told
):
    monkeypatch.setattr("zeek_bridge.cluster.kafka.CONNECT_S", 5)
    (file := tmp_path / "kafka.properties").write_text(properties)
    monkeypatch.setenv("ZEEK_BRIDGE_KAFKA_PROPERTIES", str(file))
    with pytest.raises(UserError, match=told) as refusal:
        command(
            "ship", "--once", "--zeek", site.logs.zeek, "--zeek-to", new_topic("flows"), "--state", tmp_path
        )
    assert "hunter2" not in str(refusal.value) + "".join(capfd.readouterr())

import re
import subprocess
import sys

import pytest

from tests.cluster.conftest import SCRIPT

pytestmark = pytest.mark.cluster


def produce(broker, topic, values):
    from confluent_kafka import Producer

    producer = Producer({"bootstrap.servers": broker.address, "enable.idempotence": True})
    errors = []
    for value in values:
        producer.produce(topic, value, on_delivery=lambda error, _: errors.append(error))
    producer.flush(60)
    assert errors == [None] * len(values)


def consume(broker, topic, count):
    from confluent_kafka import Consumer

    settings = {"bootstrap.servers": broker.address, "group.id": topic, "auto.offset.reset": "earliest"}
    with Consumer(settings) as consumer:
        consumer.subscribe([topic])
        return [message.value() for message in consumer.consume(count, timeout=60)]


def listening_hosts(pids):
    sockets = subprocess.check_output(["ss", "-Hltunp"], text=True).splitlines()
    ours = [line for line in sockets if set(re.findall(r"pid=(\d+)", line)) & set(pids)]
    return {line.split()[4].rpartition(":")[0] for line in ours}


def test_a_killed_broker_comes_back_with_its_messages(broker):
    topic = broker.new_topic()
    produce(broker, topic, [b"before"])
    broker.kill()
    broker.start()
    produce(broker, topic, [b"after"])
    assert consume(broker, topic, 2) == [b"before", b"after"]


def test_hdfs_keeps_a_renamed_file_across_a_restart(hdfs, webhdfs_url):
    import fsspec

    filesystem, folder = fsspec.url_to_fs(f"{webhdfs_url}/renaming")
    content = bytes(range(256)) * 4096
    filesystem.pipe_file(f"{folder}/partial", content)
    filesystem.mv(f"{folder}/partial", f"{folder}/whole")
    hdfs.stop()
    hdfs.start()
    assert filesystem.ls(folder, detail=False) == [f"{folder}/whole"]
    assert filesystem.cat_file(f"{folder}/whole") == content


def test_every_server_listens_on_loopback_only(broker, hdfs, s3):
    pids = [file.read_text() for service in (broker, hdfs, s3) for file in service.folder.glob("*/*.pid")]
    assert [listening_hosts([pid]) for pid in pids] == [{"127.0.0.1"}] * 4


def script(*arguments):
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_a_port_in_use_is_refused(broker, tmp_path):
    port = broker.address.rpartition(":")[2]
    result = script("start", "kafka", "--data", tmp_path, "--port", port)
    assert result.returncode == 1
    assert f"Cannot listen on port {port}" in result.stderr


def test_a_running_broker_is_not_moved_to_another_port(broker):
    port = int(broker.address.rpartition(":")[2])
    result = script("start", "kafka", "--data", broker.folder, "--port", port + 1)
    assert (result.returncode, result.stderr) == (1, f"kafka is running with --port {port}: stop it first\n")


def test_a_stale_pid_file_ends_no_process(tmp_path):
    (tmp_path / "kafka").mkdir()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as bystander:
        (tmp_path / "kafka" / "broker.pid").write_text(str(bystander.pid))
        assert script("kill", "--data", tmp_path).returncode == 0
    assert bystander.returncode == 0


COPY_TOPIC = """
import sys
from pyspark.sql import SparkSession

broker, source, target, checkpoint = sys.argv[1:]
kafka = {"kafka.bootstrap.servers": broker}
spark = SparkSession.builder.getOrCreate()
messages = spark.readStream.load(format="kafka", subscribe=source, startingOffsets="earliest", **kafka)
copy = messages.select("value").mapInArrow(lambda batches: batches, "value binary")
writer = copy.writeStream.trigger(availableNow=True)
writer.start(format="kafka", topic=target, checkpointLocation=checkpoint, **kafka).awaitTermination()
spark.stop()
"""


def test_spark_streams_between_topics_with_a_checkpoint_on_hdfs(broker, hdfs_url, spark_environment):
    source, target = broker.new_topic(), broker.new_topic()
    produce(broker, source, [b"one", b"two"])
    job = [sys.executable, "-c", COPY_TOPIC, broker.address, source, target, f"{hdfs_url}/{source}"]
    subprocess.run(job, env=spark_environment, check=True, timeout=300)
    assert consume(broker, target, 2) == [b"one", b"two"]

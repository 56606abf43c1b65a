"""The real servers and Spark of scripts/cluster. Tests that use them carry the `cluster` marker."""

import os
import random
import shlex
import shutil
import socket
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from tests.cluster.sites import Listener, Site, eventually
from tests.programs import program, require_modules

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "cluster"
PORTS_NEEDED = 16


def require(*modules):
    program("java")
    program("mvn")
    require_modules(*modules)


def free_ports():
    """Ports in a row, below those of outgoing connections, which could take one during a restart."""
    for first in random.SystemRandom().sample(range(20_000, 32_000), 100):
        ports = range(first, first + PORTS_NEEDED)
        try:
            with ExitStack() as held:
                for port in ports:
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return ports
    pytest.fail("found no free ports")


def run_script(*arguments):
    """Run scripts/cluster and return the variables that it exports."""
    command = [sys.executable, SCRIPT, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return dict(word.split("=", 1) for word in shlex.split(output) if word != "export")


class Service:
    """A part that keeps its data and its ports from one start to the next."""

    def __init__(self, part, folder):
        self.folder = folder
        self.arguments = (part, "--data", folder, "--port", free_ports()[0])

    def start(self):
        self.variables = run_script("start", *self.arguments)

    def stop(self):
        run_script("stop", *self.arguments)

    def kill(self):
        run_script("kill", *self.arguments)

    def serve(self):
        try:
            self.start()
            yield self
        finally:
            self.kill()


class Broker(Service):
    @property
    def address(self):
        return self.variables["KAFKA_BROKER"]

    def start(self):
        """Returns once the broker leads its partitions, which after a kill is well after it listens."""
        from confluent_kafka import KafkaException
        from confluent_kafka.admin import AdminClient

        def is_serving():
            with suppress(KafkaException):
                found = AdminClient({"bootstrap.servers": self.address}).list_topics(timeout=5)
                parts = [part for topic in found.topics.values() for part in topic.partitions.values()]
                return found.brokers and all(part.leader >= 0 for part in parts)

        super().start()
        eventually(is_serving)

    def new_topic(self, prefix="topic", partitions=1, name=None):
        """Create a topic that no other test uses, and return its name."""
        from confluent_kafka.admin import AdminClient, NewTopic

        name = name or f"{prefix}-{uuid.uuid4().hex[:8]}"
        admin = AdminClient({"bootstrap.servers": self.address})
        admin.create_topics([NewTopic(name, partitions)])[name].result()
        return name


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """Kafka. A test that kills it starts it again."""
    require("confluent_kafka")
    yield from Broker("kafka", tmp_path_factory.mktemp("kafka")).serve()


@pytest.fixture(scope="session")
def hdfs(tmp_path_factory):
    require("fsspec", "requests")
    yield from Service("hdfs", tmp_path_factory.mktemp("hdfs")).serve()


@pytest.fixture
def other_broker(tmp_path_factory):
    require("confluent_kafka")
    yield from Broker("kafka", tmp_path_factory.mktemp("other-kafka")).serve()


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    require_modules("s3fs")
    if not shutil.which("weed"):
        program("micromamba")
    yield from Service("s3", tmp_path_factory.mktemp("s3")).serve()


@pytest.fixture
def s3_url(s3, monkeypatch):
    """A bucket. Clients get its endpoint and key, and none of the user's own settings."""
    import s3fs

    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_S3"))]:
        monkeypatch.delenv(name)
    unread = dict.fromkeys(["AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"], os.devnull)
    for name, value in (s3.variables | unread).items():
        monkeypatch.setenv(name, value)
    s3fs.S3FileSystem.clear_instance_cache()
    return s3.variables["S3_URL"]


@pytest.fixture(scope="session")
def webhdfs_url(hdfs):
    """The root of HDFS as fsspec addresses it."""
    return hdfs.variables["WEBHDFS_URL"]


@pytest.fixture(scope="session")
def hdfs_url(hdfs):
    """The same root as Spark addresses it."""
    return hdfs.variables["HDFS_URL"]


@pytest.fixture(scope="session")
def spark_environment(tmp_path_factory):
    """A process's environment in which pyspark starts two executors, with the Kafka connector."""
    require("pyspark", "pyarrow", "pandas")
    return os.environ | run_script("spark", "--data", tmp_path_factory.mktemp("spark"))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    return Site.make(tmp_path_factory.mktemp("site"))


@pytest.fixture
def new_topic(broker):
    """Makes a topic, and gives its address."""
    return lambda *arguments: f"kafka://{broker.address}/{broker.new_topic(*arguments)}"


@pytest.fixture
def listen(broker):
    """Makes a topic, and a `Listener` to it."""
    with ExitStack() as listeners:
        yield lambda name: listeners.enter_context(closing(Listener(broker, name)))

"""The whole system: `ship`, Kafka, Spark with two executors, and HDFS."""

import json
import os
import signal
import subprocess
import uuid
from contextlib import contextmanager, suppress
from unittest.mock import patch

import fsspec
import polars as pl
import pytest

from tests.cluster.sites import LiveSensor, eventually
from tests.service.processes import COMMAND, PATIENCE_S, status_of
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import incidents_named
from zeek_bridge.store.outbox import Outbox

pytestmark = pytest.mark.cluster

SENSORS = ("north", "south")


class System:
    """Two sensors with the same traffic, and so the same addresses."""

    def __init__(self, site, folder, environment, new_topic, listen, hdfs):
        self._folder, self._environment = folder, environment
        flows, alerts, name = new_topic("flows", 2), new_topic("alerts", 2), uuid.uuid4().hex
        self.sensors = {sensor: LiveSensor(sensor, site, folder, flows, alerts) for sensor in SENSORS}
        self.verdicts, self.incidents = listen("verdicts"), listen("incidents")
        self.location = f"{hdfs.variables['WEBHDFS_URL']}/{name}"
        self.scoring = ["score", "--zeek", flows, "--eve", alerts, "--every", "0"]
        self.scoring += ["--checkpoint", f"{hdfs.variables['HDFS_URL']}/{name}/checkpoint"]
        self.scoring += ["--incidents-to", self.incidents.address, "--verdicts-to", self.verdicts.address]

    def ship(self, chunks=None):
        for sensor in self.sensors.values():
            sensor.ship(chunks)

    @contextmanager
    def job(self, *words):
        """Leaving it kills the driver and everything that it started."""
        command = [*COMMAND, "spark", *words, "--registry", self.location]
        self.driver = subprocess.Popen(
            command, env=self._environment, cwd=self._folder, start_new_session=True
        )
        try:
            yield self.driver
        finally:
            with suppress(ProcessLookupError):
                os.killpg(self.driver.pid, signal.SIGKILL)
            self.driver.wait()

    def executors(self):
        listing = subprocess.check_output(["ps", "-ww", "-eo", "pid=,sid=,args="], text=True)
        rows = [line.split(None, 2) for line in listing.splitlines()]
        own = [row for row in rows if int(row[1]) == self.driver.pid]
        return [int(pid) for pid, _, command in own if "CoarseGrainedExecutorBackend" in command]

    def scored(self):
        return sum(self.verdicts.verdicts(sensor)["uid"].n_unique() for sensor in SENSORS)

    def wait(self, condition):
        eventually(condition, lambda: self.driver.poll() is None)

    def has_caught_up(self):
        return self.scored() == sum(sensor.flows for sensor in self.sensors.values())

    def events(self, sensor):
        return list(map(json.loads, self.incidents.values(sensor)))

    def checkpoint(self, part):
        """The paths of the batches that were begun ("offsets"), or finished ("commits"), by number."""
        storage, root = fsspec.url_to_fs(self.location, use_listings_cache=False)
        paths = storage.glob(f"{root}/checkpoint/{part}/[0-9]*")
        return storage, {int(path.rpartition("/")[2]): path for path in paths}


@pytest.fixture
def system(site, tmp_path, spark_environment, new_topic, listen, hdfs):
    system = System(site, tmp_path, spark_environment, new_topic, listen, hdfs)
    Registry(system.location).publish(site.model)
    return system


def die_after_flows(outbox, messages, remove=Outbox.remove):
    if b"#path\tconn" in b"".join(messages.values()):
        raise InterruptedError
    remove(outbox, messages)


def opening_flows(events):
    return {event["zeek_bridge"]["uid"] for event in events}


def test_verdicts_equal_replays_and_the_evidence_trains_a_version(site, system, broker, tmp_path):
    """The scoring job logs in with TLS and SASL, and keeps the trainer's state up to date."""
    scoring = [
        word.replace(broker.address, broker.variables["KAFKA_SECURE_BROKER"]) for word in system.scoring
    ]
    (tmp_path / "settings.toml").write_text(
        f"kafka_properties = '{broker.variables['KAFKA_JAVA_PROPERTIES']}'"
    )
    scoring += ["--config", tmp_path / "settings.toml", "--state", tmp_path / "trainer"]
    expected, incidents = site.replayed(tmp_path / "alone", site.model)
    assert set(expected["verdict"]) >= {"attack", "normal"}
    for sensor in system.sensors.values():  # As after a kill, its first messages are sent twice.
        with patch.object(Outbox, "remove", die_after_flows), pytest.raises(InterruptedError):
            sensor.ship(1)
        sensor.ship()
    with system.job(*scoring, "--once", "--batch-messages", "40") as driver:
        system.wait(lambda: len(system.executors()) == 2)
        assert driver.wait(PATIENCE_S) == 0
    eventually(system.has_caught_up)
    for sensor in SENSORS:
        assert system.verdicts.verdicts(sensor).equals(expected)
        eventually(lambda sensor=sensor: len(system.events(sensor)) >= len(incidents))
        assert opening_flows(system.events(sensor)) == opening_flows(incidents) != set()
        assert {event["host"] for event in system.events(sensor)} == {sensor}
    with StateFolder(tmp_path / "trainer") as folder:
        sent = {event["zeek_bridge"]["incident"] for sensor in SENSORS for event in system.events(sensor)}
        assert {incident.id for incident in incidents_named(folder.db, list(sent))} == sent

    with system.job("train", "--state", tmp_path / "trainer") as driver:
        assert driver.wait(PATIENCE_S) == 0
    assert Registry(system.location).current().version == 2
    status = status_of(tmp_path / "trainer")
    assert (status["model_version"], status["hits_due"] > 0) == (1, True)


def test_kills_lose_no_flow_and_a_new_version_takes_over(site, system, broker, tmp_path):
    expected, incidents = site.replayed(tmp_path / "alone", site.model)
    wary, _ = site.replayed(tmp_path / "wary", site.wary_model())

    def begin_more():
        """Returns once the job is at work on new messages, with more to come."""
        begun = max(system.checkpoint("offsets")[1])
        system.ship(2)
        system.wait(lambda: max(system.checkpoint("offsets")[1]) > begun)

    system.ship(2)
    with system.job(*system.scoring):
        system.wait(system.has_caught_up)
        begin_more()
        system.wait(lambda: len(system.executors()) == 2)
        for executor in system.executors():  # Both, so as to hit whichever is at work.
            os.kill(executor, signal.SIGKILL)
        system.wait(system.has_caught_up)
        begin_more()
        broker.kill()
        broker.start()
        system.wait(system.has_caught_up)
        begin_more()

    # The worst moment for the driver to die is between a batch's output and its commit. Make it that one.
    (storage, commits), (_, offsets) = system.checkpoint("commits"), system.checkpoint("offsets")
    if max(offsets) in commits:
        storage.rm(commits[max(offsets)])
    with system.job(*system.scoring, "--batch-messages", "100"):
        system.ship(2)
        system.wait(system.has_caught_up)
        before = system.sensors[SENSORS[0]].flows
        Registry(system.location).publish(site.wary_model())
        system.ship()
        system.wait(system.has_caught_up)
        system.wait(lambda: all(opening_flows(system.events(s)) >= opening_flows(incidents) for s in SENSORS))

    assert not wary[before:]["verdict"].equals(expected[before:]["verdict"])
    for sensor in SENSORS:
        verdicts = system.verdicts.verdicts(sensor).unique(maintain_order=True)
        assert verdicts.sort("uid").equals(pl.concat([expected[:before], wary[before:]]).sort("uid"))
        named = {
            (event["zeek_bridge"]["uid"], event["zeek_bridge"]["incident"]) for event in system.events(sensor)
        }
        assert sorted(uid for uid, _ in named) == sorted(opening_flows(incidents))

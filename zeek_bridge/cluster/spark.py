"""The two Spark jobs. Where they run, and with how many executors, is for Spark's own settings to say."""

import logging
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from zeek_bridge.cluster.executor import OUTPUT, Task
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.topics import FOREIGN_KEYS, ID_HEADER, MAX_SENSOR_BYTES, Topic, read_properties
from zeek_bridge.cluster.trainer import exchange_triage, train
from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import MAX_SENSORS
from zeek_bridge.labels.policy import Policy
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.training.method import Map

log = logging.getLogger(__name__)

# Spark bounds a batch by messages. These come to some 250 MB: blocks from `ship`, or single records.
BATCH_BLOCKS, BATCH_RECORDS = 256, 500_000
ARROW_BATCHES = 16  # The parts in which a batch reaches Python.
ALERTS_LEAD = (
    4  # In a backlog, alerts are read this many times as fast, so that they come before their flows.
)
PROBED_MESSAGES = 2 * MAX_SENSORS
EXCHANGE_EVERY_S = 5

_STATE_STORE = "spark.sql.streaming.stateStore"
_ROCKSDB = "org.apache.spark.sql.execution.streaming.state.RocksDBStateStoreProvider"
_SETTINGS = {
    "spark.app.name": "zeek-bridge",
    # A sensor's journal may be some megabytes, which RocksDB keeps off the heap.
    f"{_STATE_STORE}.providerClass": _ROCKSDB,
    f"{_STATE_STORE}.rocksdb.changelogCheckpointing.enabled": "true",
    "spark.sql.streaming.minBatchesToRetain": "3",
    "spark.executorEnv.POLARS_MAX_THREADS": "1",  # A task has one core.
}


@contextmanager
def spark_session() -> Iterator[SparkSession]:
    try:
        with SparkSession.builder.config(map=dict(_SETTINGS)).getOrCreate() as spark:
            yield spark
    except (PySparkException, Py4JError) as error:
        # Of a stack trace, the last exception that it names is the cause.
        causes = re.findall(r"^\S.*(?:Error|Exception|Model): .+", str(error), re.MULTILINE)
        raise UserError(f"Spark: {(causes or str(error).splitlines()[:1])[-1]}") from None


def run_training(settings: Settings, *, afresh: bool) -> dict[str, Any]:
    with Session.open(settings) as session, spark_session() as spark:
        session.engine.trainer.map_members = on_workers(spark)
        return train(session, str(settings.registry), afresh=afresh)


def on_workers(spark: SparkSession) -> Map:
    def map_members(function: Callable[[Any], Any], members: list[Any]) -> list[Any]:
        return list(spark.sparkContext.parallelize(members, len(members)).map(function).collect())

    return map_members


@dataclass(frozen=True)
class ScoringJob:
    """Kafka to Kafka, a sensor to a task. Spark's checkpoint holds the offsets and each sensor's journal."""

    settings: Settings
    checkpoint: str
    verdicts_to: str | None = None
    batch_messages: int | None = None
    every_s: int = 10
    once: bool = False
    state: Path | None = None  # That gets the incidents, and gives the labels and the allowlist.

    def run(self) -> None:
        start = self.prepare()
        if not self.state:
            with spark_session() as spark:
                start(spark).awaitTermination()
            return
        with StateFolder(self.state, create=True) as folder, spark_session() as spark:
            exchange_triage(folder, str(self.settings.registry))
            query, has_ended = start(spark), False
            while not has_ended:
                has_ended = query.awaitTermination(EXCHANGE_EVERY_S)
                try:
                    exchange_triage(folder, str(self.settings.registry))
                except (OSError, sqlite3.OperationalError) as error:
                    log.error("%s; the incidents wait in shared storage", error)

    def prepare(self) -> Callable[[SparkSession], Any]:
        """Checks all that can be checked without Spark. The result starts the query."""
        settings = self.settings
        assert settings.registry and settings.incidents_to
        sources = [
            (is_eve, Topic.parse(address))
            for is_eve, addresses in ((False, settings.zeek), (True, settings.eve))
            for address in addresses
        ]
        incidents = Topic.parse(settings.incidents_to)
        verdicts = Topic.parse(self.verdicts_to) if self.verdicts_to else None
        if verdicts and verdicts.brokers != incidents.brokers:
            raise UserError("the topics for verdicts and for incidents must be at the same brokers")
        if not Registry(settings.registry).current():
            log.warning("the registry has no model yet, so flows are rejected until one is published")
        rules = Policy.load(settings.policy).rules
        task = Task(settings, rules, incidents.name, verdicts.name if verdicts else None)
        return partial(self._start, task, sources, incidents, read_properties(settings.kafka_properties))

    def _start(
        self,
        task: Task,
        sources: list[tuple[bool, Topic]],
        incidents: Topic,
        properties: dict[str, str],
        spark: SparkSession,
    ) -> Any:
        def options(topic: Topic) -> dict[str, Any]:
            client = properties | {"bootstrap.servers": topic.brokers}
            return {f"kafka.{name}": value for name, value in client.items()}

        streams, limits = [], []
        for is_eve, topic in sources:
            reading = {"format": "kafka", "subscribe": topic.name, "startingOffsets": "earliest"}
            reading |= options(topic)
            limits.append(self.batch_messages or _fitting_batch(spark.read.load(**reading), topic))
            most = limits[-1] * (ALERTS_LEAD if is_eve and self.settings.zeek else 1)
            streams.append(
                _messages(
                    spark.readStream.load(**reading, maxOffsetsPerTrigger=most, includeHeaders=True),
                    topic,
                    is_eve,
                )
            )
        spark.conf.set("spark.sql.execution.arrow.maxRecordsPerBatch", max(min(limits) // ARROW_BATCHES, 1))
        trigger = {"availableNow": True} if self.once else {"processingTime": f"{self.every_s} seconds"}
        return (
            reduce(DataFrame.union, streams)
            .groupBy("sensor")
            .applyInPandasWithState(task.run, OUTPUT, "saved binary", "append", "NoTimeout")
            .writeStream.trigger(**trigger)
            .start(format="kafka", checkpointLocation=self.checkpoint, **options(incidents))
        )


def _messages(kafka: DataFrame, topic: Topic, is_eve: bool) -> DataFrame:
    key = F.make_valid_utf8(F.substring("key", 1, MAX_SENSOR_BYTES).cast("string"))
    return kafka.where(F.col("value").isNotNull()).select(
        (F.coalesce(key, F.lit("")) if topic.sensor is None else F.lit(topic.sensor)).alias("sensor"),
        F.lit(is_eve).alias("is_eve"),
        F.xxhash64(F.lit(topic.brokers), "topic", "partition").alias("partition"),
        "offset",
        F.unix_millis("timestamp").alias("sent"),
        F.get(F.filter("headers", lambda header: header.key == ID_HEADER), 0).value.alias("id"),
        "value",
    )


def _fitting_batch(kafka: DataFrame, topic: Topic) -> int:
    """Judged by the topic's first messages. If there are none, the cautious choice."""
    lines = F.size(F.split(F.substring("value", 1, 20_000).cast("string"), "\n"))
    probed = kafka.select("key", (lines > 2).alias("is_block")).take(PROBED_MESSAGES)
    if topic.sensor is None and len({bytes(row.key or b"") for row in probed}) > MAX_SENSORS:
        raise UserError(FOREIGN_KEYS.format(topic.name))
    are_records = len(probed) == PROBED_MESSAGES and not any(row.is_block for row in probed)
    return BATCH_RECORDS if are_records else BATCH_BLOCKS

"""Connections to Kafka through librdkafka, and writing to a topic."""

import json
import logging
import re
from collections.abc import Callable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer, TopicCollection
from confluent_kafka.admin import AdminClient

from zeek_bridge.cluster.topics import ID_HEADER, Topic
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.events import Event
from zeek_bridge.logs.complaints import Complaints

CONNECT_S, DELIVER_S = 20, 30

_SECRET_NAME = re.compile(r"password|secret|passphrase|token|\.pem$|\.config$")
_UNHEARD = logging.Logger("librdkafka", logging.CRITICAL + 1)  # What matters comes to `error_cb` as well.
_FOR_WRITING = {
    "compression.type": "lz4",
    "message.timeout.ms": DELIVER_S * 1000,
    "queue.buffering.max.kbytes": 64 << 10,
}
_FOR_ORDER = {"enable.idempotence": True, "partitioner": "murmur2_random"}  # Java's, and so Spark's.


class Undelivered(ConnectionError):
    """Messages may not have reached the broker. Sending them again is the remedy."""


class Connection:
    """A consumer or a producer of one topic. Secrets stay out of all that it says."""

    def __init__(
        self, kind: Callable[[dict[str, Any]], Any], topic: Topic, properties: Mapping[str, Any]
    ) -> None:
        self.topic = topic
        self._secrets = [value for name, value in properties.items() if value and _SECRET_NAME.search(name)]
        self._complaints = Complaints()
        self._latest_problem = ""
        self._is_established = False
        own = {"bootstrap.servers": topic.brokers, "logger": _UNHEARD, "error_cb": self.complain}
        try:
            self.client = kind({"client.id": "zeek-bridge", **properties, **own})
        except KafkaException as error:
            raise UserError(f"Kafka properties: {self.describe(error.args[0])}") from None

    def establish(self) -> list[int]:
        """The topic's partitions. At the start, a topic that is out of reach is a mistake to be told of."""
        try:
            partitions = self.partitions(CONNECT_S)
        except KafkaException as error:
            self.client.poll(0)  # Serves `complain`, which learns more than that the time ran out.
            reason = self._latest_problem or self.describe(error.args[0])
            raise UserError(f"cannot use {self.topic}: {reason}") from None
        self._is_established = True
        return partitions

    def partitions(self, timeout_s: float) -> list[int]:
        found = self.client.list_topics(self.topic.name, timeout_s).topics[self.topic.name]
        if found.error:
            raise KafkaException(found.error)
        return sorted(found.partitions)

    def complain(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._latest_problem = self.describe(error)
            if self._is_established:
                self._complaints.warn(f"Trouble with {self.topic}", self._latest_problem)

    def describe(self, error: KafkaError) -> str:
        text: str = error.str()
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def identities_of(topic: Topic, properties: Mapping[str, str]) -> list[str]:
    """What tells a topic from others of its name: its own id where brokers give one, then its cluster's."""
    connection = Connection(AdminClient, topic, properties)
    admin = connection.client
    try:
        [reply] = admin.describe_topics(TopicCollection([topic.name]), request_timeout=CONNECT_S).values()
        own, cluster = reply.result().topic_id, admin.list_topics(topic.name, CONNECT_S).cluster_id
    except KafkaException as error:
        raise UserError(f"cannot use {topic}: {connection.describe(error.args[0])}") from None
    has_own = own.get_most_significant_bits() or own.get_least_significant_bits()
    return [*([str(own)] if has_own else []), cluster or topic.brokers]


class Writer:
    """Writes to a topic, in order within each key."""

    def __init__(self, topic: Topic, properties: Mapping[str, str]) -> None:
        self._connection = Connection(Producer, topic, {**_FOR_WRITING, **properties, **_FOR_ORDER})
        self._connection.establish()
        self._failure: KafkaError | None = None

    def send(self, sensor: str, value: bytes, id: bytes | None = None) -> None:
        """Nothing is known to have arrived until `flush` returns."""
        producer, name = self._connection.client, self._connection.topic.name
        headers = {ID_HEADER: id} if id else {}
        while True:
            try:
                producer.produce(name, value, sensor, headers=headers, on_delivery=self._note)
                return
            except BufferError:
                producer.poll(0.1)
            except KafkaException as error:
                self._note(error.args[0])
                return

    def send_events(self, events: list[Event]) -> None:
        """A `Sink` for incidents."""
        for event in events:
            self.send(event.get("host", ""), json.dumps(event).encode())
        self.flush()

    def flush(self) -> None:
        self._connection.client.flush()
        failure, self._failure = self._failure, None
        if failure:
            # librdkafka has tried again whatever can be, until the time ran out. Anything else is a refusal.
            kind = Undelivered if failure.code() == KafkaError._MSG_TIMED_OUT else UserError
            raise kind(f"cannot write to {self._connection.topic}: {self._connection.describe(failure)}")

    def _note(self, error: KafkaError | None, _message: Message | None = None) -> None:
        self._failure = self._failure or error

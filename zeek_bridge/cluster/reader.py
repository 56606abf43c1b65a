"""Reads a topic's partitions in the order in which their messages were sent.

Offsets are the caller's to keep: none is committed to Kafka, and no consumer group is joined.
"""

import heapq
import time
from collections import deque
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, TopicPartition

from zeek_bridge.cluster.kafka import Connection, identities_of
from zeek_bridge.cluster.topics import ID_HEADER, MAX_KEYS, RecentIds, Topic, sensor_name
from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.schema import Positions
from zeek_bridge.logs.tail.blocks import BLOCK_BYTES

PATIENCE_S = 10  # For a partition that is known to have more. After that, the others go on without it.
SURVEY_S = 60  # Between looks for new partitions.
MAX_HELD_BYTES = 2 * BLOCK_BYTES  # For each partition.
MESSAGE_OVERHEAD_BYTES = 100

_IDS = "ids/"  # Begins the position that holds a sensor's recent ids.
_FOR_READING = {
    "group.id": "zeek-bridge",
    "queued.max.messages.kbytes": 16 << 10,
    "fetch.queue.backoff.ms": 10,  # By default, a full queue stops fetching for a whole second.
    "fetch.wait.max.ms": 100,
}
_FOR_OWN_OFFSETS = {
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "earliest",
}


class Messages(NamedTuple):
    values: dict[bytes | None, list[bytes]]  # By key.
    positions: Positions
    gaps: int


@dataclass
class _Partition:
    next_offset: int  # After the last message handed on; negative if there has been none.
    held: deque[Message] = field(default_factory=deque)
    held_bytes: int = 0
    is_paused: bool = False
    is_behind: bool = True  # Whether the broker is thought to have more.


class Reader:
    def __init__(self, topic: Topic, properties: Mapping[str, str], positions: Positions) -> None:
        self.topic = topic
        self._connection = Connection(Consumer, topic, {**_FOR_READING, **properties, **_FOR_OWN_OFFSETS})
        self._consumer = self._connection.client
        self._partitions: dict[int, _Partition] = {}
        self._complaints = Complaints()
        self._message_bytes = float(BLOCK_BYTES)  # Of late, on average.
        numbers = self._connection.establish()
        # Format 1 knew a topic by its name alone.
        self._prefix, *former = (f"topic/{id}/{topic.name}/" for id in identities_of(topic, properties))
        self._positions, self._moves = _adopted(positions, self._prefix, [*former, f"kafka/{topic.name}/"])
        self._recent = {
            key.removeprefix(_IDS): RecentIds(ids)
            for key, ids in self._positions.items()
            if key.startswith(_IDS)
        }
        self._assign(numbers)

    def read(self) -> Messages | None:
        """Waits only for messages that are known to exist, lest one sensor's clock run ahead of another's."""
        if time.monotonic() > self._survey_at:
            self._survey()
        self._fetch()
        heads = [
            (part.held[0].timestamp()[1], number) for number, part in self._partitions.items() if part.held
        ]
        heapq.heapify(heads)
        values: dict[bytes | None, list[bytes]] = {}
        room, gaps = BLOCK_BYTES, 0
        while heads and room > 0:
            _, number = heapq.heappop(heads)
            part = self._partitions[number]
            message = part.held.popleft()
            offset, size = message.offset() or 0, _size(message)
            gaps += offset != part.next_offset and self._is_gap(number, offset)
            part.next_offset, part.held_bytes, room = offset + 1, part.held_bytes - size, room - size
            self._moves[f"{self._prefix}{number}"] = offset + 1
            if self._is_new(message):
                values.setdefault(message.key(), []).append(message.value() or b"")
            if part.held:
                heapq.heappush(heads, (part.held[0].timestamp()[1], number))
            elif part.is_behind:
                break
        moves, self._moves = self._moves, {}
        return Messages(values, moves, gaps) if moves else None

    def backlog_bytes(self) -> int:
        # A partition's last offset may be a transaction's marker, which is never delivered.
        unread = sum(
            max(self._watermarks(number)[1] - max(part.next_offset, 0) - 1, len(part.held))
            for number, part in self._partitions.items()
            if part.held or part.is_behind
        )
        return int(unread * self._message_bytes)

    def close(self) -> None:
        self._consumer.close()

    def _is_new(self, message: Message) -> bool:
        """False if `ship` has sent it before."""
        if not isinstance(id := dict(message.headers() or ()).get(ID_HEADER), bytes):
            return True
        sensor = sensor_name(message.key())
        self._recent[sensor] = recent = self._recent.pop(sensor, None) or RecentIds()
        is_new = recent.admit(id)
        self._moves[self._prefix + _IDS + sensor] = list(recent.ids)
        if len(self._recent) > MAX_KEYS:
            del self._recent[silent := next(iter(self._recent))]
            self._moves[self._prefix + _IDS + silent] = None
        return is_new

    def _place(self, number: int, offset: int = OFFSET_BEGINNING) -> TopicPartition:
        return TopicPartition(self.topic.name, number, offset)

    def _watermarks(self, number: int) -> tuple[int, int]:
        low, high = self._consumer.get_watermark_offsets(self._place(number), cached=True)
        return low, high

    def _assign(self, numbers: list[int]) -> None:
        for number in set(numbers) - self._partitions.keys():
            offset = self._positions.get(str(number), OFFSET_BEGINNING)
            self._partitions[number] = _Partition(offset)
            self._consumer.incremental_assign([self._place(number, offset)])
        self._survey_at = time.monotonic() + SURVEY_S

    def _survey(self) -> None:
        numbers = []
        with suppress(KafkaException):  # `Connection` reports an outage, and the next survey makes up for it.
            numbers = self._connection.partitions(1)
        self._assign(numbers)

    def _is_gap(self, number: int, offset: int) -> bool:
        """Transactions skip offsets too, but only a loss leaves the expected one outside the partition."""
        expected = self._partitions[number].next_offset
        if expected < 0 or self._watermarks(number)[0] <= expected < offset:
            return False
        self._complaints.warn("Messages were deleted before they were read", f"{self.topic}, part {number}")
        return True

    def _fetch(self) -> None:
        parts = self._partitions.values()
        deadline = time.monotonic() + PATIENCE_S
        while True:
            self._regulate()
            awaited = [part for part in parts if part.is_behind and not part.held]
            count = int(min(max(BLOCK_BYTES / self._message_bytes, 8), 2000))
            messages = self._consumer.consume(count, 0.02 if awaited else 0)
            self._hold(messages)
            if time.monotonic() > deadline:
                for part in awaited:
                    part.is_behind = bool(part.held)
                return
            if not awaited and (not messages or sum(part.held_bytes for part in parts) >= BLOCK_BYTES):
                return

    def _hold(self, messages: list[Message]) -> None:
        size = count = 0
        for message in messages:
            error, part = message.error(), self._partitions.get(message.partition() or 0)
            if part and not error:
                part.held.append(message)
                part.held_bytes, part.is_behind = part.held_bytes + _size(message), True
                size, count = size + _size(message), count + 1
            elif part and error and error.code() == KafkaError._PARTITION_EOF:
                part.is_behind = False
            elif error:
                self._connection.complain(error)
        if count:
            self._message_bytes = size / count

    def _regulate(self) -> None:
        for number, part in self._partitions.items():
            is_full = part.held_bytes > (BLOCK_BYTES if part.is_paused else MAX_HELD_BYTES)
            if is_full != part.is_paused:
                (self._consumer.pause if is_full else self._consumer.resume)([self._place(number)])
                part.is_paused = is_full


def _adopted(positions: Positions, prefix: str, former: list[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """A topic's positions without their prefix, and the changes that move them from its former prefixes."""
    own: dict[str, Any] = {}
    moves: dict[str, Any] = {}
    for each in (prefix, *former):
        for key in (key for key in positions if key.startswith(each)):
            name = key.removeprefix(each)
            own.setdefault(name, positions[key])
            if each != prefix:
                moves |= {key: None, prefix + name: own[name]}
    return own, moves


def _size(message: Message) -> int:
    return len(message) + MESSAGE_OVERHEAD_BYTES

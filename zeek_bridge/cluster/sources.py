"""Topics as sources of batches, each sensor's lines read by a parser of its own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Generic, Protocol

from zeek_bridge.cluster.reader import Reader
from zeek_bridge.cluster.topics import FOREIGN_KEYS, MAX_KEYS, as_blocks, sensor_name
from zeek_bridge.errors import UserError
from zeek_bridge.logs.schema import B_co


class Parser(Protocol[B_co]):
    def parse(self, *blocks: bytes) -> B_co: ...


class TopicSource(Generic[B_co]):
    def __init__(self, reader: Reader, new_parser: Callable[[str], Parser[B_co]]) -> None:
        self._reader, self._new_parser = reader, new_parser
        self._parsers: dict[str, Parser[B_co]] = {}

    def read(self) -> B_co | None:
        if not (messages := self._reader.read()):
            return None
        fixed, by_sensor = self._reader.topic.sensor, dict[str, list[bytes]]()
        for key, values in messages.values.items():
            by_sensor.setdefault(sensor_name(key) if fixed is None else fixed, []).extend(values)
        if len(self._parsers.keys() | by_sensor.keys()) > MAX_KEYS:
            raise UserError(FOREIGN_KEYS.format(self._reader.topic.name))
        for sensor in by_sensor.keys() - self._parsers.keys():
            self._parsers[sensor] = self._new_parser(sensor)
        batches = [self._parsers[sensor].parse(*as_blocks(values)) for sensor, values in by_sensor.items()]
        batches = batches or [self._new_parser("").parse(b"")]  # Positions can move without a message.
        return replace(batches[0].concat(batches), positions=messages.positions, gaps=messages.gaps)

    def backlog_bytes(self) -> int:
        return self._reader.backlog_bytes()

    def close(self) -> None:
        self._reader.close()

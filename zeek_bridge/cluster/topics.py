"""How topics are named and reached, and what their messages hold.

A message's value is whole lines of one log, and its key names the sensor. That covers zeek-kafka and other
senders of one JSON record a message, as well as the blocks that `ship` sends. Those also have
an id in a header, which is the same if they are sent again.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from urllib.parse import unquote

from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.tail.blocks import Block

MAX_SENSOR_BYTES = 255
MAX_KEYS = 256  # In a topic that one machine reads. It leaves room for sensors that come and go.
LINES_BYTES = 900_000  # In a message. With a header, that is within the million that brokers take by default.
ID_HEADER = "zeek-bridge-id"
MAX_UNCONFIRMED = 16  # Messages that a shipper may have to send again.
KEPT_IDS = 4 * MAX_UNCONFIRMED  # For each sensor, which may have a few shippers.
FOREIGN_KEYS = "the keys in topic {} are too many to be sensors' names; end its address with ?sensor=NAME"

_ADDRESS = re.compile(
    r"kafka://(?P<brokers>[\w.:,\[\]-]+)/(?P<name>[\w.-]{1,249})/?(?:\?sensor=(?P<sensor>[^&=]*))?",
    re.ASCII | re.IGNORECASE,
)
_PROPERTY = re.compile(r"([\w.-]+)\s*[=:]\s*(.*)")
_CONTINUATION = re.compile(r"\\\n[ \t]*")


@dataclass(frozen=True)
class Topic:
    brokers: str
    name: str
    sensor: str | None = None  # If set, every message is this sensor's, whatever its key.

    @classmethod
    def parse(cls, address: str) -> "Topic":
        if not (parts := _ADDRESS.fullmatch(address)):
            # The address is not repeated, since a password is a likely reason why it does not fit.
            raise UserError(
                "a topic's address is kafka://HOST:PORT/TOPIC; credentials go in the `kafka_properties` file"
            )
        return cls(parts["brokers"], parts["name"], parts["sensor"] and unquote(parts["sensor"]))

    def __str__(self) -> str:
        return f"topic {self.name} at {self.brokers}"


def sensor_name(key: bytes | None) -> str:
    return (key or b"")[:MAX_SENSOR_BYTES].decode(errors="replace")


def as_messages(block: Block, most: int = LINES_BYTES) -> Iterator[bytes | None]:
    """Values that can each be parsed alone. None stands for a line that is too long for one."""
    header, lines, start = Header().after(block.header), block.lines, 0
    while start < len(lines):
        if end := lines.rfind(b"\n", start, start + most) + 1:
            part = lines[start:end]
            # JSON goes bare, so that any other consumer of the topic can read it.
            yield bytes(header) + part if header.fields else part
            header = header.after(part)
        else:
            yield None
        start = end or lines.find(b"\n", start) + 1 or len(lines)


def as_blocks(values: Iterable[bytes]) -> list[bytes]:
    """One sensor's messages for a parser. Records are joined; a block with a header is not worth copying."""
    blocks: list[bytes] = []
    for has_header, run in groupby(values, key=lambda value: value.startswith(b"#separator")):
        lines = [value if value.endswith(b"\n") else value + b"\n" for value in run]
        blocks += lines if has_header else [b"".join(lines)]
    return blocks


class RecentIds:
    """The ids of one sensor's latest messages in one topic.

    A highest number would not do: after a time-out, a message can arrive behind a later one.
    """

    def __init__(self, ids: Iterable[str] = ()) -> None:
        self.ids = deque(ids, KEPT_IDS)

    def admit(self, id: bytes | None) -> bool:
        """False for a repeat."""
        if not id:
            return True
        if is_new := (text := id[:16].hex()) not in self.ids:
            self.ids.append(text)
        return is_new


def read_properties(file: Path | None) -> dict[str, str]:
    """A Kafka client's settings, one `name=value` a line. No message quotes the file."""
    try:
        text = file.read_text(encoding="utf-8-sig") if file else ""
    except OSError as error:
        raise UserError(f"cannot read the Kafka properties in {file}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise UserError(f"Kafka properties in {file}: save them as UTF-8") from None
    properties = {}
    for number, line in enumerate(map(str.strip, _CONTINUATION.sub("", text).splitlines()), 1):
        if entry := _PROPERTY.fullmatch(line):
            properties[entry[1].lower()] = entry[2]
        elif line and not line.startswith(("#", "!")):
            raise UserError(f"Kafka properties in {file}: line {number} is not name=value")
    return properties

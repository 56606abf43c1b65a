"""How topics are named and reached, and what their messages hold.

A message's value is whole lines of one log, and its key names the sensor. That covers zeek-kafka and other
senders of one JSON record a message, as well as the blocks that `ship` sends.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from zeek_bridge.errors import UserError
from zeek_bridge.logs.parse.header import Header
from zeek_bridge.logs.tail.blocks import BLOCK_BYTES, Block

MAX_SENSOR_BYTES = 255
LINES_BYTES = 900_000  # In a message. With a header, that is within the million that brokers take by default.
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


def as_blocks(values: Iterable[bytes]) -> Iterator[bytes]:
    """Joins one sensor's messages into blocks of the size that the parsers read best."""
    lines, size = [], 0
    for value in values:
        lines.append(value if value.endswith(b"\n") else value + b"\n")
        if (size := size + len(value)) >= BLOCK_BYTES:
            yield b"".join(lines)
            lines, size = [], 0
    if lines:
        yield b"".join(lines)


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

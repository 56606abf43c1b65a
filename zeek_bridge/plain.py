"""Records as JSON, and back again by their type annotations."""

from operator import methodcaller
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_from_numpy = methodcaller("item")
_ENCODER = msgspec.json.Encoder(enc_hook=_from_numpy)


def dumps(record: object) -> str:
    return _ENCODER.encode(record).decode()


def loads(text: str | bytes, kind: type[T]) -> T:
    """Raises ValueError if the text is no record of that kind."""
    return msgspec.json.decode(text, type=kind, strict=False)


def to_json(record: object) -> Any:
    """As dictionaries and lists, to be a part of other JSON."""
    return msgspec.to_builtins(record, enc_hook=_from_numpy)


def from_json(value: object, kind: type[T]) -> T:
    return msgspec.convert(value, kind, strict=False)

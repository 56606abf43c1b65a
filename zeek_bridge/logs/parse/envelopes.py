"""Takes records out of the JSON that a shipper or a SIEM has put around them."""

import json
import re
from collections.abc import Container
from functools import lru_cache
from typing import Any

import polars as pl

from zeek_bridge.logs.parse.jsonl import Path
from zeek_bridge.logs.parse.lines import joined, one_record_a_line
from zeek_bridge.logs.parse.records import VERBATIM, Layout, Records, Wanted

MAX_DEPTH = 6
_MAX_SAMPLE_BYTES = 1 << 20


def unwrapped(block: bytes, key: str, tags: Container[str] = ()) -> bytes:
    """One bare record a line. A record is the object that has `key`; one under any of `tags` stays there.

    The first record shows where the others are, whether as an object, such as Elasticsearch's `_source`, or
    as a text, such as Filebeat's `message`. Lines that have nothing there stay as they are.
    """
    block = one_record_a_line(block)
    for _ in range(MAX_DEPTH):  # A text may hold another envelope.
        path, is_text = _place(_first_object(block, key), key, MAX_DEPTH)
        if not path or path[-1] in tags:
            break
        records = Records([block], _layout(path, is_text=is_text))
        inner = records.frame["record"].str.strip_chars_end()
        block = joined(
            pl.concat([inner.filter(inner != "").alias("line"), records.lines(inner == ""), records.broken])
        )
    return block


def _first_object(block: bytes, key: str) -> Any:
    if not (found := re.search(rf'"{key}\\*"'.encode(), block)):
        return None
    start = block.rfind(b"\n", 0, found.start()) + 1
    end = block.find(b"\n", start, start + _MAX_SAMPLE_BYTES)
    line = block[start : end if end >= 0 else start + _MAX_SAMPLE_BYTES].decode(errors="replace")
    try:
        return json.JSONDecoder().raw_decode(line, max(line.find("{"), 0))[0]
    except (ValueError, RecursionError):
        return None


def _place(value: Any, key: str, depth: int) -> tuple[Path, bool]:
    """The keys that lead to a record, and whether it is a text there. Without keys, there is no envelope."""
    if not isinstance(value, dict) or key in value or not depth:
        return (), False
    for name, inner in value.items():
        if not (name.isascii() and name.isprintable()):
            continue
        if isinstance(inner, str) and re.search(rf'(?s)\{{.*"{key}\\*"', inner[:4096]):
            return (name,), True
        if isinstance(inner, dict) and key in inner:
            return (name,), False
        path, is_text = _place(inner, key, depth - 1)
        if path:
            return (name, *path), is_text
    return (), False


@lru_cache(maxsize=16)
def _layout(path: Path, *, is_text: bool) -> Layout:
    return Layout({"record": Wanted(pl.String() if is_text else VERBATIM, [path])})

"""Turns blocks of text into lines."""

import json
import re
from contextlib import suppress

import polars as pl

# The start of output from `jq`, bare or in an array. The group is the indentation of whole records.
INDENTED_JSON = re.compile(rb'(?:\[\r?\n)?([ \t]{0,8})\{\r?\n[ \t]+"')


def as_utf8(block: bytes) -> bytes:
    return block if block.isascii() else block.decode(errors="replace").encode()


def split_lines(block: bytes) -> pl.Series:
    text = as_utf8(block)
    # polars would unpack a block whose first bytes happen to be those of zlib.
    shield = b"\n" * text.startswith(b"x")
    return pl.read_lines(shield + text).to_series()[len(shield) :]


def joined(lines: pl.Series) -> bytes:
    return lines.str.join("\n").cast(pl.Binary).item()


def one_record_a_line(block: bytes) -> bytes:
    """Rewrites JSON that is indented, or is one array."""
    if indented := INDENTED_JSON.match(block):
        return re.sub(rb"\r?\n" + indented[1] + rb"(?:[ \t]+|(?=\}))", b"", block)
    if block.startswith(b"[{"):
        with suppress(ValueError, RecursionError):
            return "\n".join(map(json.dumps, json.loads(block))).encode()
    return block

"""Turns blocks of text into lines."""

import csv
import json
import re
from collections.abc import Callable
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
    text: bytes = lines.str.join("\n").cast(pl.Binary).item()
    return text


def with_tabs(rows: bytes, separator: bytes) -> bytes:
    """Rows with tabs between their fields. Zeek quotes nothing, but the tools that write CSV do."""
    if separator not in (b",", b";") or not (b'"' in rows or b" " in rows):
        return rows.replace(separator, b"\t")

    def tabbed(line: str) -> str:
        with suppress(csv.Error):
            return "\t".join(
                map(
                    str.strip,
                    next(csv.reader([line], delimiter=separator.decode(), skipinitialspace=True), ()),
                )
            )
        return line

    return "\n".join(map(tabbed, rows.decode(errors="replace").split("\n"))).encode()


def one_record_a_line(block: bytes) -> bytes:
    """Rewrites JSON that is indented, or is one array."""
    if indented := INDENTED_JSON.match(block):
        return re.sub(rb"\r?\n" + indented[1] + rb"(?:[ \t]+|(?=\}))", b"", block)
    if block.startswith(b"[{"):
        with suppress(ValueError, RecursionError):
            return "\n".join(map(json.dumps, json.loads(block))).encode()
    return block


def mended(texts: pl.Series, which: pl.Series, mend: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Spends a costly step on only the rows that need it."""
    rows = which.arg_true()
    return texts.clone().scatter(rows, mend(texts.gather(rows))) if len(rows) else texts

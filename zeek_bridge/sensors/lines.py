"""Turns blocks of text into lines, and times into seconds."""

import json
import re
from contextlib import suppress

import polars as pl

# The start of output from `jq`, bare or in an array. The group is the indentation of whole records.
INDENTED_JSON = re.compile(rb'(?:\[\r?\n)?([ \t]{0,8})\{\r?\n[ \t]+"')


def _ticks(text: pl.Expr, seconds_format: str, *, cache: bool = False) -> pl.Expr:
    time = text.str.to_datetime(f"%Y-%m-%dT%H:%M:{seconds_format}", time_unit="us", strict=False, cache=cache)
    return time.dt.epoch("us")


# polars reads a time of fixed width ten times as fast. Zeek and Suricata write that, and a zone that repeats.
_USUAL_WIDTH = len("2024-05-01T12:00:00.123456")
_USUAL_ISO_TICKS = _ticks(pl.first().str.head(_USUAL_WIDTH), "%S.%6f") + _ticks(
    "1970-01-01T00:00:00" + pl.first().str.slice(_USUAL_WIDTH), "%S%#z", cache=True
)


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


def iso_seconds(texts: pl.Series) -> pl.Series:
    """Epoch seconds of ISO 8601 times with `Z` or an offset; null for anything else."""
    ticks = texts.to_frame().select_seq(_USUAL_ISO_TICKS).to_series()
    if ticks.null_count() > texts.null_count():
        ticks = ticks.fill_null(texts.to_frame().select_seq(_ticks(pl.first(), "%S%.f%#z")).to_series())
    return ticks.to_frame().select_seq(seconds_of(pl.first(), 1_000_000)).to_series()


def epoch_seconds(time: pl.Expr) -> pl.Expr:
    return seconds_of(time.dt.epoch("us"), 1_000_000)


def seconds_of(ticks: pl.Expr, per_second: int) -> pl.Expr:
    # Dividing by a constant multiplies by its inverse, which misses the number that Zeek would print.
    return ticks // per_second + ticks % per_second / per_second

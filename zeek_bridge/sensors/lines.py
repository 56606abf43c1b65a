"""Turns blocks of text into lines, and lines of JSON into columns, setting the broken ones aside."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import polars as pl
from polars.exceptions import ComputeError

# polars gives up on all of its input at one syntax error, and then gets a few lines at a time.
LINES_PER_ATTEMPT = 2048
MIN_RECORD_BYTES = 24  # No log has shorter records, and a block of them would fill memory with nulls.

# The start of output from `jq`, bare or in an array. The group is the indentation of whole records.
INDENTED_JSON = re.compile(rb'(?:\[\r?\n)?([ \t]{0,8})\{\r?\n[ \t]+"')

_LINE = pl.col("line")
_IS_BRACED = (
    _LINE.str.starts_with("{") & _LINE.str.ends_with("}") & (_LINE.str.len_bytes() >= MIN_RECORD_BYTES)
)
_JOINED = _LINE.str.join("\n").cast(pl.Binary)
_LAST_RECORD = r'^.+(\{"(?:timestamp|ts|_path)":.*)$'


def _as_plain_text(block: bytes) -> bytes:
    """Stops polars from unpacking a block whose first bytes happen to be those of gzip, zlib or zstd."""
    return b"\n" + block if block.startswith((b"\x1f\x8b", b"x", b"(\xb5")) else block


def split_lines(block: bytes) -> pl.Series:
    try:
        return pl.read_lines(_as_plain_text(block)).to_series()
    except ComputeError:
        return pl.read_lines(_as_plain_text(block.decode(errors="replace").encode())).to_series()


def joined(lines: pl.Series) -> bytes:
    return lines.to_frame().select(_JOINED).item()


def json_lines(block: bytes) -> tuple[pl.Series, pl.Series]:
    """The lines that are shaped like a JSON object, less any syslog prefix, and the lines that are not."""
    if indented := INDENTED_JSON.match(block):
        block = re.sub(rb"\r?\n" + indented[1] + rb"(?:[ \t]+|(?=\}))", b"", block)
    elif block.startswith(b"[{"):
        with suppress(ValueError, RecursionError):
            block = "\n".join(map(json.dumps, json.loads(block))).encode()
    lines = split_lines(block).to_frame()
    if lines.select(_IS_BRACED).to_series().all():
        return lines.to_series(), lines.to_series().clear()
    trimmed = lines.filter(_LINE != "").select(_LINE.str.strip_chars_end(" \t\r\0,[]")).filter(_LINE != "")
    bodies = trimmed.select(_LINE.str.replace(r"^[^{]+", ""))
    braced = bodies.select(_IS_BRACED).to_series()
    return bodies.to_series().filter(braced), trimmed.to_series().filter(~braced)


def json_records(
    lines: pl.Series, schema: Mapping[str, Any], block: bytes = b""
) -> tuple[pl.DataFrame, pl.Series]:
    """The records, each with its `line`, and the broken lines. Values of the wrong type become null.

    The `block` that the lines came from saves joining them again, if they are all of it.
    """
    if len(lines) > LINES_PER_ATTEMPT:
        is_all = block.startswith(b"{") and lines.str.len_bytes().sum() + len(lines) == len(block)
        with suppress(ComputeError):
            return _decode(lines, schema, block if is_all else b""), lines.clear()
    frames, broken = [], [lines.clear()]
    for start in range(0, len(lines), LINES_PER_ATTEMPT):
        some = lines.slice(start, LINES_PER_ATTEMPT)
        try:
            frames.append(_decode(some, schema))
        except ComputeError:
            valid = _valid(some)
            broken.append(some.filter(~valid))
            # After a crash, a writer appends its next record to the line that it had half written.
            glued = broken[-1].str.extract(_LAST_RECORD)
            mended = some.clone().scatter((~valid).arg_true(), glued.set(~_valid(glued), None))
            _decode_by_halves(mended.drop_nulls(), schema, frames, broken)
    return pl.concat(frames or [pl.DataFrame(schema={**schema, "line": pl.String})]), pl.concat(broken)


def _valid(lines: pl.Series) -> pl.Series:
    return lines.str.json_path_match("$.*").is_not_null()


def _decode(lines: pl.Series, schema: Mapping[str, Any], text: bytes = b"") -> pl.DataFrame:
    return pl.read_ndjson(text or joined(lines), schema=schema, ignore_errors=True).hstack([lines])


def _decode_by_halves(
    lines: pl.Series, schema: Mapping[str, Any], frames: list[pl.DataFrame], broken: list[pl.Series]
) -> None:
    """polars validates with one JSON parser and decodes with another, which may still object."""
    if lines.is_empty():
        return
    try:
        frames.append(_decode(lines, schema))
    except ComputeError:
        if half := len(lines) // 2:
            _decode_by_halves(lines[:half], schema, frames, broken)
            _decode_by_halves(lines[half:], schema, frames, broken)
        else:
            broken.append(lines)


def iso_seconds(text: pl.Expr) -> pl.Expr:
    """Epoch seconds of an ISO 8601 time with `Z` or an offset; null for anything else."""
    time = text.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f%#z", time_unit="us", strict=False, cache=False)
    return epoch_seconds(time)


def epoch_seconds(time: pl.Expr) -> pl.Expr:
    # Dividing by a constant multiplies by its inverse, which misses the number that Zeek would print.
    microseconds = time.dt.epoch("us")
    return microseconds // 1_000_000 + microseconds % 1_000_000 / 1e6

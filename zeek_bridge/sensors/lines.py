"""Turns blocks of text into lines, and lines of JSON into columns, setting the broken ones aside."""

import re
from collections.abc import Mapping
from typing import Any

import polars as pl
from polars.exceptions import ComputeError

# polars gives up on all of its input at one syntax error, so it gets a few lines at a time.
LINES_PER_ATTEMPT = 4096

# The start of output from `jq`, bare or in an array. The group is the indentation of whole records.
INDENTED_JSON = re.compile(rb'(?:\[\r?\n)?([ \t]{0,8})\{\r?\n[ \t]+"')

_LAST_RECORD = r'^.+(\{"(?:timestamp|ts|_path)":.*)$'
_OVERSIZED_NUMBER = r"[:,\[]\s*(?:\d{20}|-\d{19})\d*\s*[,\]}]"


def as_plain_text(block: bytes) -> bytes:
    """Stops polars from unpacking a block whose first bytes happen to be those of gzip, zlib or zstd."""
    return b"\n" + block if block.startswith((b"\x1f\x8b", b"x", b"(\xb5")) else block


def split_lines(block: bytes) -> pl.Series:
    if not block.isascii():
        block = block.decode("utf-8-sig", errors="replace").encode()
    return pl.read_lines(as_plain_text(block)).to_series()


def json_lines(block: bytes) -> tuple[pl.Series, pl.Series]:
    """The lines that are shaped like a JSON object, less any syslog prefix, and the lines that are not."""
    if indented := INDENTED_JSON.match(block):
        block = re.sub(rb"\r?\n" + indented[1] + rb"(?:[ \t]+|(?=\}))", b"", block)
    lines = split_lines(block)
    if _braced(lines).all():
        return lines, lines.clear()
    lines = lines.str.strip_chars_end(" \t\r\0,[]")
    lines = lines.filter(lines != "")
    bodies = lines.str.replace(r"^[^{]+", "")
    braced = _braced(bodies)
    return bodies.filter(braced), lines.filter(~braced)


def _braced(lines: pl.Series) -> pl.Series:
    return lines.str.starts_with("{") & lines.str.ends_with("}") & (lines != "{}")


def json_records(lines: pl.Series, schema: Mapping[str, Any]) -> tuple[pl.DataFrame, pl.Series]:
    """The records, with null for values that are absent or of another type, and the broken lines."""
    frames, broken = [pl.DataFrame(schema=schema)], [lines.clear()]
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
    return pl.concat(frames), pl.concat(broken)


def _valid(lines: pl.Series) -> pl.Series:
    parses = lines.str.json_path_match("$.*").is_not_null()
    return parses & ~lines.str.contains(_OVERSIZED_NUMBER).fill_null(False)


def _decode(lines: pl.Series, schema: Mapping[str, Any]) -> pl.DataFrame:
    text = lines.str.join("\n").cast(pl.Binary).item()
    return pl.read_ndjson(text, schema=schema, ignore_errors=True)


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

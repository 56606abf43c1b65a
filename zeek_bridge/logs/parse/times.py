"""Turns the times of logs and frames into epoch seconds."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.instructions import inlined, kernel
from zeek_bridge.logs.parse.cells import Text
from zeek_bridge.texts import end_to_end

_FORM = np.frombuffer(b"0000-00-00T00:00:00", np.uint8)
_ZERO, _POINT, _COLON, _PLUS, _MINUS, _UTC, _LOWER_UTC = b"0.:+-Zz"
_DAYS_BEFORE_MONTH = np.cumsum([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_EPOCH_DAY = 719_162  # Since the first day of the year 1.
_NANOSECONDS = 10**8 // 10 ** np.arange(10)  # What each digit after the point is worth.


def iso_seconds(texts: pl.Series) -> pl.Series:
    """Of ISO 8601 times with `Z` or an offset; null for anything else.

    polars takes ten times as long over them, and every line of EVE has one to three.
    """
    return pl.Series(texts.name, _all_seconds(*end_to_end(texts)), nan_to_null=True)


def epoch_seconds(time: pl.Expr) -> pl.Expr:
    return seconds_of(time.dt.epoch("us"), 1_000_000)


def seconds_of(ticks: pl.Expr, per_second: int) -> pl.Expr:
    # Dividing by a constant multiplies by its inverse, which misses the number that Zeek would print.
    return ticks // per_second + ticks % per_second / per_second


@kernel
def _all_seconds(text: Text, ends: NDArray[np.int64]) -> NDArray[np.float64]:
    seconds = np.empty(len(ends))
    for row in range(len(ends)):
        seconds[row] = _seconds(text, ends[row - 1] if row else 0, ends[row])
    return seconds


@inlined
def _seconds(text: Text, start: int, end: int) -> float:
    at = start + len(_FORM)
    if at >= end:
        return np.nan
    for place in (4, 7, 10, 13, 16):
        if text[start + place] != _FORM[place]:
            return np.nan
    year = 100 * _pair(text, start, 99) + _pair(text, start + 2, 99)
    days = _days(year, _pair(text, start + 5, 12), _pair(text, start + 8, 31))
    minutes = 60 * _pair(text, start + 11, 23) + _pair(text, start + 14, 59)
    nanoseconds, place = 0, 0
    if text[at] == _POINT:
        at += 1
        while at < end and 0 <= text[at] - _ZERO <= 9:
            nanoseconds += (text[at] - _ZERO) * _NANOSECONDS[place]
            at, place = at + 1, min(place + 1, len(_NANOSECONDS) - 1)
    whole = 60 * (1440 * days + minutes - _zone_minutes(text, at, end)) + _pair(text, start + 17, 60)
    return whole + (nanoseconds + 500) // 1000 / 1e6


@inlined
def _pair(text: Text, at: int, most: int) -> float:
    """Two digits. Anything else is NaN, which spoils every sum that it enters."""
    tens, ones = text[at] - _ZERO, text[at + 1] - _ZERO
    return float(10 * tens + ones) if tens >= 0 and 0 <= ones <= 9 and 10 * tens + ones <= most else np.nan


@inlined
def _days(year: float, month: float, day: float) -> float:
    """Since 1970."""
    if not (year >= 1 and month >= 1):
        return np.nan
    past, months = int(year) - 1, int(month)
    is_leap = past % 4 == 3 and (past % 100 != 99 or past % 400 == 399)
    first = _DAYS_BEFORE_MONTH[months - 1] + (is_leap and months > 2)
    length = _DAYS_BEFORE_MONTH[months] + (is_leap and months >= 2) - first
    before = 365 * past + past // 4 - past // 100 + past // 400 + first - _EPOCH_DAY
    return float(before + day - 1) if 1 <= day <= length else np.nan


@inlined
def _zone_minutes(text: Text, at: int, end: int) -> float:
    """Of Z, +02, +0200 or +02:00."""
    length = end - at
    if length == 1 and text[at] in (_UTC, _LOWER_UTC):
        return 0.0
    has_minutes = length == 5 or (length == 6 and text[at + 3] == _COLON)
    if not ((has_minutes or length == 3) and text[at] in (_PLUS, _MINUS)):
        return np.nan
    minutes = 60 * _pair(text, at + 1, 23) + (_pair(text, end - 2, 59) if has_minutes else 0.0)
    return minutes if text[at] == _PLUS else -minutes

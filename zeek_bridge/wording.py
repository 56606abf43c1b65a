"""Amounts as people say them."""

import time

_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60))


def span(seconds: float) -> str:
    """In the largest unit that it holds twice."""
    unit, length = next((each for each in _TIME_UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / length:,.0f} {unit}"


def size(count_bytes: float) -> str:
    return f"{count_bytes / 1e9:,.1f} GB" if count_bytes >= 1e9 else f"{count_bytes / 1e6:,.1f} MB"


def utc(epoch_s: float, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return time.strftime(pattern, time.gmtime(epoch_s))


def printable(text: str) -> str:
    """With control characters spelled out, so that a log cannot steer a terminal or a page."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)

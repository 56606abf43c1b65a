"""Divides time into few enough periods to plot."""

from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any

from zeek_bridge.wording import utc

HOUR_S, DAY_S = 3600, 86400
LENGTHS_S = (HOUR_S, 6 * HOUR_S, DAY_S, 7 * DAY_S, 30 * DAY_S, 365 * DAY_S)
MAX_PERIODS = 62
MAX_EMPTY = 3  # Periods in a row. A longer gap is drawn as this long, to leave room for the data.

_NAMES = dict(zip(LENGTHS_S, ("hour", "6 hours", "day", "week", "30 days", "year"), strict=True))


def period_length(times: Collection[float]) -> int:
    """The shortest length at which these times fall in few enough periods."""
    fitting = (length for length in LENGTHS_S if len({time // length for time in times}) <= MAX_PERIODS)
    return next(fitting, LENGTHS_S[-1])


class Timeline:
    """The places along a time axis: one for each period with data, and empty ones for gaps."""

    def __init__(self, starts: Collection[float], length_s: int) -> None:
        ordered = sorted(starts)
        self.unit = _NAMES[length_s]
        self._starts: list[float | None] = list(ordered[:1])
        for earlier, later in pairwise(ordered):
            self._starts += [*[None] * min(round((later - earlier) / length_s) - 1, MAX_EMPTY), later]
        pattern = "%b %-d" if length_s >= DAY_S else "%b %-d %H:%M"
        self.labels = ["" if start is None else utc(start, pattern) for start in self._starts]

    def along(self, by_start: Mapping[float, Any]) -> list[Any]:
        """The value at each place, or None."""
        return [None if start is None else by_start.get(start) for start in self._starts]

"""Dates as people and spreadsheets write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import product

_NUMERIC = re.compile(r"(\d\d?)[/-](\d\d?)[/-](?:\d\d){1,2}\b")
_EPOCH = re.compile(r"\d{10}(?:\.\d+)?")
_CLEAR_DAYS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_DAY_FIRST, _MONTH_FIRST = ("%d %m %Y", "%d %m %y"), ("%m %d %Y", "%m %d %y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")


class Dates:
    """Reads the dates of one file, in which any one that settles the order of day and month settles all."""

    def __init__(self, texts: Iterable[str]) -> None:
        numeric = [found for found in map(_NUMERIC.match, set(texts)) if found]
        day_first, month_first = (any(int(found[place]) > 12 for found in numeric) for place in (1, 2))
        self._order = () if day_first == month_first else _DAY_FIRST if day_first else _MONTH_FIRST
        self._spans: dict[str, tuple[float, float]] = {}

    def span(self, text: str) -> tuple[float, float]:
        """The epoch seconds at which the named day, or second, begins and ends. No zone means UTC."""
        if text not in self._spans:
            is_epoch = bool(_EPOCH.fullmatch(text))
            start = float(text) if is_epoch else self._start(re.sub(r"\s+(UTC|GMT)$", "", text))
            self._spans[text] = start, start + (1 if is_epoch or ":" in text else 86400)
        return self._spans[text]

    def _start(self, text: str) -> float:
        with suppress(ValueError):
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        days: tuple[str, ...] = (*_CLEAR_DAYS, *_DAY_FIRST)  # With dots, the day always comes first.
        if numeric := _NUMERIC.match(text):
            if not self._order and int(numeric[1]) != int(numeric[2]):
                raise ValueError(f"{text!r} could have the day or the month first; write it as 2026-05-31")
            days = self._order or _DAY_FIRST
        words = re.sub(r"[-/.,\s]+", " ", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text))
        for day, time in product(days, _TIMES):
            with suppress(ValueError):
                return datetime.strptime(words, day + time).replace(tzinfo=UTC).timestamp()
        raise ValueError(f"{text[:80]!r} is not a date such as 2026-05-31 or 2026-05-31 14:00")

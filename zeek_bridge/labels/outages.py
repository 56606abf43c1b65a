"""Tracks when one Suricata was down or dropping packets, for then its silence says nothing."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from zeek_bridge.logs.schema import ACTIVITY
from zeek_bridge.state import State

MIN_SILENCE_S = 600
SILENCE_FACTOR = 30  # Times the usual gap: with events at random, chance alone never gets there.
MIN_GAPS = 20  # Before this many, nothing is known to be usual.
MAX_DROP_SHARE = 0.05
MAX_OUTAGES = 1000
MAX_AHEAD = 250_000  # Signs of life that are stamped later than any flow yet.

Span = tuple[float, float]


class Outages:
    def __init__(self) -> None:
        self._ahead = ACTIVITY.to_frame()
        self._latest = -1.0  # The last sign of life.
        self._since = -1.0  # Flows have been seen since then, so no outage begins earlier.
        self._gaps = 0
        self._usual_gap_s = 0.0
        self._counters: tuple[float, int, int] | None = None  # Of the latest stats: time, packets, drops.
        self._outages: list[Span] = []

    def add(self, activity: pl.DataFrame) -> None:
        """Takes ACTIVITY, a few rows a minute however busy the network. It waits for `admit`."""
        self._ahead = pl.concat([self._ahead, activity], rechunk=True).tail(MAX_AHEAD)

    def admit(self, until: float) -> None:
        admitted = self._ahead["ts"] < until
        if admitted.any():
            for row in self._ahead.filter(admitted).sort("ts")[["ts", "packets", "drops"]].iter_rows():
                self._hear(*row)
            self._ahead = self._ahead.filter(~admitted)

    def past(self) -> list[Span]:
        return self._outages

    def silent_since(self, now: float) -> float | None:
        """The start of an outage that is still going on."""
        return self._latest if now - self._latest > self._limit_s() else None

    def skip(self, since: float, until: float) -> None:
        """Zeek has just begun, or its clock has jumped, or it too was silent. Nothing was missed."""
        if self.silent_since(since) is not None:
            self._note(self._latest, since)
        self._since = until
        if self._latest >= 0:
            self._latest, self._counters = until, None

    def saved(self) -> State:
        return {
            "ahead": self._ahead,
            "latest": self._latest,
            "since": self._since,
            "gaps": self._gaps,
            "usual_gap_s": self._usual_gap_s,
            "counters": self._counters,
            "outages": self._outages,
        }

    def restore(self, state: State) -> None:
        self._ahead, self._since = state.get("ahead", self._ahead), state.get("since", -1.0)
        self._latest, self._gaps, self._usual_gap_s = state["latest"], state["gaps"], state["usual_gap_s"]
        self._counters, self._outages = state["counters"], list(map(tuple, state["outages"]))

    def _hear(self, ts: float, packets: int | None, drops: int | None) -> None:
        if 0 <= self._latest < ts:
            if self.silent_since(ts) is not None:
                self._note(self._latest, ts)
            # A silence counts for no more than the limit, so that one outage does not excuse the next.
            gap = min(ts - self._latest, self._limit_s())
            self._gaps += 1
            self._usual_gap_s += (gap - self._usual_gap_s) / min(self._gaps, 500)
        self._latest = max(self._latest, ts)
        if packets is not None and drops is not None and ts >= self._latest:
            if self._counters:
                since, packets_then, drops_then = self._counters
                if drops - drops_then > MAX_DROP_SHARE * (packets - packets_then) >= 0:
                    self._note(since, ts)
            self._counters = (ts, packets, drops)

    def _limit_s(self) -> float:
        return max(MIN_SILENCE_S, SILENCE_FACTOR * self._usual_gap_s) if self._gaps >= MIN_GAPS else np.inf

    def _note(self, start: float, stop: float) -> None:
        if (start := max(start, self._since)) < stop:
            self._outages = merged([*self._outages, (start, stop)])[-MAX_OUTAGES:]


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap made one."""
    result: list[Span] = []
    for start, stop in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], stop)
        else:
            result.append((start, stop))
    return result

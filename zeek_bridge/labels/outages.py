"""Tracks when Suricata was down or dropping packets, for then its silence says nothing."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

MIN_SILENCE_S = 600
SILENCE_FACTOR = 30  # Times the usual gap: with events at random, chance alone never gets there.
MIN_GAPS = 20  # Before this many, nothing is known to be usual.
MAX_DROP_SHARE = 0.05
MAX_OUTAGES = 1000
MAX_PULSES = 256  # Beyond this, the sensor that has been silent longest is forgotten.


@dataclass
class Pulse:
    """One sensor's signs of life."""

    latest: float = -1.0
    gaps: int = 0
    usual_gap_s: float = 0.0
    counters: tuple[float, int, int] | None = None  # The latest stats record: time, packets, drops.
    outages: list[tuple[float, float]] = field(default_factory=list)

    def hear(self, ts: float, packets: int | None, drops: int | None) -> None:
        if self.latest >= 0 and ts > self.latest:
            if self.is_silent(ts):
                self._note(self.latest, ts)
            # A silence counts for no more than the limit, so that one outage does not excuse the next.
            gap = min(ts - self.latest, self._limit_s())
            self.gaps += 1
            self.usual_gap_s += (gap - self.usual_gap_s) / min(self.gaps, 500)
        self.latest = max(self.latest, ts)
        if packets is not None and drops is not None:
            if (
                self.counters
                and drops - self.counters[2] > MAX_DROP_SHARE * (packets - self.counters[1]) >= 0
            ):
                self._note(self.counters[0], ts)
            self.counters = (ts, packets, drops)

    def is_silent(self, now: float) -> bool:
        return now - self.latest > self._limit_s()

    def blind_spans(self, now: float) -> list[tuple[float, float]]:
        return self.outages + [(self.latest, np.inf)] * self.is_silent(now)

    def _limit_s(self) -> float:
        return max(MIN_SILENCE_S, SILENCE_FACTOR * self.usual_gap_s) if self.gaps >= MIN_GAPS else np.inf

    def _note(self, start: float, stop: float) -> None:
        if self.outages and start <= self.outages[-1][1]:
            start = min(start, self.outages.pop()[0])
        self.outages = [*self.outages[1 - MAX_OUTAGES :], (start, stop)]


@dataclass
class Outages:
    pulses: dict[str, Pulse] = field(default_factory=dict)

    def add(self, activity: pl.DataFrame) -> None:
        """Takes ACTIVITY: a few rows a minute, however busy the network."""
        for sensor, ts, packets, drops in activity.sort("ts")[
            ["sensor", "ts", "packets", "drops"]
        ].iter_rows():
            self.pulses.setdefault(sensor, Pulse()).hear(ts, packets, drops)
            if len(self.pulses) > MAX_PULSES:
                del self.pulses[min(self.pulses, key=lambda name: self.pulses[name].latest)]

    def ongoing(self, now: float) -> bool:
        return any(pulse.is_silent(now) for pulse in self.pulses.values())

    def unwatched(self, flows: pl.DataFrame, now: float) -> np.ndarray:
        """Which OBSERVED flows ended while their sensor's Suricata could not see them."""
        blind = np.zeros(len(flows), np.bool_)
        for sensor, pulse in self.pulses.items():
            if spans := pulse.blind_spans(now):
                inside = np.searchsorted(np.sort(np.ravel(spans)), flows["end"].to_numpy()) % 2 == 1
                blind |= inside & (flows["sensor"] == sensor).to_numpy()
        return blind

    def rewind(self) -> None:
        """After the clock has jumped back, times from before the jump mean nothing."""
        self.pulses.clear()

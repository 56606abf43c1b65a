"""Measures how far Suricata's clock is ahead of Zeek's.

An alert is stamped while its flow lasts. So an alert and a flow with its endpoints allow the offsets from
`alert - end` to `alert - start`, and the true offset is the one that most such pairs allow.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from zeek_bridge.features.keys import maybe_among
from zeek_bridge.features.observer import KeyedFlows, Observations
from zeek_bridge.state import State

MAX_ALERTS = 2000  # The latest are measured.
MIN_CONNECTIONS = 5
TOLERANCE_S = 1.0
# An offset must fit this share of the connections, and fit that much more of them than no offset does.
MIN_SHARE, MIN_GAIN = 0.6, 0.1

_ALERTS = pl.Schema({"connection": pl.UInt64, "alert_ts": pl.Float64})


class ClockOffset:
    def __init__(self) -> None:
        self.seconds = 0.0
        self._alerts = _ALERTS.to_frame()

    def add_alerts(self, alerts: pl.DataFrame) -> None:
        """Takes WAITING alerts."""
        self._alerts = pl.concat([self._alerts, alerts[_ALERTS.names()]], rechunk=True)
        if len(self._alerts) > MAX_ALERTS:
            self._alerts = self._alerts.top_k(MAX_ALERTS, by=["alert_ts", "connection"])

    def measure(self, flows: Iterable[Observations]) -> bool:
        """Returns whether the offset has changed. With too few pairs, it stays."""
        if len(self._alerts) < MIN_CONNECTIONS:
            return False
        measured = offset_between(self._alerts, flows)
        if measured is None or abs(measured - self.seconds) <= TOLERANCE_S:
            return False
        self.seconds = measured
        return True

    def saved(self) -> State:
        return {"seconds": self.seconds, "alerts": self._alerts}

    def restore(self, state: State) -> None:
        self.seconds, self._alerts = state["seconds"], state.get("alerts", self._alerts)


def offset_between(alerts: pl.DataFrame, flows: Iterable[Observations | KeyedFlows]) -> float | None:
    """Of WAITING alerts. None if too few share their endpoints with exactly one flow.

    Endpoints that several flows share are left out, for a regular check-in fits many offsets.
    """
    wanted, parts = alerts["connection"].to_numpy(), []
    for part in flows:
        rows = maybe_among(part.connection, wanted)
        parts.append((part.connection[rows], part.flows["ts"].to_numpy()[rows], part.end[rows]))
    if not parts:
        return None
    connections, starts, ends = map(np.concatenate, zip(*parts, strict=True))
    distinct, firsts, counts = np.unique(connections, return_index=True, return_counts=True)
    by_time = np.argsort(stamps := alerts["alert_ts"].to_numpy())  # Each connection's first alert counts.
    _, of_flow, of_alert = np.intersect1d(distinct[counts == 1], wanted[by_time], return_indices=True)
    if len(of_flow) < MIN_CONNECTIONS:
        return None
    rows, times = firsts[counts == 1][of_flow], stamps[by_time[of_alert]]
    least, most = np.sort(times - ends[rows] - TOLERANCE_S), np.sort(times - starts[rows] + TOLERANCE_S)
    # Of equally good offsets, the greatest is nearest the truth, as most alerts come early in their flows.
    candidates = np.append(most[::-1] - TOLERANCE_S, 0.0)
    shares = (np.searchsorted(least, candidates, "right") - np.searchsorted(most, candidates)) / len(rows)
    best = int(shares.argmax())
    return float(candidates[best]) if shares[best] >= max(MIN_SHARE, shares[-1] + MIN_GAIN) else 0.0

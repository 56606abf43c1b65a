"""Finds each alert's flow, whichever of the two arrives first.

An alert belongs to the latest flow with the same protocol and endpoints that began at or before it.
Since a better flow may still be open inside Zeek, a match can be followed by a correction: a later
match with the same `alert` id.
"""

from collections import deque

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys, connections_of, maybe_among, number_distinct
from zeek_bridge.features.observer import OBSERVED, Observations, rows_of
from zeek_bridge.logs.schema import extended

CLOCK_SKEW_S = 2.0  # How long after an alert its flow may seem to begin, if no flow began before.
FLOW_TIMEOUT_S = 900  # Suricata stamps what it finds in an idle flow with the time that it gave up on it.
MAX_WAIT_S = 7 * 86400
# Alerts at any time, and after an update. One batch of flows can match them all, which takes much memory.
MAX_WAITING, MAX_OVERDUE = 150_000, 50_000
MAX_RECENT = 100_000  # Flows held for alerts that come late.
PART_FLOWS = MAX_RECENT // 8  # They are let go a part at a time.

_ALERT = {"alert": pl.UInt64, "alert_ts": pl.Float64, "signature_id": pl.Int64, "signature": pl.String}
# `fit` ranks an alert's candidates: the flow's start, or its negative if that is after the alert.
WAITING = pl.Schema({**_ALERT, "connection": pl.UInt64, "fit": pl.Float64})
MATCHES = extended(OBSERVED, **_ALERT)
NO_MATCHES = MATCHES.to_frame()


def alert_ids(alerts: pl.DataFrame) -> pl.DataFrame:
    """ALERTS as WAITING. Copies of an alert get the same `alert` id."""
    keyed = alerts.select(
        "signature_id",
        "signature",
        alert_ts="ts",
        connection=pl.Series(connections_of(alerts, "src_ip", "src_port", "dest_ip", "dest_port")),
        fit=pl.lit(-np.inf),
    )
    ids = keyed[["connection", "alert_ts", "signature_id"]].hash_rows()
    return keyed.with_columns(alert=ids)[WAITING.names()]


class Matcher:
    def __init__(
        self, waiting: pl.DataFrame | None = None, recent: pl.DataFrame | None = None, dropped: int = 0
    ) -> None:
        self.waiting = WAITING.to_frame() if waiting is None else waiting
        self.dropped = dropped  # Alerts that gave up without ever having a flow.
        parts = () if recent is None else recent.iter_slices(PART_FLOWS)
        self._recent = deque(Observations.of(part.rechunk()) for part in parts)
        self._recent_count = sum(map(len, self._recent))
        self._has_late_alerts = not self.waiting.is_empty()

    def add_alerts(self, alerts: pl.DataFrame) -> pl.DataFrame:
        """MATCHES of WAITING alerts with the recent flows."""
        found = [NO_MATCHES]
        for flows in self._recent:
            matches, alerts = match(alerts, flows)
            found.append(matches)
        if self._recent_count >= MAX_RECENT:
            self._has_late_alerts |= (alerts["alert_ts"] < self._recent[0].end[0] + FLOW_TIMEOUT_S).any()
        self._keep(pl.concat([self.waiting, alerts], rechunk=True), MAX_WAITING)
        return pl.concat(found).unique("alert", keep="last", maintain_order=True)

    def add_flows(self, flows: Observations) -> pl.DataFrame:
        """MATCHES of the waiting alerts with these flows."""
        matches, self.waiting = match(self.waiting, flows)
        self._remember(flows)
        return matches

    def has_late_alerts(self) -> bool:
        """Whether a waiting alert's flow may have come and gone from the recent ones."""
        return self._has_late_alerts

    def awaited(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Of some FLOWS, those that a waiting alert might match."""
        connections = connections_of(flows, "orig_h", "orig_p", "resp_h", "resp_p")
        return flows[maybe_among(connections, self.waiting["connection"].to_numpy())]

    def match_late_alerts(self, older: Observations) -> pl.DataFrame:
        matches, self.waiting = match(self.waiting, older)
        self._has_late_alerts = False
        return matches

    def expire(self, now: float) -> None:
        self._keep(self.waiting, MAX_OVERDUE, pl.col("alert_ts") > now - MAX_WAIT_S)

    def unmatched(self) -> int:
        """How many alerts have had no flow, so far or ever."""
        return self.dropped + _without_flow(self.waiting)

    def recent_flows(self) -> pl.DataFrame:
        """The latest flows, as OBSERVED."""
        return pl.concat([OBSERVED.to_frame(), *(flows.whole() for flows in self._recent)]).tail(MAX_RECENT)

    def _keep(self, alerts: pl.DataFrame, most: int, condition: pl.Expr | None = None) -> None:
        self.waiting = alerts if condition is None else alerts.filter(condition)
        if len(self.waiting) > most:  # The busiest signature's oldest give up, so a storm displaces no other.
            newer = pl.col("alert").cum_count(reverse=True).over("signature_id")
            self.waiting = self.waiting.filter(newer.rank("ordinal") <= most)
        if len(self.waiting) < len(alerts):
            self.dropped += _without_flow(alerts) - _without_flow(self.waiting)

    def _remember(self, flows: Observations) -> None:
        self._recent.append(flows)
        self._recent_count += len(flows)
        while self._recent_count - len(self._recent[0]) >= MAX_RECENT:
            self._recent_count -= len(self._recent.popleft())
        # Joining neighbours of like size keeps a trickle of small batches down to a few parts.
        while len(self._recent) > 1:
            earlier, later = len(self._recent[-2]), len(self._recent[-1])
            if earlier > 2 * later or earlier + later > PART_FLOWS:
                return
            last = self._recent.pop()
            self._recent[-1] += last


def _without_flow(alerts: pl.DataFrame) -> int:
    return int(alerts["fit"].is_infinite().sum())


def match(alerts: pl.DataFrame, flows: Observations) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The matches that these flows improve, and the alerts that a later flow might still improve."""
    if alerts.is_empty() or not len(flows):
        return NO_MATCHES, alerts
    times, fits = alerts["alert_ts"].to_numpy(writable=True), alerts["fit"].to_numpy(writable=True)
    rows = _best_rows(alerts["connection"].to_numpy(), times, fits, flows)
    improved = np.flatnonzero(rows >= 0)
    if not len(improved):
        return NO_MATCHES, alerts
    matches = flows.take(rows[improved]).hstack(rows_of(alerts[list(_ALERT)], improved))
    # No other flow with these endpoints can begin while this one lasts.
    settled = (rows >= 0) & (fits >= 0) & (times <= flows.end[rows] + 1e-3)
    return matches, rows_of(alerts.with_columns(fit=fits), np.flatnonzero(~settled))


def _best_rows(
    connections: Keys, times: NDArray[np.float64], fits: NDArray[np.float64], candidates: Observations
) -> NDArray[np.int64]:
    """For each alert, the row of a flow that fits better than `fits`, which is updated; or else -1."""
    wanted = maybe_among(candidates.connection, connections)
    alerts = maybe_among(connections, candidates.connection[wanted])
    numbers, _ = number_distinct(np.concatenate([candidates.connection[wanted], connections[alerts]]))
    of_flow, of_alert = np.split(numbers, [len(wanted)])
    is_shared = of_alert <= of_flow.max(initial=-1)
    alerts, of_alert, starts = alerts[is_shared], of_alert[is_shared], candidates.flows["ts"].to_numpy()
    # Complex numbers order by their real part first: here by connection, then by time.
    flows = of_flow + 1j * starts[wanted]
    order = np.argsort(flows, kind="stable")
    wanted, flows = wanted[order], flows[order]
    # The two logs round the same instant differently.
    after = np.searchsorted(flows, of_alert + 1j * (times[alerts] + 1e-6), side="right")
    begun = (after > 0) & (flows.real[after - 1] == of_alert)
    best = wanted[after - begun]
    fit = np.where(begun, starts[best], -starts[best])
    better = (fit > fits[alerts]) & (starts[best] <= times[alerts] + CLOCK_SKEW_S)
    rows = np.full(len(times), -1)
    rows[alerts[better]], fits[alerts[better]] = best[better], fit[better]
    return rows

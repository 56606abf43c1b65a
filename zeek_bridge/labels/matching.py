"""Finds each alert's flow, whichever of the two arrives first.

An alert belongs to the latest flow with the same protocol and endpoints that began at or before it.
Since a better flow may still be open inside Zeek, a match can be followed by a correction: a later
match with the same `alert` id.
"""

from collections import Counter, deque
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys, connections_of, maybe_among, number_distinct, row_keys
from zeek_bridge.features.observer import OBSERVED, Observations, rows_of
from zeek_bridge.logs.schema import extended
from zeek_bridge.state import State

CLOCK_SKEW_S = 2.0  # How long after an alert its flow may seem to begin, if no flow began before.
FLOW_TIMEOUT_S = 900  # Suricata stamps what it finds in an idle flow with the time that it gave up on it.
MAX_WAIT_S = 7 * 86400
# Alerts at any time, and after an update. One batch of flows can match them all, which takes much memory.
MAX_WAITING, MAX_OVERDUE = 150_000, 50_000
MAX_AHEAD = 250_000  # Alerts stamped later than any flow yet. Past this, the earliest are admitted.
MAX_RECENT = 100_000  # Flows held for alerts that come late.
PART_FLOWS = MAX_RECENT // 8  # They are let go a part at a time.

_ALERT = {"alert": pl.UInt64, "alert_ts": pl.Float64, "signature_id": pl.Int64, "signature": pl.String}
# `fit` ranks an alert's candidates: the flow's start, or its negative if that is after the alert.
WAITING = pl.Schema({**_ALERT, "connection": pl.UInt64, "fit": pl.Float64})
MATCHES = extended(OBSERVED, **_ALERT)
NO_MATCHES = MATCHES.to_frame()
RECENT = extended(OBSERVED, verdict=pl.UInt8)

_AHEAD = np.nan  # The `fit` of an alert that is not yet admitted. No flow fits better.
_IS_AHEAD = pl.col("fit").is_nan()


def alert_ids(alerts: pl.DataFrame) -> pl.DataFrame:
    """ALERTS as WAITING. Copies of an alert get the same `alert` id."""
    keyed = alerts.select(
        "signature_id",
        "signature",
        alert_ts="ts",
        connection=pl.Series(connections_of(alerts, "src_ip", "src_port", "dest_ip", "dest_port")),
        fit=pl.lit(-np.inf),
    )
    ids = row_keys(keyed[["connection", "alert_ts", "signature_id"]])
    return keyed.with_columns(alert=ids)[WAITING.names()]


@dataclass(frozen=True)
class _Scored(Observations):
    """Rows taken from these have a `verdict` too, so that an alert's flow need not be scored again."""

    verdict: NDArray[np.uint8]

    @staticmethod
    def of(observed: pl.DataFrame) -> "_Scored":
        return _Scored(**vars(Observations.of(observed)), verdict=observed["verdict"].to_numpy())

    def _observed(self, flows: pl.DataFrame, rows: NDArray[np.integer] | slice) -> pl.DataFrame:
        return super()._observed(flows, rows).hstack([pl.Series("verdict", self.verdict[rows])])


class Matcher:
    """One sensor's alerts that wait for a flow, and its recent flows. Its MATCHES have a `verdict`."""

    def __init__(self, counts: Counter[str]) -> None:
        self._counts = counts
        self._alerts = WAITING.to_frame()
        self._recent: deque[_Scored] = deque()
        self._recent_count = 0
        self._has_late_alerts = False

    def add_alerts(self, alerts: pl.DataFrame) -> None:
        """Takes WAITING alerts. They match nothing before `admit`."""
        self._alerts = pl.concat([self._alerts, alerts.with_columns(fit=_AHEAD)], rechunk=True)

    def admit(self, until: float) -> pl.DataFrame:
        """Lets in the alerts that are stamped before this time. Returns their matches with recent flows."""
        ahead = self._alerts["fit"].is_nan()
        admitted = ahead & (self._alerts["alert_ts"] < until)
        if (excess := ahead.sum() - MAX_AHEAD) > 0:
            admitted |= ahead & (ahead.cum_sum() <= excess)
        if not admitted.any():
            return NO_MATCHES
        alerts, found = self._alerts.filter(admitted).with_columns(fit=-np.inf), []
        for flows in self._recent:
            matches, alerts = self._match(alerts, flows)
            found += [matches] if len(matches) else []
        if self._recent_count >= MAX_RECENT:
            self._has_late_alerts |= (alerts["alert_ts"] < self._recent[0].end[0] + FLOW_TIMEOUT_S).any()
        self._alerts = pl.concat([self._alerts.filter(~admitted), alerts], rechunk=True)
        self._bound(MAX_WAITING)
        return pl.concat(found).unique("alert", keep="last", maintain_order=True) if found else NO_MATCHES

    def add_flows(self, flows: Observations, verdicts: NDArray[np.uint8]) -> pl.DataFrame:
        """Returns the matches of the waiting alerts with these flows."""
        scored = _Scored(**vars(flows), verdict=verdicts)
        matches, self._alerts = self._match(self._alerts, scored)
        self._remember(scored)
        return matches

    def has_late_alerts(self) -> bool:
        """Whether a waiting alert's flow may have come and gone from the recent ones."""
        return self._has_late_alerts

    def match_sample(self, sample: pl.DataFrame) -> pl.DataFrame:
        """Returns the matches of the waiting alerts with older flows, as the function of this name does."""
        matches, left = match_sample(self._alerts, sample)
        self._counts.update(alerts_matched=_without_flow(self._alerts) - _without_flow(left))
        self._alerts, self._has_late_alerts = left, False
        return matches

    def expire(self, now: float) -> None:
        if len(self._alerts):
            self._alerts = self._alerts.filter(_IS_AHEAD | (pl.col("alert_ts") > now - MAX_WAIT_S))
            self._bound(MAX_OVERDUE)

    def drop(self, condition: pl.Expr) -> None:
        self._alerts = self._alerts.remove(condition)

    def waiting(self) -> pl.DataFrame:
        """The admitted alerts that a flow might still match, as WAITING."""
        return self._alerts.remove(_IS_AHEAD)

    def recent_flows(self) -> pl.DataFrame:
        """The latest flows, as OBSERVED."""
        return self._recent_rows().drop("verdict")

    def saved(self) -> State:
        return {"alerts": self._alerts, "recent": self._recent_rows()}

    def restore(self, state: State) -> None:
        self._alerts = state.get("alerts", self._alerts)
        if "recent" in state:
            self._recent = deque(
                _Scored.of(part.rechunk()) for part in state["recent"].iter_slices(PART_FLOWS)
            )
        self._recent_count = sum(map(len, self._recent))
        self._has_late_alerts = not self.waiting().is_empty()

    def _recent_rows(self) -> pl.DataFrame:
        return pl.concat([RECENT.to_frame(), *(flows.whole() for flows in self._recent)]).tail(MAX_RECENT)

    def _match(self, alerts: pl.DataFrame, flows: _Scored) -> tuple[pl.DataFrame, pl.DataFrame]:
        matches, left = match(alerts, flows)
        if len(matches):
            self._counts.update(alerts_matched=_without_flow(alerts) - _without_flow(left))
        return matches, left

    def _bound(self, most: int) -> None:
        """The busiest signature's oldest alerts give up, so that a storm displaces no other."""
        if len(self._alerts) > most:
            newer = pl.col("alert").cum_count(reverse=True).over("signature_id", _IS_AHEAD)
            self._alerts = self._alerts.filter(_IS_AHEAD | (newer.rank("ordinal").over(_IS_AHEAD) <= most))

    def _remember(self, flows: _Scored) -> None:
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


def match_sample(alerts: pl.DataFrame, sample: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `match`, for OBSERVED rows that have a `verdict` and a `chance`. So have the matches."""
    connections = connections_of(sample, "orig_h", "orig_p", "resp_h", "resp_p")
    sample = sample[maybe_among(connections, alerts["connection"].to_numpy())]
    matches, left = match(alerts, Observations.of(sample))
    kept = sample[["uid", "verdict", "chance"]].unique("uid")
    return matches.join(kept, on="uid", maintain_order="left"), left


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

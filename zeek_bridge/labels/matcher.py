"""Holds one sensor's alerts and recent flows, so that either may come first."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.observer import OBSERVED, Observations
from zeek_bridge.labels.matching import MAX_WAIT_S, NO_MATCHES, WAITING, match, match_sample
from zeek_bridge.labels.offset import ClockOffset
from zeek_bridge.logs.schema import FIRST_INTEL_ID, extended
from zeek_bridge.state import State

FLOW_TIMEOUT_S = 900  # Suricata stamps what it finds in an idle flow with the time that it gave up on it.
# Alerts at any time, and after an update. One batch of flows can match them all, which takes much memory.
MAX_WAITING, MAX_OVERDUE = 150_000, 50_000
MAX_AHEAD = 250_000  # Alerts stamped later than any flow yet. Past this, the earliest are admitted.
MAX_RECENT = 100_000  # Flows held for alerts that come late.
PART_FLOWS = MAX_RECENT // 8  # They are let go a part at a time.
# Matching is judged on the alerts of the latest hours, less the newest, whose flows may still be open.
JUDGED_HOURS, OPEN_FLOWS_S = 6, 300

RECENT = extended(OBSERVED, verdict=pl.UInt8)

_AHEAD = np.nan  # The `fit` of an alert that is not yet admitted. No flow fits better.
_IS_AHEAD = pl.col("fit").is_nan()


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
        self._offset = ClockOffset()
        self._matched: Counter[int] = Counter()  # By the hour of the alerts.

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
        alerts = self._alerts.filter(admitted).with_columns(fit=-np.inf)
        self._offset.add_alerts(alerts.filter(alerts["signature_id"] < FIRST_INTEL_ID))
        matches, alerts = self._match_recent(alerts)
        if self._recent_count >= MAX_RECENT:
            self._has_late_alerts |= (alerts["alert_ts"] < self._recent[0].end[0] + FLOW_TIMEOUT_S).any()
        self._alerts = pl.concat([self._alerts.filter(~admitted), alerts], rechunk=True)
        self._bound(MAX_WAITING)
        return matches

    def add_flows(self, flows: Observations, verdicts: NDArray[np.uint8]) -> pl.DataFrame:
        """Returns the matches of the waiting alerts with these flows."""
        scored = _Scored(**vars(flows), verdict=verdicts)
        matches, self._alerts = self._match(self._alerts, scored)
        self._remember(scored)
        return matches

    def measure_offset(self) -> pl.DataFrame:
        """Compares the two clocks afresh. Returns the matches that a new offset brings."""
        if not self._offset.measure(self._latest_flows()):
            return NO_MATCHES
        matches, self._alerts = self._match_recent(self._alerts)
        self._has_late_alerts = True
        return matches

    @property
    def offset_s(self) -> float:
        """How far Suricata's clock is ahead of Zeek's."""
        return self._offset.seconds

    def lately(self, now: float) -> tuple[int, int]:
        """How many alerts have matched in the latest hours, and on how many connections they have not."""
        now += self.offset_s
        age = now - pl.col("alert_ts")
        overdue = pl.col("fit").is_infinite() & age.is_between(OPEN_FLOWS_S, JUDGED_HOURS * 3600)
        unmatched = self._alerts.filter(overdue | (age < -3600))["connection"].n_unique()
        return sum(n for hour, n in self._matched.items() if hour >= now // 3600 - JUDGED_HOURS), unmatched

    def has_late_alerts(self) -> bool:
        """Whether a waiting alert's flow may have come and gone from the recent ones."""
        return self._has_late_alerts

    def match_sample(self, sample: pl.DataFrame) -> pl.DataFrame:
        """Returns the matches of the waiting alerts with older flows, as the function of this name does."""
        matches, left = match_sample(self._alerts, sample, self.offset_s)
        self._count(matches, self._alerts, left)
        self._alerts, self._has_late_alerts = left, False
        return matches

    def expire(self, now: float) -> None:
        if len(self._alerts):
            oldest = now + self.offset_s - MAX_WAIT_S
            self._alerts = self._alerts.filter(_IS_AHEAD | (pl.col("alert_ts") > oldest))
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
        return {
            "alerts": self._alerts,
            "recent": self._recent_rows(),
            "offset": self._offset.saved(),
            "matched": list(self._matched.items()),
        }

    def restore(self, state: State) -> None:
        self._alerts = state.get("alerts", self._alerts)
        self._offset.restore(state["offset"])
        self._matched = Counter(dict(state["matched"]))
        if "recent" in state:
            self._recent = deque(
                _Scored.of(part.rechunk()) for part in state["recent"].iter_slices(PART_FLOWS)
            )
        self._recent_count = sum(map(len, self._recent))
        self._has_late_alerts = not self.waiting().is_empty()

    def _recent_rows(self) -> pl.DataFrame:
        return pl.concat([RECENT.to_frame(), *(flows.whole() for flows in self._recent)]).tail(MAX_RECENT)

    def _match(self, alerts: pl.DataFrame, flows: _Scored) -> tuple[pl.DataFrame, pl.DataFrame]:
        matches, left = match(alerts, flows, self.offset_s)
        self._count(matches, alerts, left)
        return matches, left

    def _match_recent(self, alerts: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        found = []
        for flows in self._recent:
            matches, alerts = self._match(alerts, flows)
            found += [matches] if len(matches) else []
        best = pl.concat(found).unique("alert", keep="last", maintain_order=True) if found else NO_MATCHES
        return best, alerts

    def _latest_flows(self) -> Iterator[Observations]:
        """Exactly MAX_RECENT at most, since how many more are held depends on where batches were cut."""
        for number, flows in enumerate(self._recent):
            yield flows[max(self._recent_count - MAX_RECENT, 0) :] if number == 0 else flows

    def _count(self, matches: pl.DataFrame, before: pl.DataFrame, after: pl.DataFrame) -> None:
        if len(matches):
            first_matches = _without_flow(before) - _without_flow(after)
            self._counts.update(alerts_matched=first_matches)
            self._matched[int(matches.item(-1, "alert_ts") // 3600)] += first_matches
            if len(self._matched) > 4 * JUDGED_HOURS:
                del self._matched[next(iter(self._matched))]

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

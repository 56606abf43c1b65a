"""The core: flows and alerts in; verdicts, incidents and model versions out. It touches no files.

Updates fall on multiples of `update_every` in the logs' own time, and an update sees only what was
stamped before it. So neither batch cuts nor how far ahead the alerts were read can change a verdict.
"""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import polars as pl

from zeek_bridge.clock import Clock, stretches
from zeek_bridge.errors import UserError
from zeek_bridge.evidence.tables import Evidence, as_hits
from zeek_bridge.features.observer import Described, Observations, Observer, rows_of
from zeek_bridge.incidents.tracker import ALERTED, Tracker
from zeek_bridge.labels.matching import WAITING, Matcher, alert_ids
from zeek_bridge.labels.outages import Outages
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ACTIVITY, EveBatch
from zeek_bridge.model.verdicts import ATTACK, REJECTED, Scores
from zeek_bridge.model.version import KEPT_VERSIONS, Model
from zeek_bridge.pipeline.trainer import Learner, Update
from zeek_bridge.settings import Settings
from zeek_bridge.training.methods import METHODS

MAX_AHEAD = 250_000  # Alerts stamped later than any flow yet. Past this, the earliest go to the matcher.
MAX_PAUSE_S = 3600  # A longer silence in the logs ages evidence by no more than this, or one period.


@dataclass(frozen=True)
class Period:
    """What happened between two scheduled updates."""

    end: float
    counts: dict[str, int]
    model_version: int


@dataclass
class Schedule:
    next_update: float = -1.0  # Negative until the first flow.
    counts_then: dict[str, int] = field(default_factory=dict)  # The totals when this period began.


class Pipeline:
    def __init__(self, settings: Settings, policy: Policy) -> None:
        if settings.method not in METHODS:
            raise UserError(f"setting method: {settings.method!r} is not one of {', '.join(METHODS)}")
        self.settings, self.policy = settings, policy
        self.clock, self.schedule = Clock(), Schedule()
        self.observer = Observer()
        self.matcher, self.outages = Matcher(), Outages()
        self.alerts_ahead, self.activity_ahead = WAITING.to_frame(), ACTIVITY.to_frame()
        self.learner = Learner(METHODS[settings.method], settings.sensitivity)
        self.tracker = Tracker(settings.daily_budget)
        self.counts: Counter[str] = Counter()
        self.live = False  # Whether to score on with the old model while an update runs, or wait for it.
        self._update_began = 0.0  # Not the clock, which is already at the end of the batch.
        # For the driver to take away.
        self.periods: list[Period] = []
        self.updates: list[tuple[float, Update]] = []
        self.new_models: deque[Model] = deque(maxlen=KEPT_VERSIONS)

    def configure(self, settings: Settings, policy: Policy) -> None:
        """Goes on under other settings, with the same method."""
        self.settings, self.policy, self.learner.sensitivity = settings, policy, settings.sensitivity
        self.tracker.daily_budget = settings.daily_budget
        # Left as it was, the end of a longer period would look like a clock that has jumped back.
        period_end = self.clock.now // settings.update_every * settings.update_every + settings.update_every
        self.schedule.next_update = min(self.schedule.next_update, period_end)

    def add_eve(self, batch: EveBatch) -> None:
        teaching = self.policy.judge(batch.alerts).filter("teaches") if len(batch.alerts) else batch.alerts
        self.counts.update(alerts_read=len(batch.alerts), alerts_teaching=len(teaching))
        if len(teaching):
            self.alerts_ahead = pl.concat([self.alerts_ahead, alert_ids(teaching)], rechunk=True)
        self.activity_ahead = pl.concat([self.activity_ahead, batch.activity], rechunk=True).tail(MAX_AHEAD)
        self._admit_eve()

    def add_flows(self, described: Described) -> Iterator[tuple[Observations, Scores]]:
        """Scores the flows, stopping for each update that falls among them. Must be iterated to its end."""
        return self.add_observed(self.observer.observe(described))

    def add_observed(self, flows: Observations) -> Iterator[tuple[Observations, Scores]]:
        """As `add_flows`, for flows that were observed once for several pipelines."""
        times = self.clock.advance(flows.end)
        for start, stop in stretches(times, self.settings.update_every):
            self.keep_schedule(float(times[start]))
            self.finish_update(wait=not self.live or stop < len(flows))
            part = flows[start:stop]
            yield part, self._score(part, times[start:stop])

    def add_labels(self, matches: pl.DataFrame, chance: pl.Series | float = 1.0) -> None:
        """Takes MATCHES made elsewhere, as by a re-scan. They are due at once."""
        hits = as_hits(matches, chance, due=True)
        self.learner.buffer.add_hits(hits)
        self.learner.note_due(Evidence(hits=hits))

    def drop_alerts(self, condition: pl.Expr) -> None:
        """Keeps some WAITING alerts from ever becoming labels."""
        unmatched = self.unmatched_alerts()
        self.alerts_ahead = self.alerts_ahead.remove(condition)
        self.matcher.waiting = self.matcher.waiting.remove(condition)
        self.matcher.dropped += unmatched - self.unmatched_alerts()

    def unmatched_alerts(self) -> int:
        """How many teaching alerts have had no flow, so far or ever."""
        return self.matcher.unmatched() + len(self.alerts_ahead)

    def update_now(self, *, afresh: bool = False, always: bool = False) -> Update:
        self.begin_update(afresh=afresh, always=always)
        return self.finish_update() or Update(self.learner.version, False, "no new labels are due")

    def begin_update(self, *, afresh: bool = False, always: bool = False) -> None:
        """Starts learning from what is due, if there is anything new, or `always`."""
        self.finish_update()
        self._mature(self.clock.now, 0.0)
        if afresh or always or self.learner.has_news() or self.learner.held_s:
            self._update_began = self.clock.now
            self.learner.start(afresh=afresh)

    def pass_time(self, traffic_s: float) -> None:
        """Ages the evidence, for a driver whose flows are scored elsewhere."""
        self._mature(self.clock.now, traffic_s)

    def finish_update(self, *, wait: bool = True) -> Update | None:
        if update := self.learner.finish(wait=wait):
            self.counts.update(updates_failed=update.failed)
            self.updates.append((self._update_began, update))
            if update.changed and self.learner.model:
                self.new_models.append(self.learner.model)
        return update

    def keep_schedule(self, now: float) -> None:
        """Moves to the period that `now` is in. Flows do this as they arrive."""
        period_s, schedule = self.settings.update_every, self.schedule
        began = now // period_s * period_s
        due, schedule.next_update = schedule.next_update, began + period_s
        if due == schedule.next_update:
            return
        if due > schedule.next_update + period_s:  # The clock has jumped back.
            self.outages.rewind()
            self.close_period(began, np.inf, period_s)
        elif due >= 0:
            self.close_period(began, began, min(max(began - due, 0) + period_s, max(period_s, MAX_PAUSE_S)))
        self._admit_eve()

    def close_period(self, end: float, now: float, traffic_s: float) -> None:
        """Records the period, lets labels fall due, and starts an update if it is worth its cost."""
        self.finish_update()
        counts = self.counts - Counter(self.schedule.counts_then)
        self.periods.append(Period(end, counts, self.learner.version))
        self.schedule.counts_then = dict(self.counts)
        self.learner.buffer.sampler.restart()
        self._mature(now, traffic_s)
        self.matcher.expire(end)
        if self.learner.is_worth_learning():
            self._update_began = end
            self.learner.start()

    def _score(self, flows: Observations, times: np.ndarray) -> Scores:
        scores = self.learner.score(flows.features, flows.behaviour)
        self.counts.update(
            flows_read=len(flows),
            flows_attack=int(np.count_nonzero(scores.verdicts == ATTACK)),
            flows_rejected=int(np.count_nonzero(scores.verdicts == REJECTED)),
            flows_novel=int(np.count_nonzero(scores.novel)),
        )
        self.learner.buffer.add_flows(flows, scores.verdicts)
        self.tracker.add_flows(flows, scores, self.learner.version, times)
        self._label(self.matcher.add_flows(flows))
        return scores

    def _label_from_sample(self) -> None:
        """Alerts that came long after their flows find only those sampled, and weigh as those do."""
        if self.matcher.has_late_alerts():
            sample = self.matcher.awaited(pl.concat(self.learner.buffer.unmerged()["sample"]))
            matches = self.matcher.match_late_alerts(Observations.of(sample))
            chances = matches[["uid"]].join(
                sample[["uid", "chance"]].unique("uid"), on="uid", maintain_order="left"
            )
            self._label(matches, chances["chance"])

    def _label(self, matches: pl.DataFrame, chance: pl.Series | float = 1.0) -> None:
        if matches.is_empty():
            return
        agreed = rows_of(matches[ALERTED], np.flatnonzero(self.learner.verdicts(matches) == ATTACK))
        self.counts.update(labels=len(matches), labels_agreed=len(agreed))
        self.learner.buffer.add_hits(as_hits(matches, chance))
        self.tracker.add_alerts(agreed)

    def _admit_eve(self) -> None:
        """Takes in what is stamped before the next update."""
        until = self.schedule.next_update
        admitted = self.activity_ahead["ts"] < until
        if admitted.any():
            self.outages.add(self.activity_ahead.filter(admitted))
            self.activity_ahead = self.activity_ahead.filter(~admitted)
        admitted = self.alerts_ahead["alert_ts"] < until
        if len(admitted) > MAX_AHEAD:
            admitted |= pl.Series(np.arange(len(admitted)) < len(admitted) - MAX_AHEAD)
        if admitted.any():
            alerts, self.alerts_ahead = (
                self.alerts_ahead.filter(admitted),
                self.alerts_ahead.filter(~admitted),
            )
            self._label(self.matcher.add_alerts(alerts))

    def _mature(self, now: float, traffic_s: float) -> None:
        self._label_from_sample()
        unwatched = partial(self.outages.unwatched, now=now)
        self.learner.mature(
            now - self.settings.label_delay, traffic_s, self.settings.keep_evidence, unwatched
        )

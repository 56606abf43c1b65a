"""One Zeek and the Suricata beside it: flows and alerts in; verdicts, incidents and evidence out.

A sensor's time is cut into periods at multiples of `update_every` on its own clock. What it gives out in a
period rests only on what was stamped before the period's end. So neither batch cuts nor how far ahead the
alerts were read can change a verdict.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.channels.findings import Finding
from zeek_bridge.channels.verdicts import with_channels
from zeek_bridge.channels.watch import ChannelWatch
from zeek_bridge.clock import Clock, stretches
from zeek_bridge.evidence.tables import SAMPLE, Sampler, as_hits
from zeek_bridge.features.context import Context
from zeek_bridge.features.direction import LocalNetworks
from zeek_bridge.features.observer import Described, Describer, Observations, observe
from zeek_bridge.incidents.tracker import ALERTED, Tracker
from zeek_bridge.labels.matcher import Matcher
from zeek_bridge.labels.matching import alert_ids
from zeek_bridge.labels.outages import Outages
from zeek_bridge.labels.policy import Policy
from zeek_bridge.labels.stranded import StrandedAlerts
from zeek_bridge.logs.schema import FIRST_INTEL_ID, FLOWS, Batch, Details, EveBatch, FlowBatch, eve_of
from zeek_bridge.model.verdicts import ATTACK, REJECTED, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.records import NewEvidence, Period
from zeek_bridge.settings import DEFAULT_METHOD, Settings
from zeek_bridge.state import State, Stateful, restore_all, save_all
from zeek_bridge.summary import SensorSummary

MAX_PAUSE_S = 3600  # A longer silence in the logs ages evidence by no more than this, or one period.

Meter = Callable[[], AbstractContextManager[object]]  # Wraps the work that learning adds, to measure it.
OnLeads = Callable[[list[Finding]], object]  # Is told of every odd channel, convicted or not.


@dataclass
class Shared:
    """What the sensors of one process have in common. Its owner saves the tracker and the counts."""

    settings: Settings
    policy: Policy
    tracker: Tracker
    counts: Counter[str] = field(default_factory=Counter)
    meter: Meter = nullcontext
    on_leads: OnLeads = len


class Stretch(NamedTuple):
    """Flows that arrived within one period, and the clock's time at the arrival of each."""

    flows: Observations
    times: NDArray[np.float64]


class Sensor:
    """`take` does all for a batch. An owner whose model changes between periods takes its steps itself."""

    def __init__(self, name: str, shared: Shared) -> None:
        self.name, self._shared = name, shared
        self._clock = Clock()
        self._context = Context()
        self._networks = networks = LocalNetworks()
        self._matcher = Matcher(shared.counts)
        self._stranded = StrandedAlerts()
        self._outages = Outages()
        self._sampler = Sampler()
        self._channels = ChannelWatch(lambda hosts: networks.contain(hosts, shared.settings.local_nets))
        self._details: Details | None = None  # They wait for their flows, which show what is local.
        self._scored_until = -1.0  # Trails the clock, which moves a batch at a time.
        self._evidence = NewEvidence()

    def _parts(self) -> dict[str, Stateful]:
        """Everything that a checkpoint keeps."""
        return {
            "clock": self._clock,
            "context": self._context,
            "networks": self._networks,
            "matcher": self._matcher,
            "stranded": self._stranded,
            "outages": self._outages,
            "sampler": self._sampler,
            "channels": self._channels,
        }

    def saved(self) -> State:
        self._pass_on_details()
        return save_all(self._parts())

    def restore(self, state: State) -> None:
        restore_all(self._parts(), state)
        self._scored_until = self._clock.now
        if "context" not in state:  # The recent flows give most of it back.
            for described in Describer().describe(self.recent_flows()[FLOWS.names()]):
                self.observe(described)

    def take(
        self, batch: Batch, described: Iterable[Described], model: Model | None
    ) -> Iterator[tuple[Observations, Scores]]:
        """A batch and its described flows. Must be iterated to its end."""
        self._shared.counts.update(bad_lines=batch.bad_lines)
        if eve := eve_of(batch):
            self.add_eve(eve)
        if isinstance(batch, FlowBatch):
            self.add_details(batch.details)
        for flows in described:
            yield from self.score_all(self.observe(flows), model)

    def score_all(self, flows: Observations, model: Model | None) -> Iterator[tuple[Observations, Scores]]:
        for stretch in self.stretches(flows):
            if self.ends_period(stretch):
                self.match_late_alerts()
                self._evidence.traffic_s += self.close_period(stretch).traffic_s
            yield stretch.flows, self.score(stretch, model)

    def add_eve(self, batch: EveBatch) -> None:
        alerts = batch.alerts
        teaching = self._shared.policy.judge(alerts).filter("teaches") if len(alerts) else alerts
        self._shared.counts.update(alerts_read=len(alerts), alerts_teaching=len(teaching))
        self._shared.counts.update(intel_read=int((alerts["signature_id"] >= FIRST_INTEL_ID).sum()))
        if len(teaching):
            self._matcher.add_alerts(alert_ids(teaching))
        self._outages.add(batch.activity)
        self._admit_eve()

    def add_details(self, details: Details) -> None:
        """Takes rows of the other Zeek logs, which come no later than their flows."""
        self._shared.counts.update({f"{log}_read": len(rows) for log, rows in details.by_log().items()})
        if self._judges_channels() and details:
            self._pass_on_details()
            self._details = details

    def observe(self, described: Described) -> Observations:
        """Completes the flows' features from what this sensor has seen before."""
        return observe(described, self._context, self._networks, self._shared.settings.local_nets)

    def stretches(self, flows: Observations) -> Iterator[Stretch]:
        if self._details:
            self._networks.note_own(flows.flows, flows.features)
            self._pass_on_details()
        times = self._clock.advance(flows.end)
        for start, stop in stretches(times, self._shared.settings.update_every):
            yield Stretch(flows[start:stop], times[start:stop])

    def ends_period(self, stretch: Stretch) -> bool:
        """Whether the stretch lies in another period than the flows before it."""
        return self._scored_until >= 0 and self._period_end(stretch.times[0]) != self._period_end()

    def close_period(self, following: Stretch) -> Period:
        period_s, due = self._shared.settings.update_every, self._period_end()
        now, behind_s = float(following.times[0]), min(self._matcher.offset_s, 0)
        began = self._period_end(now) - period_s
        self._sampler.restart()
        self._evidence.ordinary = self._channels.ordinary_signs()
        self._matcher.expire(began)
        if abs(now - self._scored_until) > MAX_PAUSE_S:
            self._outages.skip(self._scored_until + behind_s, now + behind_s)
        if due > began + 2 * period_s:
            return replace(self._period(began, period_s), jumped_back=True)
        return self._period(began, min(max(began - due, 0) + period_s, max(period_s, MAX_PAUSE_S)))

    def score(self, stretch: Stretch, model: Model | None) -> Scores:
        (flows, times), shared = stretch, self._shared
        is_new_period = self._period_end(times[0]) != self._period_end()
        if self._scored_until < 0:
            self._outages.skip(-1.0, float(times[0]))
        self._scored_until = float(times[-1])
        if is_new_period:
            self._admit_eve()
        if self._stranded and len(claimed := self._stranded.claimed_by(flows.flows, self._scored_until)):
            self._matcher.add_alerts(claimed)
            self._admit_eve()
        scores = model.score(flows.features, flows.behaviour) if model else Scores.without_model(len(flows))
        with shared.meter():
            self._evidence.sample.append(self._sampler.pick(flows, scores.verdicts))
        matches, alone = self._matcher.add_flows(flows, scores.verdicts), scores
        if self._judges_channels():
            self._channels.use(model, shared.settings.sensitivity)
            of_channels = self._channels.add_flows(flows, times, scores.verdicts, matches)
            scores, alone = with_channels(scores, of_channels)
        # The flows that their channel convicts reach the tracker as its finding.
        shared.tracker.add_flows(flows, alone, model.version if model else 0, times)
        if len(matches) and scores is not alone:
            attacks = flows.flows["uid"].filter(scores.verdicts == ATTACK).implode()
            verdict = pl.when(pl.col("uid").is_in(attacks)).then(ATTACK).otherwise("verdict")
            matches = matches.with_columns_seq(verdict=verdict)
        self._label(matches)
        self._pass_on_judged()
        shared.counts.update(
            flows_read=len(flows),
            flows_attack=int(np.count_nonzero(scores.verdicts == ATTACK)),
            flows_rejected=int(np.count_nonzero(scores.verdicts == REJECTED)),
            flows_novel=int(np.count_nonzero(scores.novel)),
        )
        return scores

    def settle(self, model: Model | None) -> None:
        """At the end of finished logs, judges the channels that were still waiting for their neighbours."""
        self._pass_on_details()
        self._channels.use(model, self._shared.settings.sensitivity)
        self._channels.settle()
        self._pass_on_judged()

    def match_late_alerts(self, sample: Callable[[], pl.DataFrame] = SAMPLE.to_frame) -> None:
        """Call before `close_period`. Alerts get a second chance, by a new measure of the clocks' offset.

        Those that came long after their flows find only the flows in the SAMPLE, and weigh as those do.
        """
        self._label_earlier_flows(self._matcher.measure_offset())
        if self._matcher.has_late_alerts():
            matches = self._matcher.match_sample(sample())
            self._label_earlier_flows(matches.drop("chance"), matches["chance"])

    def take_evidence(self) -> NewEvidence:
        """What has been kept for learning since the last call. A checkpoint does not hold it."""
        taken, self._evidence = self._evidence, NewEvidence()
        return taken

    def so_far(self) -> Period:
        """The present period, as if it ended now. It stands for no traffic, as it will end again."""
        return self._period(self._clock.now, 0.0)

    def summary(self) -> SensorSummary:
        period, configured = self.so_far(), self._shared.settings.local_nets
        matched, unmatched = self._matcher.lately(period.end) if period.end >= 0 else (0, 0)
        return SensorSummary(
            name=self.name,
            log_time=period.end if period.end >= 0 else None,
            suricata_silent=period.silent_since is not None,
            clock_offset_s=round(self._matcher.offset_s, 1),
            alerts_matched_lately=matched,
            connections_unmatched_lately=unmatched,
            local_nets=list(map(str, configured)) or self._networks.inferred(),
            local_nets_inferred=not configured,
        )

    def recent_flows(self) -> pl.DataFrame:
        """The latest flows, as OBSERVED."""
        return self._matcher.recent_flows()

    def waiting_alerts(self) -> pl.DataFrame:
        """As WAITING."""
        return self._matcher.waiting()

    def drop_alerts(self, condition: pl.Expr) -> None:
        """Keeps some WAITING alerts from ever becoming labels."""
        self._matcher.drop(condition)
        self._stranded.drop(condition)

    def limit_context(self, slots: int) -> None:
        self._context.limit(slots)
        self._channels.limit(slots)

    def _period_end(self, time: float | None = None) -> float:
        """Of the period that holds this time, or else the flows scored last. Negative before any flow."""
        time, period_s = self._scored_until if time is None else time, self._shared.settings.update_every
        return float(time // period_s * period_s + period_s) if time >= 0 else -1.0

    def _period(self, end: float, traffic_s: float) -> Period:
        """Outages are on Suricata's clock, and a period on Zeek's. No later time than `end` is admitted."""
        offset_s = self._matcher.offset_s
        outages = [(start - offset_s, stop - offset_s) for start, stop in self._outages.past()]
        since = self._outages.silent_since(end + min(offset_s, 0))
        return Period(self.name, end, traffic_s, outages, None if since is None else since - offset_s)

    def _admit_eve(self) -> None:
        """Takes in what is stamped before the end of this period."""
        self._outages.admit(self._period_end())
        self._label_earlier_flows(self._matcher.admit(self._period_end()))

    def _judges_channels(self) -> bool:
        """The papers' methods judge single flows only."""
        return self._shared.settings.method == DEFAULT_METHOD

    def _pass_on_details(self) -> None:
        if details := self._details:
            self._details = None
            self._channels.add_details(details)

    def _pass_on_judged(self) -> None:
        judged = self._channels.take_judged()
        self._evidence.channels += judged.labelled
        if judged.attacks:
            self._shared.tracker.add_findings(judged.attacks)
        if leads := judged.attacks + judged.leads:
            self._shared.on_leads(leads)

    def _label_earlier_flows(self, matches: pl.DataFrame, chance: pl.Series | float = 1.0) -> None:
        self._label(matches, chance)
        if self._judges_channels():
            self._channels.add_alerts(matches)
            self._pass_on_judged()

    def _label(self, matches: pl.DataFrame, chance: pl.Series | float = 1.0) -> None:
        """Takes MATCHES, each with the `verdict` that its flow had on arrival."""
        if matches.is_empty():
            return
        agreed = int(np.count_nonzero(matches["verdict"].to_numpy() == ATTACK))
        self._shared.counts.update(labels=len(matches), labels_agreed=agreed)
        self._evidence.hits.append(as_hits(matches.drop("verdict"), chance))
        self._shared.tracker.add_alerts(matches[ALERTED])

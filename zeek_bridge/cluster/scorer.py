"""One sensor alone, for a machine that scores and leaves the learning to another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from zeek_bridge.channels.findings import Finding
from zeek_bridge.cluster import coverage as stored_coverage
from zeek_bridge.cluster.evidence_batches import EvidenceBatch, channels_as_bytes, channels_from_bytes
from zeek_bridge.cluster.incident_batches import NO_NEWS, IncidentBatch
from zeek_bridge.evidence.buffer import EvidenceBuffer
from zeek_bridge.features.observer import Describer, Observations
from zeek_bridge.incidents.coverage import Coverage
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import EveBatch, FlowBatch
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.records import NewEvidence
from zeek_bridge.pipeline.sensor import Sensor, Shared
from zeek_bridge.settings import Settings
from zeek_bridge.state import State, Stateful, restore_all, save_all

MAX_CHANNELS = 10_000  # Labelled ones, and leads, that wait to be taken. Past this, the oldest go.


class Scorer:
    def __init__(self, sensor: str, settings: Settings, policy: Policy) -> None:
        self.model: Model | None = None
        self.coverage = Coverage()
        self._tracker, self._describer = Tracker(settings.daily_budget), Describer()
        self._leads: list[Finding] = []
        # These hold what has come since the last batch of evidence was taken.
        self._counts, self._evidence, self._channels = Counter[str](), EvidenceBuffer(), NewEvidence()
        self._traffic_s = 0.0  # Of the periods that have ended since then.
        shared = Shared(settings, policy, self._tracker, self._counts, on_leads=self._leads.extend)
        self._sensor = Sensor(sensor, shared)

    def _parts(self) -> dict[str, Stateful]:
        return {"sensor": self._sensor, "incidents": self._tracker, "evidence": self._evidence}

    def saved(self) -> State:
        """Take the incidents and the evidence first."""
        return save_all(self._parts()) | {
            "counts": dict(self._counts),
            "channels": channels_as_bytes(self._channels.channels),
            "coverage": stored_coverage.as_bytes(self.coverage),
        }

    def restore(self, state: State) -> None:
        restore_all(self._parts(), state)
        self._counts.update(state["counts"])
        self._channels.channels = channels_from_bytes(state.get("channels", b"[]"))
        if "coverage" in state:
            self.cover(stored_coverage.from_bytes(state["coverage"]))

    def cover(self, coverage: Coverage) -> None:
        """Puts the analysts' labels and the allowlist into effect."""
        self.coverage = coverage
        self._tracker.cover(coverage)

    def score(self, batch: EveBatch | FlowBatch) -> Iterator[tuple[Observations, Scores]]:
        """Must be iterated to its end."""
        sensor = self._sensor
        self._counts.update(bad_lines=batch.bad_lines)
        if len(batch.alerts) or len(batch.activity):
            sensor.add_eve(EveBatch(batch.alerts, batch.activity))
            self._collect()
        if not isinstance(batch, FlowBatch):
            return
        sensor.add_details(batch.details)
        for described in self._describer.describe(batch.flows):
            for stretch in sensor.stretches(sensor.observe(described)):
                if sensor.ends_period(stretch):
                    sensor.match_late_alerts()
                    self._traffic_s += sensor.close_period(stretch).traffic_s
                scores = sensor.score(stretch, self.model)
                self._collect()
                yield stretch.flows, scores

    def take_incidents(self, *, only_if_due: bool = False) -> IncidentBatch | None:
        """What has changed since it was last taken. With `only_if_due`, it waits for a report to go out."""
        news = self._tracker.news()
        if not (news and news.outgoing) if only_if_due else not (news or self._leads):
            return None
        batch = IncidentBatch(self._sensor.name, self._sensor.so_far().end, news or NO_NEWS, self._leads[:])
        self._tracker.mark_published()
        self._leads.clear()
        return batch

    def take_evidence(self) -> EvidenceBatch | None:
        """The evidence so far, if a period has ended since the last time."""
        if not self._traffic_s:
            return None
        period, kept = replace(self._sensor.so_far(), traffic_s=self._traffic_s), self._evidence.take()
        tables = kept.sample, kept.hits, self._sensor.waiting_alerts()
        batch = EvidenceBatch(
            period, dict(self._counts), *tables, self._channels.channels, self._channels.ordinary
        )
        self._traffic_s, self._channels = 0.0, NewEvidence()
        self._counts.clear()
        return batch

    def _collect(self) -> None:
        new, kept = self._sensor.take_evidence(), self._channels
        new.add_to(self._evidence)
        kept.channels += new.channels
        kept.ordinary = new.ordinary or kept.ordinary
        del kept.channels[:-MAX_CHANNELS], self._leads[:-MAX_CHANNELS]

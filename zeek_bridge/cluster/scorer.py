"""One sensor alone, for a machine that scores and leaves the learning to another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from zeek_bridge import plain
from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.channels.findings import Finding
from zeek_bridge.cluster import coverage as stored_coverage
from zeek_bridge.cluster.evidence_batches import EvidenceBatch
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
        # These hold what has come since the last batch of evidence was taken: counts, flows, and the rest.
        self._counts, self._evidence, self._rest = Counter[str](), EvidenceBuffer(), NewEvidence()
        shared = Shared(settings, policy, self._tracker, self._counts, on_leads=self._leads.extend)
        self._sensor = Sensor(sensor, shared)

    def _parts(self) -> dict[str, Stateful]:
        return {"sensor": self._sensor, "incidents": self._tracker, "evidence": self._evidence}

    def saved(self) -> State:
        """Take the incidents and the evidence first."""
        return save_all(self._parts()) | {
            "counts": dict(self._counts),
            "channels": plain.dumps(self._rest.channels).encode(),
            "coverage": stored_coverage.as_bytes(self.coverage),
        }

    def restore(self, state: State) -> None:
        restore_all(self._parts(), state)
        self._counts.update(state["counts"])
        self._rest.channels = plain.loads(state.get("channels", b"[]"), list[Labelled])
        if "coverage" in state:
            self.cover(stored_coverage.from_bytes(state["coverage"]))

    def cover(self, coverage: Coverage) -> None:
        """Puts the analysts' labels and the allowlist into effect."""
        self.coverage = coverage
        self._tracker.cover(coverage)

    def score(self, batch: EveBatch | FlowBatch) -> Iterator[tuple[Observations, Scores]]:
        """Must be iterated to its end."""
        described = self._describer.describe(batch.flows) if isinstance(batch, FlowBatch) else []
        yield from self._sensor.take(batch, described, self.model)
        self._collect()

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
        if not self._rest.traffic_s:
            return None
        period, kept = replace(self._sensor.so_far(), traffic_s=self._rest.traffic_s), self._evidence.take()
        tables = kept.sample, kept.hits, self._sensor.waiting_alerts()
        batch = EvidenceBatch(period, dict(self._counts), *tables, self._rest.channels, self._rest.ordinary)
        self._rest = NewEvidence()
        self._counts.clear()
        return batch

    def _collect(self) -> None:
        new, kept = self._sensor.take_evidence(), self._rest
        new.add_to(self._evidence)
        kept.channels += new.channels
        kept.traffic_s += new.traffic_s
        kept.ordinary = new.ordinary or kept.ordinary
        del kept.channels[:-MAX_CHANNELS], self._leads[:-MAX_CHANNELS]

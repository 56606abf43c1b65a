"""One sensor alone, for a machine that scores and leaves the learning to another."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from zeek_bridge.cluster import bundles
from zeek_bridge.cluster.evidence_batches import EvidenceBatch
from zeek_bridge.cluster.topics import as_blocks
from zeek_bridge.evidence.buffer import EvidenceBuffer
from zeek_bridge.features.observer import Describer, Observations
from zeek_bridge.incidents.events import Event, as_event
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.sensor import Sensor, Shared
from zeek_bridge.settings import Settings
from zeek_bridge.state import State, Stateful, restore_all, save_all
from zeek_bridge.store.migrations.to_2.checkpoint import regrouped


class Scorer:
    def __init__(
        self, sensor: str, settings: Settings, policy: Policy, model: Model | None, saved: bytes | None = None
    ) -> None:
        self._model, self._tracker = model, Tracker(settings.daily_budget)
        # Both hold what has come since the last batch of evidence was taken.
        self._counts, self._evidence = Counter[str](), EvidenceBuffer()
        self._traffic_s = 0.0  # Of the periods that have ended since then.
        self._sensor = Sensor(sensor, Shared(settings, policy, self._tracker, self._counts))
        if saved:
            state = bundles.unpack(saved, _from_format_1)
            restore_all(self._parts(), state)
            self._counts.update(state["counts"])

    def _parts(self) -> dict[str, Stateful]:
        return {"sensor": self._sensor, "incidents": self._tracker, "evidence": self._evidence}

    def saved(self) -> bytes:
        """Take the events and the evidence first."""
        return bundles.pack(save_all(self._parts()) | {"counts": dict(self._counts)})

    def read_eve(self, values: Iterable[bytes]) -> None:
        parser = EveParser(self._sensor.name)
        for batch in map(parser.parse, as_blocks(values)):
            self._sensor.add_eve(batch)
            self._counts.update(bad_lines=batch.bad_lines)
            self._collect()

    def score(self, values: Iterable[bytes]) -> Iterator[tuple[Observations, Scores]]:
        sensor, parser, describer = self._sensor, ConnParser(self._sensor.name), Describer()
        for batch in map(parser.parse, as_blocks(values)):
            self._counts.update(bad_lines=batch.bad_lines)
            for described in describer.describe(batch.flows):
                for stretch in sensor.stretches(sensor.observe(described)):
                    if sensor.ends_period(stretch):
                        sensor.match_late_alerts()
                        self._traffic_s += sensor.close_period(stretch).traffic_s
                    scores = sensor.score(stretch, self._model)
                    self._collect()
                    yield stretch.flows, scores

    def take_events(self) -> list[Event]:
        return list(map(as_event, self._tracker.take_outgoing()))

    def take_parcel(self) -> EvidenceBatch | None:
        """The evidence so far, if a period has ended since the last time."""
        if not self._traffic_s:
            return None
        period, kept = replace(self._sensor.so_far(), traffic_s=self._traffic_s), self._evidence.take()
        batch = EvidenceBatch(
            period, dict(self._counts), kept.sample, kept.hits, self._sensor.waiting_alerts()
        )
        self._traffic_s = 0.0
        self._counts.clear()
        return batch

    def _collect(self) -> None:
        self._sensor.take_evidence().add_to(self._evidence)


def _from_format_1(old: State) -> State:
    """Open incidents were known by hashes that no longer hold, so they open again."""
    new = regrouped(old)
    counts = Counter(old["counts"]) - Counter(new["counted"]["counts"])
    return {"sensor": new["sensors"]["0"], "evidence": new["trainer"]["evidence"], "counts": counts}

"""One sensor's pipeline, for a machine that scores and leaves the learning to another."""

from collections import Counter
from collections.abc import Iterable, Iterator

from zeek_bridge.cluster import bundles
from zeek_bridge.cluster.evidence_batches import EvidenceBatch
from zeek_bridge.cluster.topics import as_blocks
from zeek_bridge.evidence.buffer import Unwatched
from zeek_bridge.features.observer import Observations
from zeek_bridge.incidents.events import Event, as_event
from zeek_bridge.labels.outages import Pulse
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.sensor import Pipeline
from zeek_bridge.pipeline.trainer import Learner
from zeek_bridge.service import snapshot
from zeek_bridge.settings import Settings


class _Collector(Learner):
    """Keeps evidence, but lets none fall due: that is for the trainer to do."""

    def mature(self, horizon: float, traffic_s: float, max_age_s: float, unwatched: Unwatched) -> None:
        pass

    def is_worth_learning(self) -> bool:
        return False


class Scorer:
    def __init__(
        self, sensor: str, settings: Settings, policy: Policy, model: Model | None, saved: bytes | None = None
    ) -> None:
        self.sensor = sensor
        self.pipeline = pipeline = Pipeline(settings, policy)
        pipeline.learner = _Collector(pipeline.learner.new_method)
        if saved:
            snapshot.put_together(pipeline, *bundles.unpack(saved))
        pipeline.configure(settings, policy)
        pipeline.learner.model = model

    def read_eve(self, values: Iterable[bytes]) -> None:
        parser = EveParser(self.sensor)
        for batch in map(parser.parse, as_blocks(values)):
            self.pipeline.add_eve(batch)
            self.pipeline.counts.update(bad_lines=batch.bad_lines)

    def score(self, values: Iterable[bytes]) -> Iterator[tuple[Observations, Scores]]:
        parser = ConnParser(self.sensor)
        for batch in map(parser.parse, as_blocks(values)):
            self.pipeline.counts.update(bad_lines=batch.bad_lines)
            for described in self.pipeline.observer.describe(batch.flows):
                yield from self.pipeline.add_flows(described)

    def take_events(self) -> list[Event]:
        return list(map(as_event, self.pipeline.tracker.take_outgoing()))

    def take_parcel(self) -> EvidenceBatch | None:
        """The evidence so far, if a period has ended since the last time."""
        pipeline, learner = self.pipeline, self.pipeline.learner
        if not pipeline.periods:
            return None
        periods, pipeline.periods, kept = pipeline.periods, [], learner.buffer.take()
        return EvidenceBatch(
            self.sensor,
            pipeline.clock.now,
            len(periods),
            dict(sum((Counter(period.counts) for period in periods), Counter())),
            pipeline.outages.pulses.get(self.sensor, Pulse()),
            kept.sample,
            kept.hits,
            pipeline.matcher.waiting,
        )

    def saved(self) -> bytes:
        return bundles.pack(*snapshot.take_apart(self.pipeline))

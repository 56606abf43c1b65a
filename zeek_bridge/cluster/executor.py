"""What a Spark executor does with one sensor's share of a batch."""

import json
import logging
import random
import secrets
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import pandas as pd

from zeek_bridge.cluster.batch_folder import BatchFolder
from zeek_bridge.cluster.coverage import SharedCoverage
from zeek_bridge.cluster.evidence_batches import EvidenceBatch
from zeek_bridge.cluster.incident_batches import IncidentBatch
from zeek_bridge.cluster.journal import Journal, SensorStore
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.scorer import Scorer
from zeek_bridge.cluster.shared import StorageError
from zeek_bridge.cluster.topics import RecentIds, as_blocks
from zeek_bridge.incidents.events import as_event
from zeek_bridge.labels.policy import Policy, Rule
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import EveBatch, FlowBatch
from zeek_bridge.service.replay import verdict_rows
from zeek_bridge.settings import Settings
from zeek_bridge.store.models import DamagedModel

log = logging.getLogger(__name__)

OUTPUT = "topic string, key string, value binary"
VERDICTS_PER_MESSAGE = 800  # So many fit, however long their uids.
PARSED_BYTES = 16 << 20  # At a time.
MAX_KEPT_SCORERS = 8  # In one worker.
MAX_UNSENT_BYTES = 256 << 20  # For each sensor. Past this, an outage of the storage stops the job.


class _Kept(NamedTuple):
    token: str
    scorer: Scorer
    eve: EveParser | EveFlowParser  # The second pairs DNS queries with replies that come a batch later.


# A worker outlives its task. So it loads each version once, and seldom has to restore a scorer.
_registry, _coverage = cache(Registry), cache(SharedCoverage)
_kept: dict[tuple[str, str], _Kept] = {}


@dataclass(frozen=True)
class Task:
    settings: Settings
    rules: Sequence[Rule]  # A policy itself cannot be sent to executors.
    incidents_topic: str
    verdicts_topic: str | None

    def run(self, key: tuple[str], frames: Iterable[pd.DataFrame], state: Any) -> Iterator[pd.DataFrame]:
        from pyspark import TaskContext

        context = TaskContext.get()
        query = context and context.getLocalProperty("sql.streaming.queryId")
        assert query
        journal = Journal.unpack(state.get[0]) if state.exists else Journal()
        for topic, values in self.score(query, key[0], pd.concat(frames, ignore_index=True), journal):
            yield pd.DataFrame({"topic": topic, "key": key[0], "value": pd.Series(values, dtype=object)})
        state.update((journal.packed(),))

    def score(
        self, query: str, sensor: str, messages: pd.DataFrame, journal: Journal
    ) -> Iterator[tuple[str, list[bytes]]]:
        """Gives values for topics, and advances the journal.

        Run again on the same messages and journal, it gives the same incident ids and leaves the same files.
        """
        store = SensorStore(self._location, query, sensor)
        kept = _kept.pop((query, sensor), None)
        if not (kept and kept.token == journal.token):
            kept = self._restored(sensor, store, journal)
        scorer, messages = kept.scorer, _without_repeats(in_order(messages), journal)
        # A journal's entries are all scored alike, so a change calls for a snapshot.
        is_journalled = not self._update(scorer) and journal.has_room(sum(map(len, messages["value"])))
        version = scorer.model.version if scorer.model else 0
        batches: Iterable[EveBatch | FlowBatch] = _parsed(messages, kept.eve, ConnParser(sensor))

        # Shared storage takes longer to confirm a file than its flows take to score, so both go on at once.
        with ThreadPoolExecutor(1, "store") as writer:
            if is_journalled:
                storing = writer.submit(store.append, journal, batches := list(batches))
            for batch in batches:
                for flows, scores in scorer.score(batch):
                    if self.verdicts_topic:
                        parts = verdict_rows(flows, scores, version).iter_slices(VERDICTS_PER_MESSAGE)
                        yield self.verdicts_topic, [part.write_csv().encode() for part in parts]
            evidence = scorer.take_evidence()
            incidents = scorer.take_incidents(only_if_due=is_journalled and not evidence)
            if is_journalled:
                journal.gave_evidence.append(bool(evidence))
            else:
                storing = writer.submit(store.snapshot, journal, scorer)
            # First, so that whoever gets an event can have its incident explained.
            self._send(journal, filter(None, [evidence, incidents]))
            storing.result()
        if incidents and (reports := incidents.news.outgoing):
            yield self.incidents_topic, [json.dumps(as_event(report)).encode() for report in reports]
        journal.token = secrets.token_hex(8)
        if len(_kept) >= MAX_KEPT_SCORERS:  # Sensors come in turns, so the oldest is the next one wanted.
            del _kept[random.choice(list(_kept))]
        _kept[query, sensor] = kept._replace(token=journal.token)

    @property
    def _location(self) -> str:
        return str(self.settings.registry)

    def _restored(self, sensor: str, store: SensorStore, journal: Journal) -> _Kept:
        scorer, registry = Scorer(sensor, self.settings, Policy(self.rules)), _registry(self._location)
        if journal.model_version:
            scorer.model = registry.current()
            if not (scorer.model and scorer.model.version == journal.model_version):
                with suppress(DamagedModel):  # After a long stop it is gone, and the newest must do.
                    scorer.model = registry.load(journal.model_version)
        store.restore(journal, scorer)
        return _Kept("", scorer, (EveParser if self.settings.zeek else EveFlowParser)(sensor))

    def _update(self, scorer: Scorer) -> bool:
        """Gives it the newest model, labels and allowlist. Returns whether any has changed."""
        model, coverage = _registry(self._location).current(), scorer.coverage
        with suppress(StorageError, FileNotFoundError):  # The registry has told of an outage.
            coverage = _coverage(self._location).current()
        has_changed = model is not scorer.model or coverage != scorer.coverage
        scorer.model = model
        if coverage != scorer.coverage:
            scorer.cover(coverage)
        return has_changed

    def _send(self, journal: Journal, batches: Iterable[EvidenceBatch | IncidentBatch]) -> None:
        journal.unsent += [(batch.FOLDER, *batch.packed()) for batch in batches]
        try:
            while journal.unsent:
                folder, name, bundle = journal.unsent[0]
                BatchFolder(self._location, folder).add(name, bundle)
                del journal.unsent[0]
        except StorageError as error:
            if sum(len(bundle) for *_, bundle in journal.unsent) > MAX_UNSENT_BYTES:
                raise
            log.error("%s; %d files wait in the checkpoint", error, len(journal.unsent))


def in_order(messages: pd.DataFrame) -> pd.DataFrame:
    """As they were sent, which Spark's shuffle does not keep. Within a partition, the offset decides."""
    messages = messages.sort_values(["partition", "offset"])
    return messages.assign(sent=messages.groupby("partition")["sent"].cummax()).sort_values(
        "sent", kind="stable"
    )


def _without_repeats(messages: pd.DataFrame, journal: Journal) -> pd.DataFrame:
    repeats = []
    for kind, is_eve in (("zeek", False), ("eve", True)):
        recent, ids = RecentIds(journal.ids.get(kind, ())), messages["id"][messages["is_eve"] == is_eve]
        repeats += [row for row, id in ids.dropna().items() if not recent.admit(id)]
        journal.ids[kind] = list(recent.ids)
    return messages.drop(index=repeats)


def _parsed(
    messages: pd.DataFrame, eve: EveParser | EveFlowParser, zeek: ConnParser
) -> Iterator[EveBatch | FlowBatch]:
    for is_eve, parser in ((True, eve), (False, zeek)):
        if len(values := messages["value"][messages["is_eve"] == is_eve]):
            for _, part in values.groupby(values.map(len).cumsum() // PARSED_BYTES):
                yield parser.parse(*as_blocks(part))

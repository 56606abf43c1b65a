"""Learns from all the sensors' evidence, and publishes the result.

The stream learners go on from one run to the next, in the trainer's own state folder. They are pickles, so
they never enter shared storage: only tables come from there, and only arrays go there.
"""

from dataclasses import asdict
from typing import Any

import polars as pl

from zeek_bridge.cluster.batch_folder import MAX_BATCHES, BatchFolder
from zeek_bridge.cluster.coverage import SharedCoverage
from zeek_bridge.cluster.evidence_batches import EvidenceBatch
from zeek_bridge.cluster.incident_batches import take_incidents
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.evidence.tables import as_hits
from zeek_bridge.labels.matching import match_sample
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.pipeline.records import NewEvidence
from zeek_bridge.service.session import Session
from zeek_bridge.store import labels
from zeek_bridge.store.folder import StateFolder

# The names of the batches that were taken are positions, which commit with the evidence. Format 1 chose this.
SOURCE = "parcels"


def exchange_triage(folder: StateFolder, location: str) -> None:
    """The analysts' labels and the allowlist go to the scorers, and the scorers' incidents to the state."""
    SharedCoverage(location).publish(labels.coverage(folder.db))
    take_incidents(folder, location)


def train(session: Session, location: str, *, afresh: bool = False) -> dict[str, Any]:
    engine, trainer = session.engine, session.engine.trainer
    exchange_triage(session.folder, location)
    batches, registry = BatchFolder(location, EvidenceBatch.FOLDER), Registry(location)
    taken, names = session.positions.of(SOURCE), batches.names()
    new = [name for name in names if name not in taken]
    _take_in(engine, batches, new)
    # A scorer that repeats its work leaves the same batch again, so names are remembered after their files.
    session.positions.advance(SOURCE, dict.fromkeys(sorted(taken)[:-MAX_BATCHES]) | dict.fromkeys(new, True))

    update = None
    if afresh or not trainer.is_rolled_back():  # This runs on a timer, so a rollback holds.
        update = trainer.update(engine.log_time() or 0.0, afresh=afresh)()
    session.unsaved = True
    session.save()

    published = registry.publish(model) if (model := trainer.model()) else None
    for name in names:
        batches.remove(name)
    return {"parcels": len(new), "published": published, "update": update and asdict(update)}


def _take_in(engine: Engine, batches: BatchFolder, names: list[str]) -> None:
    trainer, periods, waiting, ordinary = engine.trainer, [], {}, {}
    for batch in filter(None, (batches.read(name, EvidenceBatch.unpack) for name in names)):
        trainer.add(NewEvidence([batch.sample], [batch.hits], batch.channels))
        ordinary[batch.period.sensor] = batch.ordinary
        engine.counts.update(batch.counts)
        periods.append(batch.period)
        waiting[batch.period.sensor] = batch.waiting
    engine.counts.update(files_damaged=batches.damaged)
    trainer.add(NewEvidence(ordinary=[signs for own in ordinary.values() for signs in own]))
    if waiting:
        late, _ = match_sample(pl.concat(waiting.values(), rechunk=True), trainer.sample())
        if len(late):
            trainer.add(NewEvidence(hits=[as_hits(late.drop("verdict", "chance"), late["chance"])]))
    trainer.mature(periods)

"""Learns from all the sensors' evidence, and publishes the result.

The stream learners go on from one run to the next, in the trainer's own state folder. They are pickles, so
they never enter shared storage: only tables come from there, and only arrays go there.
"""

from dataclasses import asdict
from typing import Any

import polars as pl

from zeek_bridge.cluster.evidence_batches import MAX_PARCELS, Depot
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.evidence.tables import as_hits
from zeek_bridge.labels.matching import match_sample
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.pipeline.records import NewEvidence
from zeek_bridge.service.session import Session

SOURCE = "parcels"  # The names of those taken are positions, which commit with the evidence.


def train(session: Session, location: str, *, afresh: bool = False) -> dict[str, Any]:
    engine, trainer = session.engine, session.engine.trainer
    depot, registry = Depot(location), Registry(location)
    taken, names = session.positions.of(SOURCE), depot.names()
    new = [name for name in names if name not in taken]
    _take_in(engine, depot, new)
    # A scorer that repeats a batch leaves its parcel again, so names are remembered after their files.
    session.positions.advance(SOURCE, dict.fromkeys(sorted(taken)[:-MAX_PARCELS]) | dict.fromkeys(new, True))

    update = None
    if afresh or not trainer.is_rolled_back():  # This runs on a timer, so a rollback holds.
        update = trainer.update(engine.log_time() or 0.0, afresh=afresh)()
    session.unsaved = True
    session.save()

    published = registry.publish(model) if (model := trainer.model()) else None
    for name in names:
        depot.remove(name)
    return {"parcels": len(new), "published": published, "update": update and asdict(update)}


def _take_in(engine: Engine, depot: Depot, names: list[str]) -> None:
    trainer, periods, waiting = engine.trainer, [], {}
    for batch in map(depot.fetch, names):
        if batch is None:
            engine.counts.update(files_damaged=1)
            continue
        trainer.add(NewEvidence([batch.sample], [batch.hits]))
        engine.counts.update(batch.counts)
        periods.append(batch.period)
        waiting[batch.period.sensor] = batch.waiting
    if waiting:
        late, _ = match_sample(pl.concat(waiting.values(), rechunk=True), trainer.sample())
        if len(late):
            trainer.add(NewEvidence(hits=[as_hits(late.drop("verdict", "chance"), late["chance"])]))
    trainer.mature(periods)

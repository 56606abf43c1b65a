"""Learns from all the sensors' evidence, and publishes the result.

The stream learners go on from one run to the next, in the trainer's own state folder. They are pickles, so
they never enter shared storage: only tables come from there, and only arrays go there.
"""

from collections import Counter
from dataclasses import asdict
from typing import Any

import polars as pl

from zeek_bridge.cluster.evidence_batches import MAX_PARCELS, Depot
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.labels.matching import WAITING, Matcher
from zeek_bridge.pipeline.sensor import Pipeline
from zeek_bridge.service.session import Session

SOURCE = "parcels"  # The names of those taken are positions, which commit with the evidence.


def train(session: Session, location: str, *, afresh: bool = False) -> dict[str, Any]:
    pipeline, learner = session.pipeline, session.pipeline.learner
    depot, registry = Depot(location), Registry(location)
    taken, names = session.positions.of(SOURCE), depot.names()
    new = [name for name in names if name not in taken]
    traffic_s = _take_in(pipeline, depot, new)
    # A scorer that repeats a batch leaves its parcel again, so names are remembered after their files.
    session.positions.advance(SOURCE, dict.fromkeys(sorted(taken)[:-MAX_PARCELS]) | dict.fromkeys(new, True))

    pipeline.pass_time(traffic_s)
    if afresh or not learner.held_s:  # This runs on a timer, so a rollback holds.
        pipeline.begin_update(afresh=afresh)
    update = pipeline.finish_update()
    session.unsaved = True
    session.save()

    published = registry.publish(learner.model) if learner.model else None
    for name in names:
        depot.remove(name)
    return {"parcels": len(new), "published": published, "update": update and asdict(update)}


def _take_in(pipeline: Pipeline, depot: Depot, names: list[str]) -> float:
    """Adds the parcels to the pipeline. Returns for how long the longest-running sensor saw traffic."""
    periods, waiting, times = Counter[str](), {}, []
    for parcel in map(depot.fetch, names):
        if parcel is None:
            pipeline.counts.update(files_damaged=1)
            continue
        pipeline.learner.buffer.add_sample(parcel.sample)
        pipeline.learner.buffer.add_hits(parcel.hits)
        pipeline.counts.update(parcel.counts)
        pipeline.outages.pulses[parcel.sensor], waiting[parcel.sensor] = parcel.pulse, parcel.waiting
        periods[parcel.sensor] += parcel.periods
        times.append(parcel.log_time)
    pipeline.clock.now = max(times, default=pipeline.clock.now)
    pipeline.matcher = Matcher(pl.concat([WAITING.to_frame(), *waiting.values()], rechunk=True))
    return max(periods.values(), default=0) * pipeline.settings.update_every

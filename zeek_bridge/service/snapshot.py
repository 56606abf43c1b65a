"""Takes a pipeline apart into what a checkpoint can hold, and puts it together again."""

import io
import logging
from collections import Counter
from dataclasses import asdict
from typing import Any

import joblib
import polars as pl

from zeek_bridge.clock import Clock
from zeek_bridge.evidence.tables import IS_DUE
from zeek_bridge.features.context import Context
from zeek_bridge.labels.matching import Matcher
from zeek_bridge.labels.outages import Pulse
from zeek_bridge.pipeline.sensor import Pipeline, Schedule
from zeek_bridge.pipeline.trainer import Progress
from zeek_bridge.store.parts import Part
from zeek_bridge.training.method import Method

log = logging.getLogger(__name__)


def take_apart(pipeline: Pipeline) -> tuple[dict[str, Any], dict[str, Part]]:
    """JSON facts and larger parts, which hold until the next flow. No update may be running."""
    learner, matcher, contexts = pipeline.learner, pipeline.matcher, pipeline.observer.contexts
    facts = {
        "clock": asdict(pipeline.clock),
        "schedule": asdict(pipeline.schedule),
        "counts": dict(pipeline.counts),
        "pulses": {sensor: asdict(pulse) for sensor, pulse in pipeline.outages.pulses.items()},
        "alerts_dropped": matcher.dropped,
        "sensors": list(contexts),
        "method": pipeline.settings.method,
        "model_version": learner.version,
        "latest_version": learner.latest_version,
        "held_s": learner.held_s,
        "progress": asdict(learner.progress),
    }
    parts: dict[str, Part] = {
        **learner.buffer.saved(),
        "waiting": matcher.waiting,
        "recent": matcher.recent_flows(),
        "alerts_ahead": pipeline.alerts_ahead,
        "activity_ahead": pipeline.activity_ahead,
    }
    parts |= {f"context_{number}": context.used() for number, context in enumerate(contexts.values())}
    parts["incidents"] = pipeline.tracker.saved()
    return facts, parts


def dispensable(parts: dict[str, Part]) -> list[str]:
    """The parts that traffic soon refills, the most useful first: the latest sensor's context leads."""
    return [*reversed([name for name in parts if name.startswith("context_")]), "recent"]


def put_together(pipeline: Pipeline, facts: dict[str, Any], parts: dict[str, Any]) -> None:
    """Into a new pipeline. A part that is missing stays empty."""
    pipeline.clock, pipeline.schedule = Clock(**facts["clock"]), Schedule(**facts["schedule"])
    pipeline.counts = Counter(facts["counts"])
    pipeline.outages.pulses = {sensor: Pulse(**pulse) for sensor, pulse in facts["pulses"].items()}
    pipeline.matcher = Matcher(parts.get("waiting"), parts.get("recent"), facts["alerts_dropped"])
    pipeline.alerts_ahead = parts.get("alerts_ahead", pipeline.alerts_ahead)
    pipeline.activity_ahead = parts.get("activity_ahead", pipeline.activity_ahead)
    for number, sensor in enumerate(facts["sensors"]):
        if arrays := parts.get(f"context_{number}"):
            pipeline.observer.contexts[sensor] = Context.restore(arrays)
    if "incidents" in parts:
        pipeline.tracker.restore(parts["incidents"])

    learner = pipeline.learner
    learner.latest_version, learner.held_s = facts["latest_version"], facts["held_s"]
    learner.progress = Progress(**facts["progress"])
    learner.buffer.restore(parts)


def pickled(method: Method) -> bytes:
    joblib.dump(method, file := io.BytesIO())
    return file.getvalue()


def unpickled(data: bytes) -> Method | None:
    """Only for bytes from our own state folder."""
    try:
        return joblib.load(io.BytesIO(data))
    except Exception as error:  # noqa: BLE001 (another release of river may fail in any way)
        log.warning(
            "the stored learners cannot be loaded (%r); new ones start from the stored evidence", error
        )
        return None


def summarise(pipeline: Pipeline) -> dict[str, Any]:
    """The figures that `status` shows."""
    learner, counts = pipeline.learner, pipeline.counts
    held: dict[str, int] = {}
    for name, parts in learner.buffer.unmerged().items():
        due = pl.concat([part[["age_s"]] for part in parts]).select(IS_DUE).to_series()
        held |= {f"{name}_due": int(due.sum()), f"{name}_waiting": int((~due).sum())}
    outages = [span for pulse in pipeline.outages.pulses.values() for span in pulse.outages]
    return {
        **counts,
        **held,
        "alerts_matched": counts["alerts_teaching"] - pipeline.unmatched_alerts(),
        "this_period": {name: n - pipeline.schedule.counts_then.get(name, 0) for name, n in counts.items()},
        "model_version": learner.version,
        "log_time": pipeline.clock.now if pipeline.clock.now >= 0 else None,
        "label_delay_s": pipeline.settings.label_delay,
        "suricata_silent": pipeline.outages.ongoing(pipeline.clock.now),
        "outages": len(outages),
        "outage_s": sum(stop - start for start, stop in outages),
        "last_outage_end": max((stop for _, stop in outages), default=None),
        "rolled_back": learner.held_s > 0,
    }

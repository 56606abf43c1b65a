"""A world small enough to replay many times, and ways to see what a state made of it."""

from dataclasses import replace

import polars as pl

from tests.service.processes import incidents_in, status_of
from zeek_bridge.evaluation import traffic
from zeek_bridge.service.replay import replay
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings


def small_world(flows=6000, hours=8, step_s=1800):
    return replace(traffic.busy(flows, 300, hours=hours, alerted=0.08), step_s=step_s, stats_interval_s=60)


def office():
    """Twelve hours with all logs. The infections of the first half draw alerts, and later ones do not."""
    return replace(traffic.week(40, 16_000, days=0.5).world, step_s=1800, stats_interval_s=60)


def replayed(logs, state, **settings):
    """Each flow's uid, verdict and model version."""
    rows = []

    def keep(flows, scores, version):
        rows.append(flows.flows.select("uid", end=flows.end, verdict=scores.verdicts, version=version))

    replay(Settings(zeek=[str(logs.zeek)], eve=[str(logs.eve)], state=state, **settings), keep)
    return pl.concat(rows) if rows else None


def evidence_in(state):
    with Session.open(Settings(state=state), create=False) as session:
        return session.engine.trainer.evidence()


def outcome(state):
    """What two states that read the same logs must agree on."""
    status = status_of(state)
    counters = ("flows_read", "alerts_read", "labels", "flows_attack", "flows_rejected", "bad_lines", "gaps")
    return {name: status[name] for name in (*counters, "model_version", "files_damaged")} | {
        "labelled": sorted(evidence_in(state).hits[["uid", "signature_id"]].rows()),
        "incidents": {event["zeek_bridge"]["incident"] for event in incidents_in(state)},
    }

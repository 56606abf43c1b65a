"""Runs frames of flows and alerts through a whole pipeline."""

import numpy as np
import polars as pl

from zeek_bridge.features.observer import Describer
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, EveBatch, filled
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.settings import Settings

END = pl.col("ts") + pl.col("duration").fill_null(0)


def play(flows, alerts, activity=None, **settings):
    """The flows in the order that Zeek writes them, each with its `verdict`, and the engine."""
    engine, flows = Engine(Settings(**settings), Policy.load()), flows.sort(END, maintain_order=True)
    engine.add_eve(EveBatch(alerts, ACTIVITY.to_frame() if activity is None else activity))
    scored = engine.add_flows(*Describer().describe(flows))
    return flows.with_columns(pl.concat([scores.named() for _, scores in scored])), engine


def alerts_on(flows, signature_id=9000001, category="A Network Trojan was detected"):
    return flows.select(
        "sensor",
        "ts",
        src_ip="orig_h",
        src_port="orig_p",
        dest_ip="resp_h",
        dest_port="resp_p",
        proto="proto",
        signature_id=signature_id,
        signature=pl.lit("SIM rule"),
        category=pl.lit(category),
        metadata=pl.lit([], pl.List(pl.String)),
    ).pipe(filled, ALERTS)


def some(flows, share, seed=0):
    return flows.filter(np.random.default_rng(seed).random(len(flows)) < share)


def flagged(verdicts):
    return (verdicts["verdict"] == "attack").mean()

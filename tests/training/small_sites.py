"""Evidence small enough to work out by hand: every flow is kept, and all of it is due."""

import numpy as np
import polars as pl

from tests.features.rows import UNANSWERED, flow_rows
from zeek_bridge.evidence.tables import Evidence, as_hits
from zeek_bridge.features.observer import Observer, feature_codes
from zeek_bridge.training.method import ANALYST_LABELS, TrainingRequest
from zeek_bridge.training.pool import Pool

HOUR, EPISODE = 3600, 600
WEB = {"resp_h": "203.0.113.80"}
BOT = {"resp_h": "203.0.113.66", "resp_p": 6667, "service": "irc", "orig_bytes": 90, "resp_bytes": 30}
PROBE = UNANSWERED | {"service": None, "orig_bytes": 0}
LOOK_UP = {"resp_h": "10.0.0.53", "resp_p": 53, "proto": 17, "service": "dns", "history": "Dd"}


def channel(kind, host, count=1, start=0.0, gap=EPISODE, hit=0):
    """Flows from 10.0.0.`host`, or from that address, each hit by the signature `hit` unless that is 0."""
    address = host if isinstance(host, str) else f"10.0.{host // 250}.{host % 250}"
    return [kind | {"orig_h": address, "ts": start + 1 + n * gap, "hit": hit} for n in range(count)]


def crowd(kind, hosts, *arguments, **options):
    return [flow for host in hosts for flow in channel(kind, host, *arguments, **options)]


def observed(*groups):
    """OBSERVED rows with their `hit`."""
    flows = sorted((flow for group in groups for flow in group), key=lambda flow: flow["ts"])
    rows = Observer().observe_all(flow_rows(*flows))[0].whole()
    return rows.with_columns(hit=pl.Series([flow["hit"] for flow in flows], dtype=pl.Int64))


def evidence_of(*groups):
    rows = observed(*groups)
    matches = rows.filter(pl.col("hit") > 0).with_columns(
        alert=pl.int_range(pl.len(), dtype=pl.UInt64),
        alert_ts="ts",
        signature_id="hit",
        signature=pl.lit("rule"),
    )
    sample = rows.drop("hit").with_columns(
        rank=pl.lit(1, pl.UInt32), verdict=pl.lit(0, pl.UInt8), chance=1.0, age_s=0.0
    )
    return Evidence().add([sample], [as_hits(matches.drop("hit"), due=True)])


def learned(evidence, labels=None, pool=None):
    labels = ANALYST_LABELS.to_frame() if labels is None else labels
    return (pool or Pool()).learn(TrainingRequest(evidence, labels, None, np.inf, 0.5))


def as_scored(rows):
    """The arguments of `Model.score`."""
    return feature_codes(rows), rows["behaviour"].to_numpy()

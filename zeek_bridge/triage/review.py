"""Finds the rejected flows whose labels would teach most.

A group is one host's flows of one behaviour, which an analyst can judge at a glance. Its label settles its
look-alikes from every host, so the group is worth what its whole behaviour is.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.evidence.tables import FADE, flows_represented
from zeek_bridge.features.keys import row_key
from zeek_bridge.features.observer import OBSERVED, feature_codes
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.model.verdicts import REJECTED, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.training.method import Guidance

LABELLED_FLOWS = 12  # Of a group.
_ID = re.compile("g[0-9a-f]{10}")
_GROUP = row_key("sensor", "orig_h", "behaviour") % 16**10
_CURIOSITY = 0.05  # The suspicion that even a flow which no member suspects is given.


def rejected_groups(
    sample: pl.DataFrame, model: Model | None, guidance: Guidance, limit: int
) -> list[dict[str, Any]]:
    """The busiest group of each behaviour, the most instructive first."""
    labelled = pl.col("behaviour").is_in(guidance.analyst_labels["behaviour"].implode())
    rows = _rejected(sample.remove(guidance.ignored_flows | labelled), model).with_columns(
        episodes=FADE / pl.col("chance") / pl.len().over("episode"),
        flows=flows_represented() / pl.col("chance"),
    )
    # Episodes rather than flows, or one flood would outweigh every beacon.
    worth = pl.col("episodes").sum().log1p() * (pl.col("suspicion").mean() + _CURIOSITY)
    groups = (
        rows.with_columns(
            worth=worth.over("behaviour"),
            other_hosts=pl.col("orig_h").n_unique().over("behaviour") - 1,
            busy=pl.col("episodes").sum().over("group"),
            flows=pl.col("flows").sum().over("group").round().cast(pl.Int64),
            suspicion=pl.col("suspicion").mean().over("group"),
        )
        .sort("worth", "busy", "end", descending=True)
        .unique("behaviour", keep="first", maintain_order=True)
        .unique(["orig_h", "resp_h", "resp_p"], keep="first", maintain_order=True)
        .head(limit)
    )
    shown = groups.select(
        "group", "flows", "other_hosts", "suspicion", "novel", typical=pl.struct(*FLOWS, "end")
    )
    return [{"id": _id(group.pop("group")), **group} for group in shown.to_dicts()]


def group_flows(sample: pl.DataFrame, model: Model | None, subjects: Sequence[str]) -> pl.DataFrame:
    """The latest OBSERVED rows of the groups among `subjects`, one to an episode, each with its `subject`."""
    wanted = pl.Series(
        [int(subject[1:], 16) for subject in subjects if _ID.fullmatch(subject)], dtype=pl.UInt64
    )
    rows = _rejected(sample.filter(_GROUP.is_in(wanted.implode())), model)
    rows = rows.sort("end", descending=True).unique("episode", keep="first", maintain_order=True)
    rows = rows.filter(pl.int_range(pl.len()).over("group") < LABELLED_FLOWS)
    return rows[OBSERVED.names()].with_columns(pl.Series("subject", map(_id, rows["group"]), pl.String))


def _id(group: int) -> str:
    return f"g{group:010x}"


def _rejected(sample: pl.DataFrame, model: Model | None) -> pl.DataFrame:
    """By the model in use, whatever the verdict on arrival."""
    scores = Scores.without_model(len(sample))
    if model:
        scores = model.score(feature_codes(sample), sample["behaviour"].to_numpy())
    rows = sample.with_columns(
        group=_GROUP, suspicion=scores.suspicion.astype(np.float64), novel=scores.novel
    )
    return rows.filter(scores.verdicts == REJECTED)

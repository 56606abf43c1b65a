"""Evidence as the papers see it: a flow that Suricata hit is an attack, and any other is normal."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.tables import IS_DUE, Evidence, flows_represented
from zeek_bridge.features.keys import Keys, row_key
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import Codes
from zeek_bridge.model.verdicts import ATTACK, REJECTED
from zeek_bridge.model.version import Model
from zeek_bridge.training.method import Outcome, TrainingRequest

# The first training takes every example, rejected or not. A paper's lasts a month or a whole data set,
# but here it has to end on a quiet network too: after ten grace periods of a Hoeffding tree.
FIRST_TRAINING = 2000
MAX_VALIDATION = 2000  # The latest examples of each class.
_VALIDATES = pl.col("episode") % 4 == 0


class Examples(NamedTuple):
    codes: Codes
    attack: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: pl.DataFrame) -> "Examples":
        return cls(feature_codes(rows), rows["attack"].to_numpy())


class ExampleQueue:
    """Hands out each example once: all of them at first, and later only those that were rejected."""

    def __init__(self) -> None:
        self.taught = 0
        self._seen: Keys = np.empty(0, np.uint64)  # Of the examples that were due last time.
        self._model: Model | None = None

    def next(self, request: TrainingRequest) -> tuple[Examples, Examples]:
        """The examples to learn now, and others, never learned, on which to choose thresholds."""
        rows = label(request.evidence, request.analyst_labels)
        keys = rows["key"].to_numpy()
        rows, self._seen = undersample(rows.with_columns(new=~np.isin(keys, self._seen))), keys
        validates = _VALIDATES & ~pl.col("by_analyst")
        new = rows.filter("new", ~validates)
        if self._model and self.taught >= FIRST_TRAINING:
            # An episode that was hit but not sampled has no verdict on record, so the latest model gives one.
            now = self._model.score(feature_codes(new), new["behaviour"].to_numpy()).verdicts
            new = new.filter(pl.col("by_analyst") | (pl.col("verdict").fill_null(pl.Series(now)) == REJECTED))
        self.taught += len(new)
        latest = pl.col("end").rank("ordinal", descending=True).over("attack") <= MAX_VALIDATION
        return Examples.of(new), Examples.of(rows.filter(validates).filter(latest))

    def issue(self, model: Model, request: TrainingRequest) -> Outcome:
        """Every candidate is put to use: the papers check none against the version before."""
        self._model, hits = model, request.evidence.hits.filter(IS_DUE)
        found = model.score(feature_codes(hits), hits["behaviour"].to_numpy()).verdicts == ATTACK
        return Outcome(
            model, teachers=dict(hits[["signature_id", "signature"]].filter(found).unique().rows())
        )


def label(evidence: Evidence, analyst_labels: pl.DataFrame) -> pl.DataFrame:
    """The due flows with their `attack` label, the `flows` that each stands for, and `verdict` on arrival.

    A label holds for the whole episode, and an analyst's outranks Suricata's.
    """
    flow = ("uid", "features", "end", "behaviour", "episode")
    sample = evidence.sample.filter(IS_DUE)
    hit = pl.col("episode").is_in(evidence.hits["episode"].implode())
    verdicts = sample.select("episode", "verdict").unique("episode", keep="first")
    hits = evidence.hits.filter(IS_DUE).join(verdicts, on="episode", how="left", maintain_order="left")
    rows = pl.concat(
        [
            hits.select(*flow, "verdict", attack=True, flows=1 / pl.col("chance")),
            sample.select(*flow, "verdict", attack=hit, flows=flows_represented() / pl.col("chance")),
        ]
    ).remove(pl.col("episode").is_in(analyst_labels["episode"].implode()))
    by_analyst = analyst_labels.select(
        *flow, pl.lit(None, pl.UInt8).alias("verdict"), "attack", flows=1.0, by_analyst=True
    )
    return (
        pl.concat([by_analyst, rows.with_columns(by_analyst=False)])
        .filter(pl.col("uid").is_first_distinct())
        .with_columns(key=row_key("uid", "attack"))
    )


def undersample(rows: pl.DataFrame) -> pl.DataFrame:
    """Cuts each day's larger class down to its smaller one, without replacement, and shuffles each day.

    A row's lot comes from its key, so a day that is drawn again as it grows keeps much the same rows.
    """
    day, attacks = pl.col("end") // 86400, pl.col("attack").sum()
    lot = (row_key("key", "attack").cast(pl.Float64) + 1) / 2.0**64
    place = (-lot.log() / pl.col("flows")).rank("ordinal").over(day, "attack")
    drawn = place <= pl.min_horizontal(attacks, pl.len() - attacks).over(day)
    return rows.filter(drawn | pl.col("by_analyst")).sort(day, "key")

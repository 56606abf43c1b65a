"""Judges models and members on labels that they have not learned from."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.evidence.training_set import Flags, TrainingSet
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model

_HELD_OUT = pl.col("age_s").is_between(0, 86400) & (pl.col("episode") % 8 == 0)


def split(
    evidence: Evidence, relevant: Flags, spared: pl.Series, p: Parameters
) -> tuple[TrainingSet | None, TrainingSet | None]:
    """A set to learn from and, given enough hits, one to validate on: an eighth of the latest day's episodes.

    The `spared` episodes are never held out.
    """
    held = _HELD_OUT & ~pl.col("episode").is_in(spared.implode())
    held_hits = evidence.hits.select(pl.col("episode").filter(held, pl.Series(relevant)).n_unique()).item()
    if held_hits < p.min_validation_hits:
        return TrainingSet.of(evidence, p, relevant), None
    return TrainingSet.of(evidence, p, relevant, ~held), TrainingSet.of(evidence, p, relevant, held)


def fault(candidate: Model, current: Model, held_out: TrainingSet, p: Parameters) -> str:
    """Why the candidate must not replace the current version, or nothing."""
    merit, to_beat = model_merit(candidate, held_out), model_merit(current, held_out)
    if merit < p.min_relative_merit * to_beat:
        return f"the candidate had only {merit / to_beat:.0%} of its merit on held-back labels"
    return ""


def verdicts_on_hits(model: Model, labels: TrainingSet) -> NDArray[np.uint8]:
    return model.score(labels.hits.codes, labels.hit_rows["behaviour"].to_numpy()).verdicts


def model_merit(model: Model, labels: TrainingSet) -> float:
    on_sample = model.score(labels.sample.codes, labels.sample_rows["behaviour"].to_numpy()).verdicts
    return float(merit_of(verdicts_on_hits(model, labels), on_sample, labels))


def merit_of(
    on_hits: NDArray[np.uint8], on_sample: NDArray[np.uint8], labels: TrainingSet
) -> NDArray[np.float64]:
    """Of each row of verdicts: `recall ** 2 / share flagged`, which is 1 for flagging everything.

    It is proportional to precision times recall, and needs no normal labels (Lee and Liu, 2003).
    """
    hits, sample = labels.hits, labels.sample
    real = hits.weight * hits.excess
    recall = (on_hits == ATTACK) @ real / (real.sum() + 1e-9)
    flagged = (on_hits == ATTACK) @ hits.weight + (on_sample == ATTACK) @ sample.weight
    return np.asarray(recall**2 * (hits.weight.sum() + sample.weight.sum()) / (flagged + 1e-9))

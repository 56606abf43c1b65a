"""Judges models and members on recent labels that they have not learned from."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.model.imported import ImportedMember, ImportedVote
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model

RECENT_S = 86400

_HELD_BACK = pl.col("age_s").is_between(0, RECENT_S) & (pl.col("episode") % 8 == 0)


def hold_back(
    evidence: Evidence, spared: pl.Series, p: Parameters
) -> tuple[TrainingSet | None, TrainingSet | None]:
    """The set to learn from and, given enough hits, an eighth of the latest day's episodes as a trial."""
    held = _HELD_BACK & ~pl.col("episode").is_in(spared.implode())
    if evidence.hits.select(pl.col("episode").filter(held).n_unique()).item() < p.min_validation_hits:
        return TrainingSet.of(evidence, p), None
    return TrainingSet.of(evidence, p, ~held), TrainingSet.of(evidence, p, held)


def fault(candidate: Model, current: Model, trial: TrainingSet, p: Parameters) -> str:
    """Why the candidate must not replace the current version, or nothing."""
    merit, to_beat = model_merit(candidate, trial), model_merit(current, trial)
    if merit < p.min_relative_merit * to_beat:
        return f"the candidate had only {merit / to_beat:.0%} of its merit on held-back labels"
    return ""


def verdicts_on_hits(model: Model, training_set: TrainingSet) -> NDArray[np.uint8]:
    return model.score(training_set.hits.codes, training_set.hit_rows["behaviour"].to_numpy()).verdicts


def model_merit(model: Model, trial: TrainingSet) -> float:
    on_sample = model.score(trial.sample.codes, trial.sample_rows["behaviour"].to_numpy())
    return float(_merit(verdicts_on_hits(model, trial), on_sample.verdicts, trial))


def member_merits(model: Model, trial: TrainingSet) -> NDArray[np.float64]:
    return _merit(model.pool.votes(trial.hits.codes), model.pool.votes(trial.sample.codes), trial)


def imported_merits(imported: tuple[ImportedMember, ...], trial: TrainingSet) -> NDArray[np.float64]:
    return _merit(
        ImportedVote(imported).votes(trial.hits.codes),
        ImportedVote(imported).votes(trial.sample.codes),
        trial,
    )


def _merit(
    on_hits: NDArray[np.uint8], on_sample: NDArray[np.uint8], trial: TrainingSet
) -> NDArray[np.float64]:
    """Recall squared over the share flagged: proportional to precision times recall, with no need of
    normal labels (Lee and Liu, 2003)."""
    real = trial.hits.influence * trial.hits.credit
    recall = (on_hits == ATTACK) @ real / (real.sum() + 1e-9)
    flagged = (on_hits == ATTACK) @ trial.hits.influence + (on_sample == ATTACK) @ trial.sample.influence
    return recall**2 * (trial.hits.influence.sum() + trial.sample.influence.sum()) / (flagged + 1e-9)

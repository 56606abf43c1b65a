"""Counts verdicts against the truth as they come, and turns the counts into figures."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl

from zeek_bridge.evaluation.sources import Step
from zeek_bridge.model.verdicts import ATTACK, REJECTED, Scores

HOUR_S = 3600
UNJUDGED = 255  # In place of a verdict, for a flow that a contender passed over.
LEVELS = 100  # Of suspicion, on the error-reject curve.
MAX_PARTS = 256

Figures = dict[str, Any]

_KEYS = {"hour": pl.Float64, "attack": pl.Boolean, "family": pl.String, "alerted": pl.Boolean}
_COUNTS = pl.Schema({**_KEYS, "flows": pl.Int64, "flagged": pl.Int64, "rejected": pl.Int64})


class Point(NamedTuple):
    reject_rate: float
    error_rate: float


def is_scored(truth: pl.DataFrame) -> np.ndarray:
    return ((truth["scored"] == 1) & (truth["label"] != "unknown")).to_numpy()


class Tally:
    """Its size follows the hours and families, not the flows."""

    def __init__(self) -> None:
        self._parts = [_COUNTS.to_frame()]
        self._levels = np.zeros((2, LEVELS + 1), np.int64)  # By class. The last level holds novel flows.

    def add(self, step: Step, verdicts: np.ndarray, scores: Scores | None = None) -> None:
        counted = is_scored(step.truth) & (verdicts != UNJUDGED)
        rows = step.truth.select(
            hour=step.times // HOUR_S * HOUR_S,
            attack=pl.col("label") == "attack",
            family=pl.col("family"),
            alerted=pl.col("alerted") == 1,
            flows=1,
            flagged=verdicts == ATTACK,
            rejected=verdicts == REJECTED,
        ).filter(counted)
        self._parts.append(_summed(rows.cast(_COUNTS)))
        if len(self._parts) > MAX_PARTS:
            self._parts = [self.counts()]
        if scores:
            levels = np.where(
                scores.novel, LEVELS, (scores.suspicion * LEVELS).clip(0, LEVELS - 1).astype(int)
            )
            cells = rows["attack"].to_numpy() * (LEVELS + 1) + levels[counted]
            self._levels += np.bincount(cells, minlength=self._levels.size).reshape(2, -1)

    def counts(self) -> pl.DataFrame:
        return _summed(pl.concat(self._parts))

    def error_reject_curve(self) -> list[Point]:
        """The Pareto front over every pair of class thresholds on suspicion, chosen in hindsight.

        The error is the mean of the false-positive and false-negative rates among accepted flows.
        """
        below = np.pad(self._levels[:, :LEVELS].cumsum(axis=1), ((0, 0), (1, 0)))
        low, high = np.triu_indices(LEVELS + 1)
        called_normal, called_attack = below[:, low], below[:, -1:] - below[:, high]
        accepted = called_normal + called_attack
        usable = accepted.all(axis=0)
        errors = (np.array([called_attack[0], called_normal[1]])[:, usable] / accepted[:, usable]).mean(
            axis=0
        )
        rejects = 1 - accepted[:, usable].sum(axis=0) / max(self._levels.sum(), 1)
        front: list[Point] = []
        for point in sorted(map(Point, rejects.round(4).tolist(), errors.round(4).tolist())):
            if not front or point.error_rate < front[-1].error_rate:
                front.append(point)
        return front


def figures(counts: pl.DataFrame) -> Figures:
    """A rejected attack counts as missed. A rate is None where it has no flows to rest on."""
    attacks, normal = counts.filter("attack"), counts.remove("attack")
    hits, total = int(attacks["flagged"].sum()), int(attacks["flows"].sum())
    return {
        "flows": counts["flows"].sum(),
        "attacks": total,
        "true_positives": hits,
        "false_positives": normal["flagged"].sum(),
        "f1": share(2 * hits, hits + normal["flagged"].sum() + total) if total else None,
        "recall": _flagged(attacks),
        "recall_unalerted": _flagged(attacks.remove("alerted")),
        "false_positive_rate": _flagged(normal),
        "false_negative_rate": share(total - hits, total),
        "reject_rate": share(counts["rejected"].sum(), counts["flows"].sum()),
    }


def figures_by_family(counts: pl.DataFrame) -> dict[str, Figures]:
    """Each family's attacks against all the normal flows, but for the reject rate, which is its own."""
    normal, attacks = counts.remove("attack"), counts.filter("attack").sort("family")
    return {
        family or "": figures(pl.concat([normal, rows]))
        | {"flows": rows["flows"].sum(), "reject_rate": figures(rows)["reject_rate"]}
        for (family,), rows in attacks.partition_by("family", as_dict=True).items()
    }


def share(part: Any, whole: Any) -> float | None:
    return round(part / whole, 4) if whole else None


def _flagged(counts: pl.DataFrame) -> float | None:
    return share(counts["flagged"].sum(), counts["flows"].sum())


def _summed(counts: pl.DataFrame) -> pl.DataFrame:
    return counts.group_by(*_KEYS).sum()

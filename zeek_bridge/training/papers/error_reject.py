"""The trade of errors for rejections that a threshold per class allows (Fumera and others, 2000)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Naive Bayes is seldom unsure, so the thresholds crowd towards 1.
THRESHOLDS = np.array([0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.99, 0.999, 0.9999, 0.99999])


class Point(NamedTuple):
    rejected: float
    error: float  # The mean of the false-positive and false-negative rates, over the accepted flows.
    normal_threshold: float
    attack_threshold: float


def pareto_curve(suspicion: NDArray[np.floating], attack: NDArray[np.bool_]) -> list[Point]:
    """The points that no other betters, from the fewest rejections to the fewest errors."""

    def accepted(confidence: np.ndarray) -> np.ndarray:
        """By true class and threshold."""
        return np.array([(confidence[attack == truth, None] >= THRESHOLDS).sum(axis=0) for truth in (0, 1)])

    as_normal = accepted(np.where(suspicion < 0.5, 1 - suspicion, 0))[:, :, None]
    as_attack = accepted(suspicion)[:, None, :]
    totals = as_normal + as_attack
    errors = (as_attack[0] / totals[0].clip(1) + as_normal[1] / totals[1].clip(1)) / 2
    rejected = 1 - totals.sum(axis=0) / max(len(attack), 1)
    points = (
        Point(rejected[n, a], errors[n, a], THRESHOLDS[n], THRESHOLDS[a])
        for n, a in np.argwhere(totals.all(axis=0))
    )
    curve: list[Point] = []
    for point in sorted(points):
        if not curve or point.error < curve[-1].error:
            curve.append(point)
    return curve


def operating_point(curve: list[Point], error: float, most_rejected: float) -> Point:
    """The first point that is down to `error`, or else the last that rejects no more than allowed."""
    allowed = [point for point in curve if point.rejected <= most_rejected]
    return next((point for point in allowed if point.error <= error), allowed[-1])

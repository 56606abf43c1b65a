"""Leaves that predict by Gaussian naive Bayes, where others hold one fixed confidence."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import FEATURES, Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.trees import Places, is_array
from zeek_bridge.model.verdicts import ATTACK, NORMAL


class BayesLeaves(NamedTuple):
    """A class's log-likelihood is its offset, less the sum of `sharpness * (code - mean) ** 2`."""

    rows: NDArray[np.int32]  # For each node, its row in the other arrays; negative if it has none.
    offsets: NDArray[np.float64]  # By row and class.
    means: NDArray[np.float64]  # By row, class and feature,
    sharpness: NDArray[np.float64]  # as is this.

    @classmethod
    def of(cls, uses_bayes: NDArray[np.bool_], weights: np.ndarray, moments: np.ndarray) -> "BayesLeaves":
        """From those leaves' class weights, and their (mean, variance) by class and feature.

        As in river, a feature that has never varied within a class says nothing about that class.
        """
        means, variances = moments[..., 0].copy(), moments[..., 1]
        varies = variances > 0
        variances = np.where(varies, variances, 1)
        with np.errstate(divide="ignore"):
            offsets = np.log(weights) - 0.5 * (varies * np.log(2 * np.pi * variances)).sum(axis=2)
        rows = np.where(uses_bayes, np.cumsum(uses_bayes) - 1, -1).astype(np.int32)
        return cls(rows, offsets, means, varies * 0.5 / variances)

    def is_sound(self, nodes: int) -> bool:
        count = len(self.offsets)
        return (
            is_array(self.rows, np.int32, nodes)
            and bool((self.rows < count).all())
            and is_array(self.offsets, np.float64, count, 2)
            and is_array(self.means, np.float64, count, 2, len(FEATURES))
            and is_array(self.sharpness, np.float64, count, 2, len(FEATURES))
        )


@njit(cache=True, nogil=True, error_model="numpy")
def add_confidence(
    bayes: BayesLeaves,
    fixed: NDArray[np.float32],
    block: Codes,
    root: np.uint32,
    places: Places,
    sums: NDArray[np.float32],
) -> None:
    """Adds one tree's confidence in each flow of the block, which has reached the leaf in `places`."""
    rows, offsets, means, sharpness = bayes
    for i in range(len(block)):
        leaf = root + places[i]
        row = rows[leaf]
        if row < 0:
            sums[i, NORMAL] += fixed[leaf, NORMAL]
            sums[i, ATTACK] += fixed[leaf, ATTACK]
            continue
        log_odds = offsets[row, ATTACK] - offsets[row, NORMAL]
        for feature in range(block.shape[1]):
            code = block[i, feature]
            log_odds += (
                sharpness[row, NORMAL, feature] * (code - means[row, NORMAL, feature]) ** 2
                - sharpness[row, ATTACK, feature] * (code - means[row, ATTACK, feature]) ** 2
            )
        posterior = 1 / (1 + np.exp(-log_odds))
        sums[i, NORMAL] += 1 - posterior
        sums[i, ATTACK] += posterior

"""Streaming half-space trees (Tan, Ting and Liu, 2011), which score as river's do for the same seed.

Their masses are those of the latest full window, and a walk stops where the mass runs thin. So only the
few hundred nodes that the window's flows reach are ever built, of the 65,535 in a tree of height 15.
"""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import DOUBLING, FEATURES, Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.trees import LEAF, NODE, TreeSum

THIN_SHARE = 0.1  # Of the window.
PADDING = 0.15  # No split falls this near the edge of its cell.
# The code at which each feature counts as 1, by its unit.
_DOUBLINGS = {"": 1, "%": 7, "type": 8, "port": 16}
SPANS = DOUBLING * np.array([_DOUBLINGS.get(feature.unit, 20) for feature in FEATURES], np.float64)


class HalfSpaceTrees:
    def __init__(self, seed: int, trees: int = 25, height: int = 15, window: int = 250) -> None:
        self._seed, self._trees, self._height, self._window = seed, trees, height, window
        self._latest = np.empty((0, len(FEATURES)), np.uint16)  # The latest full window, then the open one.
        self._masses: TreeSum | None = None

    def learn(self, codes: Codes) -> None:
        rows = np.vstack([self._latest, codes])
        start = max(len(rows) // self._window - 1, 0) * self._window
        if start or len(self._latest) < self._window:
            self._masses = None
        self._latest = rows[start:].copy()

    def masses(self) -> TreeSum:
        """Its margins are high for flows like the window's. Until one is full, the open one stands in."""
        if self._masses is None:
            # Seeded with a list, this generator gives the numbers of Python's, which river draws from.
            draws = np.random.RandomState([self._seed]).random_sample((self._trees, 2**self._height - 1, 2))
            self._masses = TreeSum.join(
                [_grow(self._latest[: self._window], tree, self._height, SPANS) for tree in draws]
            )
        return self._masses


@njit(cache=True, nogil=True)
def _grow(
    window: Codes, draws: NDArray[np.float64], height: int, spans: NDArray[np.float64]
) -> tuple[np.ndarray, NDArray[np.float64]]:
    """`draws` has two numbers for each branch of the whole tree, in preorder: its feature and its cut."""
    most = 1 + 2 * height * int(1 / THIN_SHARE + 1)
    nodes, scores = np.empty(most, NODE), np.empty(most)
    pending = [(0, 0, 0, 0.0, np.arange(len(window)), np.zeros(len(spans)), np.ones(len(spans)))]
    count = 1
    while pending:
        place, branch, depth, score, rows, low, high = pending.pop()
        node, scores[place] = nodes[place], score + len(rows) * 2.0**depth
        node.feature, node.threshold, node.child = 0, LEAF, place
        if depth == height or len(rows) < max(THIN_SHARE * len(window), 1):
            continue
        widths = np.cumsum(high - low)
        feature = np.searchsorted(widths[:-1], draws[branch, 0] * widths[-1], side="right")
        cut = low[feature] + (high[feature] - low[feature]) * (PADDING + (1 - 2 * PADDING) * draws[branch, 1])
        node.feature, node.threshold, node.child = feature, np.ceil(cut * spans[feature]) - 1, count
        above = window[rows, feature] > node.threshold
        left_high, right_low = high.copy(), low.copy()
        left_high[feature] = right_low[feature] = cut
        right_branch = branch + (1 << (height - depth - 1))
        pending.append((count, branch + 1, depth + 1, scores[place], rows[~above], low, left_high))
        pending.append((count + 1, right_branch, depth + 1, scores[place], rows[above], right_low, high))
        count += 2
    return nodes[:count], scores[:count]

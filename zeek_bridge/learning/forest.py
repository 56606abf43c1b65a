"""Grows randomised trees, refitted from the stored evidence at each update."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.features.table import Codes
from zeek_bridge.learning.trees import LEAF, NODE

MAX_DEPTH = 10
MIN_ROWS = 12  # In a leaf, of the balanced draw.
MIN_GAIN = 4.0  # In log-likelihood.
TRIES = 16  # Random splits compared at each node.


def grow_tree(codes: Codes, hit: NDArray[np.bool_], features: NDArray[np.int64], seed: int) -> np.ndarray:
    """An extremely randomised tree (Geurts and others, 2006) that parts hits from quiet rows."""
    nodes = np.empty(2 << MAX_DEPTH, NODE)
    return nodes[: _grow(nodes, codes, hit, features, seed)]


@njit(cache=True, nogil=True, error_model="numpy")
def _grow(
    nodes: np.ndarray, codes: Codes, hit: NDArray[np.bool_], features: NDArray[np.int64], seed: int
) -> int:
    np.random.seed(seed)
    rows = np.arange(len(hit))
    pending, count = [(0, 0, len(rows), 0)], 1
    while pending:
        place, start, stop, depth = pending.pop()
        node, own = nodes[place], rows[start:stop]
        node.feature, node.threshold, node.child = 0, LEAF, place
        hits = hit[own].sum()
        if depth == MAX_DEPTH or hits == 0 or hits == len(own):
            continue
        best = _log_likelihood(hits, len(own)) + MIN_GAIN
        for _ in range(TRIES):
            feature = features[np.random.randint(len(features))]
            # Halfway between two rows, so that thresholds fall where the data are, with a margin.
            one, other = own[np.random.randint(len(own))], own[np.random.randint(len(own))]
            threshold = (np.int64(codes[one, feature]) + codes[other, feature]) // 2
            above, hits_above = 0, 0
            for row in own:
                is_above = codes[row, feature] > threshold
                above += is_above
                hits_above += is_above & hit[row]
            fit = _log_likelihood(hits_above, above) + _log_likelihood(hits - hits_above, len(own) - above)
            if fit > best and MIN_ROWS <= above <= len(own) - MIN_ROWS:
                best, node.feature, node.threshold = fit, feature, threshold
        if node.threshold != LEAF:
            middle = start
            for i in range(start, stop):
                if codes[rows[i], node.feature] <= node.threshold:
                    rows[i], rows[middle] = rows[middle], rows[i]
                    middle += 1
            node.child = count
            pending.append((count, start, middle, depth + 1))
            pending.append((count + 1, middle, stop, depth + 1))
            count += 2
    return count


@njit(inline="always")
def _log_likelihood(hits: int, rows: int) -> float:
    if hits == 0 or hits == rows:
        return 0.0
    return hits * np.log(hits / rows) + (rows - hits) * np.log(1 - hits / rows)

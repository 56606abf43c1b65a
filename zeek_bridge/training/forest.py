"""Grows extremely randomised trees (Geurts and others, 2006) that part hits from quiet episodes.

Each node chooses its split on a balanced draw of its own rows. One draw for the whole tree would hold too
few of the benign look-alikes that only deep nodes can set apart, and those are the false positives.
"""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.evidence.background import Floats
from zeek_bridge.features.keys import Numbers
from zeek_bridge.features.table import Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.trees import LEAF, NODE
from zeek_bridge.training.examples import Examples, draw

Rows = NDArray[np.int64]


def grow_tree(examples: Examples, features: NDArray[np.int64], seed: int, p: Parameters) -> np.ndarray:
    nodes = np.empty(2 << p.max_depth, NODE)
    return nodes[: _grow(nodes, examples, np.arange(len(examples.codes)), features, seed, p)]


@njit(cache=True, nogil=True)
def _grow(
    nodes: np.ndarray, examples: Examples, rows: Rows, features: NDArray[np.int64], seed: int, p: Parameters
) -> int:
    np.random.seed(seed)
    # For each node still to be split: its place, its quiet rows, its hits and its depth.
    pending, count = [(0, rows[: examples.first_hit], rows[examples.first_hit :], 0)], 1
    while pending:
        place, quiet, hits, depth = pending.pop()
        node = nodes[place]
        node.feature, node.threshold, node.child = 0, LEAF, place
        if depth < p.max_depth and len(quiet) and len(hits):
            node.feature, node.threshold = _best_split(examples, quiet, hits, features, p)
        if node.threshold != LEAF:
            low_quiet, high_quiet = _partition(quiet, examples.codes, node.feature, node.threshold)
            low_hits, high_hits = _partition(hits, examples.codes, node.feature, node.threshold)
            pending.append((count, low_quiet, low_hits, depth + 1))
            pending.append((count + 1, high_quiet, high_hits, depth + 1))
            node.child = count
            count += 2
    return count


@njit(cache=True, error_model="numpy")
def _best_split(
    examples: Examples, quiet: Rows, hits: Rows, features: NDArray[np.int64], p: Parameters
) -> tuple[int, int]:
    codes = examples.codes
    quiet_draw, quiet_worth, all_quiet = _draw_with_worth(
        quiet, examples.weight, examples.episode, p.split_rows
    )
    hit_draw, hit_worth, all_hits = _draw_with_worth(hits, examples.weight, examples.episode, p.split_rows)
    best_gain, best = 0.0, (0, LEAF)
    for _ in range(p.split_tries):
        feature = features[_pick(len(features))]
        # Halfway between a quiet row and a hit, so that thresholds fall where the data are.
        one, other = quiet_draw[_pick(p.split_rows)], hit_draw[_pick(p.split_rows)]
        threshold = (np.int64(codes[one, feature]) + codes[other, feature]) // 2
        quiet_rows, quiet_above = _above(quiet_draw, quiet_worth, codes, feature, threshold)
        hit_rows, hits_above = _above(hit_draw, hit_worth, codes, feature, threshold)
        # The balanced draw ranks the splits, but a few episodes drawn many times must not justify one.
        gain = _gain(hit_rows, quiet_rows, float(p.split_rows), float(p.split_rows))
        if (
            gain > best_gain
            and p.min_split_rows <= quiet_rows + hit_rows <= 2 * p.split_rows - p.min_split_rows
            and _gain(hits_above, quiet_above, all_hits, all_quiet) > p.min_split_gain
        ):
            best_gain, best = gain, (feature, threshold)
    return best


@njit(inline="always")
def _pick(count: int) -> int:
    return int(np.random.random() * count)


@njit(cache=True, error_model="numpy")
def _draw_with_worth(rows: Rows, weight: Floats, episode: Numbers, count: int) -> tuple[Rows, Floats, float]:
    """A draw, each row's worth as evidence (an episode's rows have at most 1 together), and the sum."""
    drawn, worth = np.empty(count, np.int64), np.empty(count)
    step, first, total = draw(rows, weight, np.random.random(), drawn), 0, 0.0
    for i in range(1, count + 1):
        if i == count or episode[drawn[i]] != episode[drawn[first]]:
            for copy in range(first, i):
                worth[copy] = min(step, 1 / (i - first))
                total += worth[copy]
            first = i
    return drawn, worth, total


@njit(cache=True)
def _above(drawn: Rows, worth: Floats, codes: Codes, feature: int, threshold: int) -> tuple[float, float]:
    count, total = 0, 0.0
    for i, row in enumerate(drawn):
        is_above = codes[row, feature] > threshold
        count += is_above
        total += is_above * worth[i]
    return float(count), total


@njit(cache=True)
def _partition(rows: Rows, codes: Codes, feature: int, threshold: int) -> tuple[Rows, Rows]:
    """Keeps the rows' order, and overwrites `rows`."""
    high, highs = np.empty(len(rows), np.int64), 0
    for i, row in enumerate(rows):
        rows[i - highs] = high[highs] = row
        highs += codes[row, feature] > threshold
    return rows[: len(rows) - highs], high[:highs]


@njit(cache=True)
def _gain(hits_above: float, quiet_above: float, hits: float, quiet: float) -> float:
    return _fit(hits_above, quiet_above) + _fit(hits - hits_above, quiet - quiet_above) - _fit(hits, quiet)


@njit(inline="always")
def _fit(hits: float, quiet: float) -> float:
    """The log-likelihood of rows that share one rate of hits."""
    if min(hits, quiet) < 1e-6:
        return 0.0
    return float(hits * np.log(hits / (hits + quiet)) + quiet * np.log(quiet / (hits + quiet)))

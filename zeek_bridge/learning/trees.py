"""Decision trees as flat arrays, and the one kernel that walks them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import DTypeLike, NDArray

from zeek_bridge.features.table import FEATURES, Codes

# A flow goes to node `child`, or to `child + 1` if its feature exceeds the threshold. A leaf is its own
# child, with a threshold that nothing exceeds, so the walk needs no branch.
NODE = np.dtype([("feature", np.uint16), ("threshold", np.uint16), ("child", np.uint32)])
LEAF = 0xFFFF
BLOCK = 256  # Flows walked together: their steps do not wait on each other, and they stay in cache.

Places = NDArray[np.uint32]


class Trees(NamedTuple):
    nodes: np.ndarray
    roots: NDArray[np.uint32]

    @classmethod
    def join(cls, trees: Sequence[np.ndarray]) -> "Trees":
        """From one NODE array for each tree, its root first."""
        sizes = [len(tree) for tree in trees]
        roots = (np.cumsum(sizes) - sizes).astype(np.uint32)
        nodes = np.concatenate([tree.view(np.uint64) for tree in trees]).view(NODE)
        nodes["child"] += np.repeat(roots, sizes)
        return cls(nodes, roots)

    def leaves(self, codes: Codes) -> NDArray[np.uint32]:
        """The leaf of each tree (rows) for each flow (columns)."""
        return _leaves(self.nodes, self.roots, codes)

    def is_sound(self) -> bool:
        """Whether every walk stays within the arrays, and ends. The kernels check no bounds."""
        nodes, roots = self
        places, is_leaf = np.arange(len(nodes)), nodes["threshold"] == LEAF
        leads_on = (nodes["child"] > places) & (nodes["child"] < len(nodes) - 1)
        return bool(
            is_array(nodes, NODE, len(nodes))
            and is_array(roots, np.uint32, len(roots))
            and np.where(is_leaf, nodes["child"] == places, leads_on).all()
            and (nodes["feature"] < len(FEATURES)).all()
            and (roots < len(nodes)).all()
        )


class TreeSum(NamedTuple):
    """Trees whose leaves' values add up: a forest, boosted trees or half-space trees."""

    nodes: np.ndarray
    roots: NDArray[np.uint32]
    values: NDArray[np.float64]  # For each node.

    @classmethod
    def join(cls, trees: Sequence[tuple[np.ndarray, np.ndarray]]) -> "TreeSum":
        """From each tree's NODE array and values."""
        nodes, values = zip(*trees, strict=True)
        return cls(*Trees.join(nodes), np.concatenate(values, dtype=np.float64))

    def margins(self, codes: Codes) -> NDArray[np.float64]:
        return _sums(*self, codes)

    def plus(self, constant: float) -> "TreeSum":
        """With every margin raised by `constant`, which the first tree's leaves take on."""
        values = self.values.copy()
        values[: self.roots[1] if len(self.roots) > 1 else None] += constant
        return self._replace(values=values)

    def is_sound(self) -> bool:
        return (
            Trees(self.nodes, self.roots).is_sound()
            and bool((self.roots[1:] > self.roots[:-1]).all())
            and is_array(self.values, np.float64, len(self.nodes))
            and bool(np.isfinite(self.values).all())
        )


def is_array(array: np.ndarray, dtype: DTypeLike, *shape: int) -> bool:
    return array.dtype == dtype and array.shape == shape


def breadth_first(
    children: Sequence[tuple[int, int]], features: Sequence[int], thresholds: Sequence[float]
) -> tuple[np.ndarray, list[int]]:
    """Another library's tree as a NODE array, and where each node stood in it.

    Its root is first, its leaves have a negative feature, and it goes left up to and at the threshold.
    """
    order, nodes = [0], []
    for place, old in enumerate(order):  # This order puts siblings side by side.
        if features[old] < 0:
            nodes.append((0, LEAF, place))
        else:
            nodes.append((features[old], int(thresholds[old]), len(order)))
            order.extend(children[old])
    return np.array(nodes, NODE), order


def stump() -> np.ndarray:
    """A tree that has not split yet."""
    return np.array([(0, LEAF, 0)], NODE)


@njit(cache=True, nogil=True)
def walk(nodes: np.ndarray, root: np.uint32, block: Codes, places: Places, walking: Places) -> None:
    """Leaves each flow's leaf in `places`. `walking` is scratch space for the flows not yet at one."""
    count = np.uint64(len(block))
    for i in range(count):
        places[i], walking[i] = root, i
    while count:
        before, count = count, np.uint64(0)
        for position in range(before):
            i = walking[position]
            place = places[i]
            for _ in range(2):  # Most walks take several steps, and one more at a leaf does no harm.
                node = nodes[place]
                place = np.uint32(node.child + (block[i, node.feature] > node.threshold))
            places[i], walking[count] = place, i
            count += np.uint64(nodes[place].threshold != LEAF)


@njit(cache=True, nogil=True)
def _leaves(nodes: np.ndarray, roots: NDArray[np.uint32], codes: Codes) -> NDArray[np.uint32]:
    leaves, walking = np.empty((len(roots), len(codes)), np.uint32), np.empty(BLOCK, np.uint32)
    for start in range(0, len(codes), BLOCK):
        for tree, root in enumerate(roots):
            walk(nodes, root, codes[start : start + BLOCK], leaves[tree, start : start + BLOCK], walking)
    return leaves


@njit(cache=True, nogil=True)
def _sums(
    nodes: np.ndarray, roots: NDArray[np.uint32], values: NDArray[np.float64], codes: Codes
) -> NDArray[np.float64]:
    sums, places, walking = np.zeros(len(codes)), np.empty(BLOCK, np.uint32), np.empty(BLOCK, np.uint32)
    for start in range(0, len(codes), BLOCK):
        block = codes[start : start + BLOCK]
        for root in roots:
            walk(nodes, root, block, places, walking)
            for i in range(len(block)):
                sums[start + i] += values[places[i]]
    return sums

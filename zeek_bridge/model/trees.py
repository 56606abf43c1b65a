"""Decision trees as flat arrays, and the one kernel that walks them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zeek_bridge.features.table import FEATURES, Codes
from zeek_bridge.instructions import CACHE_LINE_BYTES
from zeek_bridge.kernels import njit

# A flow goes to node `child`, or to `child + 1` if its feature exceeds the threshold. Children come after
# their parent. A leaf is its own child, with a threshold that nothing exceeds.
NODE = np.dtype([("feature", np.uint16), ("threshold", np.uint16), ("child", np.uint32)])
LEAF = 0xFFFF
BLOCK = 512  # Flows walked together, which stay in the cache.
MAX_NODES = 1 << 16  # Of one tree.
_WIDTH = len(FEATURES)

Nodes = NDArray[Any]  # Of NODE.
Places = NDArray[np.uint16]


class Trees(NamedTuple):
    nodes: np.ndarray
    roots: NDArray[np.uint32]

    @classmethod
    def join(cls, trees: Sequence[np.ndarray]) -> "Trees":
        """From one NODE array for each tree, its root first."""
        sizes = [len(tree) for tree in trees]
        if max(sizes) > MAX_NODES:
            raise ValueError(f"a tree has grown beyond {MAX_NODES} nodes")
        roots = (np.cumsum(sizes) - sizes).astype(np.uint32)
        nodes = np.concatenate([tree.view(np.uint64) for tree in trees]).view(NODE)
        nodes["child"] += np.repeat(roots, sizes)
        return cls(nodes, roots)

    def leaves(self, codes: Codes) -> NDArray[np.uint32]:
        """The leaf of each tree (rows) for each flow (columns)."""
        return _leaves(self.nodes, self.roots, codes)

    def is_sound(self) -> bool:
        """Whether every walk stays within its own tree. The kernels check no bounds."""
        nodes, roots = self
        if not (is_array(nodes, NODE, len(nodes)) and is_array(roots, np.uint32, len(roots))):
            return False
        ends = np.append(roots, len(nodes)).astype(np.int64)
        sizes = np.diff(ends)
        if ends[0] != 0 or not ((sizes > 0) & (sizes <= MAX_NODES)).all():
            return False
        places, is_leaf = np.arange(len(nodes)), nodes["threshold"] == LEAF
        leads_on = (nodes["child"] > places) & (nodes["child"] < np.repeat(ends[1:], sizes) - 1)
        return bool(
            np.where(is_leaf, nodes["child"] == places, leads_on).all() and (nodes["feature"] < _WIDTH).all()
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
def workspace() -> tuple[Codes, Places]:
    """The `columns` and `places` of a walk. It takes a third less time when they start on a cache line."""
    room = np.zeros((_WIDTH + 2) * BLOCK, np.uint16)
    start = -np.int64(room.ctypes.data) % CACHE_LINE_BYTES // room.itemsize
    rows = room[start : start + (_WIDTH + 1) * BLOCK].reshape(_WIDTH + 1, BLOCK)
    return rows[:_WIDTH], rows[_WIDTH]


@njit(cache=True, nogil=True)
def load(block: Codes, columns: Codes) -> None:
    """Lays out up to BLOCK flows for `walk`, with a row for each feature."""
    for feature in range(_WIDTH):
        for i in range(len(block)):
            columns[feature, i] = block[i, feature]


@njit(cache=True, nogil=True)
def walk(nodes: np.ndarray, roots: NDArray[np.uint32], tree: int, columns: Codes, places: Places) -> None:
    """Leaves each flow's leaf in `places`, counted from the tree's root.

    Every split is put to all the flows, and moves those that have come to it. That is many more comparisons
    than following each flow, but the processor makes dozens at once.
    """
    root = np.int64(roots[tree])
    places[:] = 0
    for place, node in enumerate(nodes[root : roots[tree + 1] if tree + 1 < len(roots) else len(nodes)]):
        if node.threshold == LEAF:
            continue
        here, feature, threshold = np.uint16(place), node.feature, node.threshold
        low, high = np.uint16(node.child - root - place), np.uint16(node.child + 1 - root - place)
        for i in range(BLOCK):
            step = high if columns[feature, i] > threshold else low
            places[i] += step if places[i] == here else np.uint16(0)


@njit(cache=True, nogil=True)
def _leaves(nodes: np.ndarray, roots: NDArray[np.uint32], codes: Codes) -> NDArray[np.uint32]:
    leaves, (columns, places) = np.empty((len(roots), len(codes)), np.uint32), workspace()
    for start in range(0, len(codes), BLOCK):
        load(codes[start : start + BLOCK], columns)
        for tree, root in enumerate(roots):
            walk(nodes, roots, tree, columns, places)
            reached = leaves[tree, start : start + BLOCK]
            for i in range(len(reached)):
                reached[i] = root + places[i]
    return leaves


@njit(cache=True, nogil=True)
def _sums(
    nodes: np.ndarray, roots: NDArray[np.uint32], values: NDArray[np.float64], codes: Codes
) -> NDArray[np.float64]:
    sums, (columns, places) = np.zeros(len(codes)), workspace()
    for start in range(0, len(codes), BLOCK):
        load(codes[start : start + BLOCK], columns)
        block_sums = sums[start : start + BLOCK]
        for tree, root in enumerate(roots):
            walk(nodes, roots, tree, columns, places)
            for i in range(len(block_sums)):
                block_sums[i] += values[root + places[i]]
    return sums

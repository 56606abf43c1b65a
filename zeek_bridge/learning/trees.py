"""Decision trees as flat arrays, and the one kernel that walks them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.features.table import Codes

# A flow goes to node `child`, or to `child + 1` if its feature exceeds the threshold. A leaf is its own
# child, with a threshold that nothing exceeds, so the walk needs no branch.
NODE = np.dtype([("feature", np.uint16), ("threshold", np.uint16), ("child", np.uint32)])
LEAF = 0xFFFF
BLOCK = 128  # Flows walked together: their steps do not wait on each other, and they stay in cache.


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


def stump() -> np.ndarray:
    """A tree that has not split yet."""
    return np.array([(0, LEAF, 0)], NODE)


@njit(inline="always")
def walk(nodes: np.ndarray, root: np.uint32, block: Codes, places: NDArray[np.uint32]) -> None:
    """Leaves each flow's leaf in `places`."""
    places[:] = root
    moved = True
    while moved:
        moved = False
        for i in range(len(block)):
            node = nodes[places[i]]
            place = np.uint32(node.child + (block[i, node.feature] > node.threshold))
            moved |= place != places[i]
            places[i] = place


@njit(cache=True, nogil=True)
def _leaves(nodes: np.ndarray, roots: NDArray[np.uint32], codes: Codes) -> NDArray[np.uint32]:
    leaves = np.empty((len(roots), len(codes)), np.uint32)
    for start in range(0, len(codes), BLOCK):
        for tree, root in enumerate(roots):
            walk(nodes, root, codes[start : start + BLOCK], leaves[tree, start : start + BLOCK])
    return leaves

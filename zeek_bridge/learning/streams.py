"""river's stream learners. Nothing else in the package knows river."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import Codes
from zeek_bridge.learning.trees import LEAF, NODE, stump

KINDS = ("hoeffding_tree", "oza_bag", "leveraging_bag")
BAG_SIZE = 3
# At river's defaults, a tree waits for thousands of rows before it splits. Hits are far too rare for that.
EAGER = {
    "leaf_prediction": "mc",
    "grace_period": 30,
    "delta": 0.05,
    "tau": 0.3,
    "max_share_to_split": 1.0,
    "max_depth": 8,
}


class StreamLearner:
    def __init__(
        self, kind: str, features: NDArray[np.int64], seed: int, options: dict[str, Any] = EAGER
    ) -> None:
        from river import ensemble, tree  # Takes half a second, and scoring needs none of it.

        base = tree.HoeffdingTreeClassifier(**options)
        bags = {"oza_bag": ensemble.BaggingClassifier, "leveraging_bag": ensemble.LeveragingBaggingClassifier}
        self.learner: Any = bags[kind](base, BAG_SIZE, seed=seed) if kind in bags else base
        self.features = features

    def learn(self, codes: Codes, hit: NDArray[np.bool_]) -> None:
        for row, label in zip(self.rows(codes), hit.tolist(), strict=True):
            self.learner.learn_one(row, label)

    def rows(self, codes: Codes) -> Iterator[dict[int, float]]:
        """Flows as river takes them."""
        names = self.features.tolist()
        return (dict(zip(names, values, strict=True)) for values in codes[:, names].astype(float).tolist())

    def river_trees(self) -> list[Any]:
        return list(getattr(self.learner, "models", [self.learner]))

    def trees(self) -> list[np.ndarray]:
        return [export(tree)[0] for tree in self.river_trees()]


def export(tree: Any) -> tuple[np.ndarray, list[list[float]]]:
    """A river tree as a NODE array, and each node's weight of each class.

    river's public view of a tree is a pandas frame, which takes many times longer than an update.
    """
    if tree._native_model is None:
        return stump(), [[]]
    records, names = tree._native_model.nodes(), tree._native_adapter.feature_names
    order, nodes = [0], []
    for place, record in enumerate(order):  # Breadth first, which puts siblings side by side.
        feature, threshold, left, right, *_ = records[record]
        nodes.append((0, LEAF, place) if feature < 0 else (names[feature], int(threshold), len(order)))
        order += [] if feature < 0 else [left, right]
    return np.array(nodes, NODE), [records[record][4] for record in order]

"""river's stream learners. Nothing else in the package knows river."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from zeek_bridge.errors import UserError
from zeek_bridge.features.table import FEATURES, Codes
from zeek_bridge.model.trees import breadth_first, stump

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

# The records of a serialised tree.
_LAYOUT, _FIRST_LEAF = 2, 1 << 31
_HEADER = np.dtype([("layout", "u1"), ("root", "<u4")])
_BRANCH = np.dtype([("feature", "<u8"), ("threshold", "<f8"), ("children", "<u4", 2), ("weights", "<f8", 2)])
_GAUSSIAN = np.dtype(
    [("mean", "<f8"), ("weight", "<f8"), ("ddof", "<u4"), ("variance", "<f8"), ("range", "<f8", 2)]
)
_LEAF = np.dtype(
    [
        ("depth", "<u8"),
        ("tried_at", "<f8"),
        ("majority_right", "<f8"),
        ("bayes_right", "<f8"),
        ("active", "?"),
    ]
)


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

    def predict(self, codes: Codes) -> NDArray[np.bool_]:
        """river's own answers, a row at a time."""
        return np.fromiter((bool(self.learner.predict_one(row)) for row in self.rows(codes)), np.bool_)

    def rows(self, codes: Codes) -> Iterator[dict[int, float]]:
        """Flows as river takes them."""
        names = self.features.tolist()
        return (dict(zip(names, values, strict=True)) for values in codes[:, names].astype(float).tolist())

    def river_trees(self) -> list[Any]:
        return list(getattr(self.learner, "models", [self.learner]))

    def trees(self) -> list[np.ndarray]:
        return [export(tree)[0] for tree in self.river_trees()]


def export(tree: Any) -> tuple[np.ndarray, NDArray[np.float64]]:
    """A river tree as a NODE array, and each node's weight of NORMAL and of ATTACK.

    river's public view of a tree is a pandas frame, which takes many times longer than an update.
    """
    if tree._native_model is None:
        return stump(), np.zeros((1, 2))
    features, thresholds, left, right, weights, *_ = zip(*tree._native_model.nodes(), strict=True)
    names = [*tree._native_adapter.feature_names, -1]
    nodes, order = breadth_first(
        list(zip(left, right, strict=True)), [names[f] for f in features], thresholds
    )
    return nodes, np.array(weights)[order][:, _class_order(tree)]


def export_bayes(tree: Any) -> list[NDArray[np.float64] | None]:
    """For each node of `export`: the (mean, variance) by class and feature, if it predicts by naive Bayes.

    river shows these only in the serialised form of its native trees, which is why its release is pinned.
    """
    if tree._native_model is None:
        return [None]
    state = io.BytesIO(tree._native_model.__getstate__())

    def read(dtype: DTypeLike, count: int = 1) -> np.ndarray:
        return np.frombuffer(state.read(count * np.dtype(dtype).itemsize), dtype)

    def read_list(dtype: DTypeLike) -> np.ndarray:
        return read(dtype, read("<u8").item())

    def read_leaf() -> NDArray[np.float64] | None:
        _, gaussians, observed, leaf = (
            read_list("<f8"),
            read_list(_GAUSSIAN),
            read_list("<u8"),
            read(_LEAF)[0],
        )
        if not (leaf["active"] and len(observed) and leaf["bayes_right"] >= leaf["majority_right"]):
            return None
        by_class = gaussians.reshape(-1, 2).T[_class_order(tree)]
        weight, features = by_class["weight"], np.array(tree._native_adapter.feature_names)[observed]
        moments = np.zeros((2, len(FEATURES), 2))
        moments[:, features, 0] = by_class["mean"]
        moments[:, features, 1] = by_class["variance"] * weight / np.where(weight > 1, weight - 1, np.inf)
        return moments

    header, branches = read(_HEADER)[0], read_list(_BRANCH)
    if header["layout"] != _LAYOUT:
        raise UserError("this release of river stores its trees in an unknown way; install river 0.28")
    leaves = [read_leaf() for _ in range(read("<u8").item())]
    order = [int(header["root"])]
    for node in order:
        order.extend([] if node >= _FIRST_LEAF else branches[node]["children"].tolist())
    return [leaves[node - _FIRST_LEAF] if node >= _FIRST_LEAF else None for node in order]


def _class_order(tree: Any) -> list[int]:
    """river numbers the classes as it meets them."""
    return [1, 0] if tree._native_adapter.classes[0] else [0, 1]


def learn_linear(
    weights: dict[str, float], intercept: float, rows: Iterable[tuple[Iterable[str], bool]]
) -> tuple[dict[str, float], float]:
    """Logistic regression on yes-or-no features by name. Its weights are all that it has to go on from."""
    from river import linear_model, optim

    learner = linear_model.LogisticRegression(optim.SGD(0.2), l2=0.001, intercept_init=intercept)
    learner._weights.update(dict(weights.items()))  # river shows them only as a copy.
    for features, label in rows:
        learner.learn_one(dict.fromkeys(sorted(features), 1.0), label)
    return {str(name): weight for name, weight in learner.weights.items()}, learner.intercept

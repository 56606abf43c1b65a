"""Trains a site's member for the cross-site ensemble: the best of four scikit-learn classifiers.

The candidates, their sizes and the split are those of the big-data framework paper (docs/cross-site.md).
"""

import warnings
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from zeek_bridge.errors import UserError, install_hint
from zeek_bridge.features.table import FEATURES, INDEX, Codes, Group, columns
from zeek_bridge.model.imported import Classifier, ImportedMember
from zeek_bridge.model.perceptron import Perceptron
from zeek_bridge.model.trees import TreeSum, breadth_first
from zeek_bridge.training.papers.examples import Examples

# Context and direction describe the network as much as the flow, and NetFlow has neither.
PORTABLE = np.setdiff1d(columns(Group.FLOW), [INDEX["local_orig"], INDEX["local_resp"]])
MAX_EXAMPLES, MIN_OF_EACH_CLASS = 20_000, 30
SPLIT_AT = (0.4, 0.7)
ESTIMATORS = 10
TREE = {"max_depth": 12, "min_samples_leaf": 5}  # No leaf that leaves the site describes a single flow.


class Split(NamedTuple):
    training: Examples
    validation: Examples
    test: Examples


class Contest(NamedTuple):
    candidates: dict[str, Classifier]
    winner: ImportedMember
    test: Examples


def hold_contest(examples: Examples, seed: int = 0) -> Contest:
    """The winner has the best F1 on the validation part. The paper picks it on the test part."""
    training, validation, test = split(examples, seed)
    candidates = {name: as_arrays(estimator) for name, estimator in fit(training, seed).items()}
    best = max(candidates, key=lambda n: f1(candidates[n].margins(validation.codes) > 0, validation.attack))
    return Contest(candidates, ImportedMember(best, candidates[best]), test)


def f1(flagged: np.ndarray, attack: np.ndarray) -> float:
    return float(2 * np.sum(flagged & attack) / max(flagged.sum() + attack.sum(), 1))


def split(examples: Examples, seed: int) -> Split:
    """At random, and each class alike. Of more than MAX_EXAMPLES, a random share."""
    random, share = np.random.default_rng(seed), min(1, MAX_EXAMPLES / max(len(examples.attack), 1))
    classes = [random.permutation(np.flatnonzero(examples.attack == label)) for label in (True, False)]
    if min(map(len, classes)) < MIN_OF_EACH_CLASS:
        raise UserError(
            f"a member needs {MIN_OF_EACH_CLASS} attacks and as many normal flows to train on;"
            f" there are {len(classes[0]):,} and {len(classes[1]):,}"
        )
    kept = [rows[: max(int(share * len(rows)), MIN_OF_EACH_CLASS)] for rows in classes]
    parts = zip(*(np.split(rows, [int(at * len(rows)) for at in SPLIT_AT]) for rows in kept), strict=True)
    return Split(*(Examples(examples.codes[rows], examples.attack[rows]) for rows in map(np.hstack, parts)))


def fit(training: Examples, seed: int) -> dict[str, Any]:
    """From the cheapest to score to the dearest, so that the cheaper wins a tie."""
    if not find_spec("sklearn"):
        raise UserError(f"training a member needs scikit-learn: {install_hint('cross-site')}")
    from sklearn import ensemble, exceptions, neural_network, pipeline, preprocessing, tree
    from threadpoolctl import threadpool_limits

    estimators = {
        "decision tree": tree.DecisionTreeClassifier(**TREE, random_state=seed),
        "gradient boosting": ensemble.GradientBoostingClassifier(
            n_estimators=ESTIMATORS, max_depth=5, min_samples_leaf=TREE["min_samples_leaf"], random_state=seed
        ),
        "random forest": ensemble.RandomForestClassifier(ESTIMATORS, **TREE, random_state=seed),
        "perceptron": pipeline.make_pipeline(
            preprocessing.StandardScaler(),
            neural_network.MLPClassifier(
                [128] * 4, "logistic", batch_size=128, max_iter=100, random_state=seed
            ),
        ),
    }
    # The matrices are small, and more threads would only spin on cores that the sensor needs.
    with warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)  # The paper stops it at 100 passes.
        warnings.filterwarnings("ignore", "Got `batch_size`")
        return {name: each.fit(inputs(training.codes), training.attack) for name, each in estimators.items()}


def inputs(codes: Codes) -> np.ndarray:
    """Flows as the estimators take them."""
    return codes[:, PORTABLE].astype(np.float32)


def as_arrays(estimator: Any) -> Classifier:
    """Trees' margins are their probability of an attack less one half; the others' are log-odds."""
    if hasattr(estimator, "steps"):
        return _perceptron(*estimator)
    if hasattr(estimator, "init_"):
        stages = [_tree(stage.tree_, estimator.learning_rate) for stage in estimator.estimators_[:, 0]]
        normal, attack = estimator.init_.class_prior_
        return TreeSum.join(stages).plus(np.log(attack / normal))
    trees = getattr(estimator, "estimators_", [estimator])
    return TreeSum.join([_tree(tree.tree_, 1 / len(trees)) for tree in trees]).plus(-0.5)


def _tree(tree: Any, weight: float) -> tuple[np.ndarray, np.ndarray]:
    children = np.column_stack([tree.children_left, tree.children_right]).tolist()
    features = np.where(tree.feature < 0, -1, PORTABLE[tree.feature]).tolist()
    nodes, order = breadth_first(children, features, tree.threshold)
    return nodes, weight * tree.value[order, 0, -1]


def _perceptron(scaler: Any, network: Any) -> Perceptron:
    """The scaling is folded into the first layer, which ignores the features that are not portable."""
    first = np.zeros((len(FEATURES), network.coefs_[0].shape[1]))
    first[PORTABLE] = network.coefs_[0] / scaler.scale_[:, None]
    weights = [first, *network.coefs_[1:]]
    biases = [network.intercepts_[0] - scaler.mean_ @ first[PORTABLE], *network.intercepts_[1:]]
    return Perceptron(
        np.array([len(FEATURES), *map(len, biases)]),
        np.concatenate([np.vstack(layer).ravel() for layer in zip(biases, weights, strict=True)], dtype="f4"),
    )

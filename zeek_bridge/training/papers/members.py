"""Stream learners as the papers configure them, and their pool, with river's own confidences."""

from collections.abc import Mapping

import numpy as np

from zeek_bridge.features.table import FEATURES
from zeek_bridge.model.bayes import BayesLeaves
from zeek_bridge.model.trees import Trees
from zeek_bridge.model.vote import Members, PoolVote
from zeek_bridge.training.streams import StreamLearner, export, export_bayes

# The rest, like the leveraging bag's ADWIN delta of 0.002, are river's defaults.
PUBLISHED = {"split_criterion": "info_gain", "grace_period": 200, "leaf_prediction": "nba"}


def published_learner(kind: str, seed: int) -> StreamLearner:
    return StreamLearner(kind, np.arange(len(FEATURES)), seed, PUBLISHED)


def pool_of(learners: Mapping[str, StreamLearner]) -> PoolVote:
    """Each learner is a member with an equal vote, which accepts the class that it finds likelier."""
    # A bag leaves out of its mean any tree that it has just reset.
    members = [
        [tree for tree in learner.river_trees() if tree.classes] or learner.river_trees()
        for learner in learners.values()
    ]
    trees = [tree for member in members for tree in member]
    nodes, tree_weights = zip(*map(export, trees), strict=True)
    weights = np.concatenate(tree_weights)
    moments = [node for tree in trees for node in export_bayes(tree)]
    uses_bayes = np.array([node is not None for node in moments])
    stacked = np.reshape([node for node in moments if node is not None], (-1, 2, len(FEATURES), 2))
    return PoolVote(
        tuple(learners),
        Members(
            np.cumsum([0, *map(len, members)]),
            np.full((len(members), 2), 0.5, np.float32),
            np.ones(len(members), np.float32),
        ),
        Trees.join(nodes),
        (weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300)).astype(np.float32),
        bayes=BayesLeaves.of(uses_bayes, weights[uses_bayes], stacked),
    )

"""The kernels agree with river, on every tree of every member."""

from dataclasses import replace

import numpy as np
import pytest

from tests.training.labelled_codes import labelled_codes, no_behaviours
from zeek_bridge.model.trees import Trees
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED
from zeek_bridge.model.version import Model
from zeek_bridge.training.papers.members import pool_of, published_learner
from zeek_bridge.training.pool import STREAMS
from zeek_bridge.training.streams import KINDS, StreamLearner, export

UNSEEN = labelled_codes(700, seed=1)[0]


def rivers_suspicion(classifier, learner, codes):
    return np.array([classifier.predict_proba_one(row).get(True, 0.0) for row in learner.rows(codes)])


def our_suspicion(learner, codes):
    return Model(pool_of({"only": learner})).score(codes, no_behaviours(codes)).suspicion


def on_thresholds(nodes):
    """Flows that lie on each split's threshold, and just above it."""
    splits = nodes[nodes["child"] != np.arange(len(nodes))]
    codes = np.repeat(UNSEEN[:20], 2 * len(splits), axis=0)
    splits = np.tile(np.repeat(splits, 2), 20)
    codes[np.arange(len(codes)), splits["feature"]] = splits["threshold"] + np.arange(len(codes)) % 2
    return codes


@pytest.mark.parametrize("first_is_attack", [False, True])
@pytest.mark.parametrize("kind", STREAMS)
def test_the_default_members_trees_reach_rivers_leaves(kind, first_is_attack):
    learner = StreamLearner(kind, STREAMS[kind], seed=0)
    learner.learn(*labelled_codes(1500, first_is_attack=first_is_attack))
    for tree in learner.river_trees():
        nodes, weights = export(tree)
        assert len(nodes) == tree.n_nodes > 5
        codes = np.vstack([UNSEEN, on_thresholds(nodes)])
        reached = weights[Trees.join([nodes]).leaves(codes)[0]]
        expected = rivers_suspicion(tree, learner, codes)
        np.testing.assert_allclose(reached[:, ATTACK] / reached.sum(axis=1), expected, atol=1e-12)


@pytest.mark.parametrize("first_is_attack", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_adaptive_bayes_leaves_give_rivers_confidence_at_every_stage(kind, first_is_attack):
    learner, single = published_learner(kind, seed=0), published_learner("hoeffding_tree", seed=0)
    codes, attack = labelled_codes(6000, first_is_attack=first_is_attack)
    stages, kinds_of_leaf = [1, 2, 5, 150, 1000, 2500, 4001], set()
    for stage in zip(np.split(codes, stages), np.split(attack, stages), strict=True):
        learner.learn(*stage)
        for tree in learner.river_trees():
            single.learner = tree
            expected = rivers_suspicion(tree, learner, UNSEEN)
            np.testing.assert_allclose(our_suspicion(single, UNSEEN), expected, atol=1e-6)
        expected = rivers_suspicion(learner.learner, learner, UNSEEN)
        np.testing.assert_allclose(our_suspicion(learner, UNSEEN), expected, atol=1e-6)
        model = pool_of({kind: learner})
        kinds_of_leaf |= set((model.bayes.rows[model.trees.leaves(UNSEEN)] >= 0).flat)
    assert kinds_of_leaf == {False, True}
    assert all(tree.n_nodes > 1 for tree in learner.river_trees())


def test_the_pool_decides_as_the_papers_algorithm_1_does_on_rivers_confidences():
    learners = {kind: published_learner(kind, seed=0) for kind in KINDS}
    for learner in learners.values():
        learner.learn(*labelled_codes(1200))
    thresholds = np.array([[0.9, 0.8], [0.7, 0.95], [0.85, 0.75]], np.float32)
    lead = np.zeros(len(UNSEEN))
    for learner, (for_normal, for_attack) in zip(learners.values(), thresholds, strict=True):
        suspicion = rivers_suspicion(learner.learner, learner, UNSEEN)
        lead += 1.0 * (suspicion >= for_attack) - (1 - suspicion >= for_normal)
    expected = np.select([lead > 0, lead < 0], [ATTACK, NORMAL], REJECTED)

    pool = pool_of(learners)
    model = Model(replace(pool, members=pool.members._replace(thresholds=thresholds)))
    assert set(expected) == {NORMAL, ATTACK, REJECTED}
    np.testing.assert_array_equal(model.score(UNSEEN, no_behaviours(UNSEEN)).verdicts, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_learner_that_has_learned_nothing_abstains(kind):
    assert (pool_of({kind: published_learner(kind, seed=0)}).votes(UNSEEN) == REJECTED).all()

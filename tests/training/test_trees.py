import numpy as np
import pytest

from zeek_bridge.features.table import FEATURES
from zeek_bridge.model.trees import BLOCK, LEAF, MAX_NODES, NODE, Trees, stump


def random_tree(splits, random):
    nodes, leaves = [(0, LEAF, 0)], [0]
    for _ in range(splits):
        place = leaves.pop(random.integers(len(leaves)))
        nodes[place] = (random.integers(len(FEATURES)), random.integers(8), len(nodes))
        leaves += [len(nodes), len(nodes) + 1]
        nodes += [(0, LEAF, leaf) for leaf in leaves[-2:]]
    return np.array(nodes, NODE)


def follow(nodes, place, flow):
    while (node := nodes[place])["threshold"] != LEAF:
        place = node["child"] + (flow[node["feature"]] > node["threshold"])
    return place


@pytest.mark.parametrize("flows", [1, BLOCK, BLOCK + 3])
def test_every_flow_reaches_the_leaf_that_its_path_leads_to(flows):
    random = np.random.default_rng(flows)
    trees = Trees.join([random_tree(splits, random) for splits in (5, MAX_NODES // 2 - 1, 0, 300)])
    codes = random.integers(9, size=(flows, len(FEATURES)), dtype=np.uint16)
    assert trees.is_sound()
    assert trees.leaves(codes).tolist() == [
        [follow(trees.nodes, root, flow) for flow in codes] for root in trees.roots
    ]


def test_a_walk_may_not_leave_its_tree():
    trees = Trees.join([random_tree(1, np.random.default_rng(0)), stump()])
    trees.nodes["child"][0] = 2
    assert not trees.is_sound()


def test_a_tree_too_large_to_walk_is_refused():
    nodes = random_tree(MAX_NODES // 2, np.random.default_rng(0))
    assert not Trees(nodes, np.zeros(1, np.uint32)).is_sound()
    with pytest.raises(ValueError, match="grown beyond"):
        Trees.join([nodes])

import numpy as np

from zeek_bridge.features.table import DOUBLING, FEATURES, INDEX
from zeek_bridge.model.trees import LEAF, NODE, Trees
from zeek_bridge.model.version import Model
from zeek_bridge.model.vote import Members, PoolVote
from zeek_bridge.triage import reasons


def test_the_weight_goes_to_the_features_that_the_model_asks_about():
    """The model calls a flow an attack if it was refused and its host has a high fan-out."""
    nodes = [
        (INDEX["refused"], 0, 1),
        (0, LEAF, 1),
        (INDEX["fan_out"], 4 * DOUBLING, 3),
        (0, LEAF, 3),
        (0, LEAF, 4),
    ]
    members = Members(np.arange(2), np.full((1, 2), 0.5, np.float32), np.ones(1, np.float32))
    confidence = np.array([(1, 0)] * 4 + [(0, 1)], np.float32)
    model = Model(PoolVote(("tree",), members, Trees.join([np.array(nodes, NODE)]), confidence))
    normal, flow = np.zeros((400, len(FEATURES)), np.uint16), np.full(len(FEATURES), DOUBLING, np.uint16)
    flow[INDEX["fan_out"]] = 6 * DOUBLING

    told = {
        each["name"]: each for each in reasons.deciding(flow, reasons.weights(model, flow, normal), normal)
    }

    assert told.keys() == {"refused", "fan_out"}
    assert all(0.4 < each["weight"] < 0.6 for each in told.values())
    assert (told["fan_out"]["value"], told["fan_out"]["normal"]["median"]) == (63, 0)
    assert (told["refused"]["value"], told["refused"]["normal"]) == (True, {"same": 0})

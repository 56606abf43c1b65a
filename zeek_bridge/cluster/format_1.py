"""Opens the value that format 1 kept for a sensor in Spark's checkpoint."""

from collections import Counter

from zeek_bridge.state import State
from zeek_bridge.store.migrations.to_2.checkpoint import regrouped


def scorer_state(old: State) -> State:
    """It kept nothing of an open incident's host but a hash, so such an incident opens again."""
    new = regrouped(old)
    sensor, counts = new["sensors"]["0"], Counter[str](old["counts"]) - Counter(new["counted"]["counts"])
    return {"sensor": sensor, "evidence": new["trainer"]["evidence"], "counts": counts}

"""Joins the flow model's verdicts with those on the flows' channels."""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.channels.following import UNJOINED
from zeek_bridge.model.verdicts import ATTACK, REJECTED, Scores


def with_channels(scores: Scores, of_channels: NDArray[np.uint8]) -> tuple[Scores, Scores]:
    """The final scores, and those of the flows that are the flow model's alone to report.

    A flow with a request or a handshake is an attack only if its channel is: by size and timing, it could be
    browsing. It is normal only if both judges say so.
    """
    joined = of_channels != UNJOINED
    if not joined.any():
        return scores, scores
    is_attack = of_channels == ATTACK
    in_doubt = joined & ((of_channels == REJECTED) | (scores.verdicts == ATTACK))
    alone = np.where(in_doubt, np.uint8(REJECTED), scores.verdicts)
    verdicts, suspicion = (
        np.where(is_attack, np.uint8(ATTACK), alone),
        np.maximum(scores.suspicion, is_attack),
    )
    return Scores(verdicts, suspicion, scores.novel & ~is_attack), scores._replace(verdicts=alone)

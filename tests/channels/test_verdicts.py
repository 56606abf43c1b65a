import numpy as np
import pytest

from zeek_bridge.channels.following import UNJOINED
from zeek_bridge.channels.verdicts import with_channels
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED, Scores


@pytest.mark.parametrize(
    ("of_flow", "of_channel", "final", "is_reported_alone"),
    [
        (ATTACK, UNJOINED, ATTACK, True),
        (ATTACK, NORMAL, REJECTED, False),
        (ATTACK, ATTACK, ATTACK, False),
        (NORMAL, ATTACK, ATTACK, False),
        (NORMAL, REJECTED, REJECTED, False),
        (NORMAL, NORMAL, NORMAL, False),
        (REJECTED, NORMAL, REJECTED, False),
    ],
)
def test_the_two_judges_together(of_flow, of_channel, final, is_reported_alone):
    scores = Scores(np.array([of_flow], np.uint8), np.zeros(1, np.float32), np.zeros(1, np.bool_))
    together, alone = with_channels(scores, np.array([of_channel], np.uint8))
    assert together.verdicts[0] == final
    assert (alone.verdicts[0] == ATTACK) == is_reported_alone

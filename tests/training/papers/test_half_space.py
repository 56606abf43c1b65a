import numpy as np
import pytest
from river import anomaly

from tests.training.labelled_codes import labelled_codes
from zeek_bridge.training.papers.half_space import SPANS, HalfSpaceTrees


def scaled(codes):
    return [dict(enumerate(row)) for row in (codes / SPANS).tolist()]


@pytest.mark.parametrize(
    ("trees", "height", "window"),
    [(4, 7, 50), (1, 12, 33), pytest.param(25, 15, 250, marks=pytest.mark.slow)],
)
def test_scores_equal_rivers_from_window_to_window(trees, height, window):
    ours = HalfSpaceTrees(7, trees, height, window)
    rivers = anomaly.HalfSpaceTrees(trees, height, window, seed=7)
    codes = labelled_codes(5 * window)[0]
    codes[::2] = codes[0]  # A crowd, so that some walks go all the way down.
    queries = np.vstack([codes[:40], labelled_codes(100, seed=1)[0]])
    for batch in np.split(codes, [window, window + 3, 2 * window, 4 * window + 9]):
        ours.learn(batch)
        for row in scaled(batch):
            rivers.learn_one(row)
        scores = 1 - ours.masses().margins(queries) / (trees * window * (2 ** (height + 1) - 1))
        np.testing.assert_allclose(scores, [rivers.score_one(row) for row in scaled(queries)], atol=1e-12)
        assert len(set(scores)) > 3


def test_before_a_window_is_full_the_flows_so_far_stand_in():
    detector, codes = HalfSpaceTrees(0), labelled_codes(200)[0]
    assert not detector.masses().margins(codes).any()
    detector.learn(np.repeat(codes[:1], 20, axis=0))
    masses = detector.masses().margins(codes)
    assert masses[0] > 2 * masses[1:].max()
    assert detector.masses().is_sound()

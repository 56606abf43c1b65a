from itertools import product

import numpy as np
import pytest

from zeek_bridge.training.papers.error_reject import THRESHOLDS, Point, operating_point, pareto_curve


def test_no_pair_of_thresholds_betters_the_curve():
    random = np.random.default_rng(0)
    suspicion = random.beta(0.4, 0.4, 3000)
    attack = random.random(3000) < suspicion
    measured = {}
    for pair in product(THRESHOLDS, repeat=2):
        flagged = suspicion >= pair[1]
        accepted = flagged | (1 - suspicion >= pair[0])
        error = (flagged[accepted & ~attack].mean() + 1 - flagged[accepted & attack].mean()) / 2
        measured[pair] = (1 - accepted.mean(), error)

    curve = pareto_curve(suspicion, attack)
    assert curve[0].rejected == 0 and curve[-1].error < curve[0].error / 3
    for point in curve:
        assert point[:2] == pytest.approx(measured[point[2:]])
    for rejected, error in measured.values():
        assert any(p.rejected <= rejected + 1e-9 and p.error <= error + 1e-9 for p in curve)


def test_one_class_gives_no_curve():
    assert pareto_curve(np.array([0.1, 0.9]), np.array([True, True])) == []


@pytest.mark.parametrize(("error", "rejected"), [(0.3, 0.0), (0.1, 0.2), (0.01, 0.4)])
def test_the_operating_point_rejects_no_more_than_it_must_or_may(error, rejected):
    curve = [Point(*figures, 0.5, 0.5) for figures in ((0.0, 0.2), (0.2, 0.1), (0.4, 0.05), (0.9, 0.0))]
    assert operating_point(curve, error, most_rejected=0.5).rejected == rejected

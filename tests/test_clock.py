import numpy as np
import pytest

from zeek_bridge.clock import STEP_AHEAD_S, STEP_BACK_S, SUSTAINED, Clock

NOW, YEAR = 1.7e9, 365 * 86400


def times(*ends):
    return (Clock().advance(NOW + np.array(ends, float)) - NOW).tolist()


def test_late_flows_do_not_turn_it_back():
    assert times(0, 10, 5, *[10 - STEP_BACK_S] * SUSTAINED, 11) == [0, *[10] * (SUSTAINED + 2), 11]


def test_one_flow_moves_it_by_an_hour_at_most():
    assert times(0, STEP_AHEAD_S, 2 * STEP_AHEAD_S + 1) == [0, STEP_AHEAD_S, STEP_AHEAD_S]


@pytest.mark.parametrize("jump", [YEAR, -YEAR])
def test_only_a_sustained_jump_moves_it(jump):
    strays = [jump] * (SUSTAINED - 1)
    assert max(map(abs, times(0, *strays, 1, *strays, 2))) == 2
    assert times(0, *strays, jump + 1, jump + 2) == [*[0] * SUSTAINED, jump, jump + 2]


def test_strays_in_both_directions_are_no_jump():
    assert set(times(0, *[YEAR, -YEAR] * SUSTAINED)) == {0}


def test_an_absurd_time_within_a_jump_is_not_where_it_lands():
    assert times(0, *[YEAR] * (SUSTAINED - 1), 50 * YEAR)[-1] == YEAR


def test_it_recovers_from_an_absurd_first_flow():
    assert times(YEAR, *range(SUSTAINED + 1))[-1] == SUSTAINED


def test_batch_cuts_do_not_matter():
    rng = np.random.default_rng(0)
    ends = NOW + np.arange(2000) + np.repeat(rng.choice([0, 0, YEAR, -YEAR], 500), 4)
    clock = Clock()
    pieces = [clock.advance(piece) for piece in np.split(ends, np.sort(rng.integers(2000, size=300)))]
    assert np.array_equal(np.concatenate(pieces), Clock().advance(ends))

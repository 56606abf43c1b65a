"""Distances, the radii of known attacks and of first sightings, and probation, worked by hand."""

import numpy as np
import pytest

from zeek_bridge.features.table import DOUBLING, FEATURES, FLOW_WIDTH, INDEX
from zeek_bridge.model.distance import UNIT, distances
from zeek_bridge.model.parameters import DEFAULTS
from zeek_bridge.training.novelty import attack_radii, familiar_cells
from zeek_bridge.training.sightings import rare_radius

DAY = 86400


def along_a_line(*places):
    """Flows at these distances from the first possible one: a doubling of the bytes sent is half a unit."""
    codes = np.zeros((len(places), FLOW_WIDTH), np.uint16)
    codes[:, INDEX["orig_bytes"]] = np.array(places) * 2 * DOUBLING
    return codes


@pytest.mark.parametrize(
    ("feature", "units"),
    [
        ("orig_bytes", 0.5),
        ("duration", 0.25),
        ("udp", 2),
        ("local_orig", 3),
        ("byte_rate", 0),
        ("fan_out", 0),
    ],
)
def test_a_doubling_or_a_changed_flag_adds_its_weight_to_the_distance(feature, units):
    flows = np.zeros((2, len(FEATURES)), np.uint16)
    flows[1, INDEX[feature]] = DOUBLING
    assert distances(flows, flows, 0).tolist() == [0, units * UNIT]


def test_a_radius_grows_with_each_doubling_of_the_neighbours():
    radii = attack_radii(along_a_line(0, 2, 4, 6, 30), along_a_line(), DEFAULTS)
    assert radii / UNIT == pytest.approx([1.5 + 2 * 1.3] * 4 + [1.5], abs=0.01)


def test_a_radius_stops_short_of_a_busy_quiet_channel():
    radii = attack_radii(along_a_line(0, 2, 4, 6), along_a_line(7), DEFAULTS)
    assert radii / UNIT == pytest.approx([4.1, 5 - 1.5, 1.5, 1.5], abs=0.01)


@pytest.mark.parametrize(("oldest", "probation"), [(2, 0), (7, 2), (60, 5)])
def test_probation_grows_with_the_evidence_up_to_five_days(oldest, probation):
    ages = np.array([oldest, probation, probation - 0.01]) * DAY
    assert familiar_cells(np.arange(3, dtype=np.uint64), ages, DEFAULTS)[:3].tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("quiet_flows", "radius"),
    [
        ([], 1.5),
        ([(0, hour) for hour in range(12)], 1.5),
        ([(0, 1)] * 500, 1.5),
        ([(0, hour) for hour in range(12)] + [(0, 0), (2, 12), (1, 13)], 0.5),
        ([(0, hour) for hour in range(13)], 0),
    ],
    ids=["none", "twelve host-hours", "one busy hour", "halfway to the thirteenth", "common"],
)
def test_a_sighting_reaches_halfway_to_where_its_look_alikes_become_common(quiet_flows, radius):
    apart, host_hours = np.array(quiet_flows).reshape(-1, 2).T
    assert rare_radius(apart * UNIT, host_hours, DEFAULTS) == radius * UNIT

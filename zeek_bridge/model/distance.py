"""How alike two flows are: a weighted Manhattan distance between the logarithms of their own features."""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import DOUBLING, FEATURES, FLOW_WIDTH, INDEX, Codes
from zeek_bridge.kernels import njit

# What a doubling of a feature, or a change from no to yes, adds to the distance, in quarters. Timing depends
# on the network more than on the program, so it counts little. A feature that is not named counts nothing,
# which keeps the distances in stored models true when a release adds one.
_QUARTERS = {
    1: "duration port",
    2: """orig_bytes resp_bytes orig_packets resp_packets orig_packet_size resp_packet_size icmp_type
        answered completed refused left_open orig_syn resp_syn orig_fin resp_fin orig_reset resp_reset
        retransmitted dns http tls remote_access windows known_service""",
    8: "tcp udp",
    12: "local_orig local_resp",
}
_WEIGHT_OF = {name: quarters for quarters, names in _QUARTERS.items() for name in names.split()}
_WEIGHTS = np.array([_WEIGHT_OF.get(feature.name, 0) for feature in FEATURES[:FLOW_WIDTH]], np.int32)
UNIT = 4 * DOUBLING  # A distance of one.
PORT = INDEX["port"]


@njit(inline="always")
def distance(flows: Codes, flow: int, others: Codes, other: int) -> int:
    total = np.int32(0)
    for feature in range(FLOW_WIDTH):
        apart = np.int32(np.int32(flows[flow, feature]) - np.int32(others[other, feature]))
        total = np.int32(total + np.int32(np.int32(abs(apart)) * _WEIGHTS[feature]))
    return total  # type: ignore[return-value]


@njit(inline="always")
def first_near(
    flows: Codes, flow: int, others: Codes, radii: NDArray[np.int32], start: int, stop: int
) -> int:
    """The first of `others[start:stop]` that has the flow within its radius, or else -1."""
    for other in range(start, stop):
        if distance(flows, flow, others, other) <= radii[other]:
            return other
    return -1


@njit(cache=True, nogil=True)
def cover(flows: Codes, radius: int, most: int) -> Codes:
    """Up to `most` of the flows, earlier ones first, such that the rest lie within `radius` of one."""
    chosen = np.empty((most, FLOW_WIDTH), np.uint16)
    count, radii = 0, np.full(most, radius, np.int32)
    for flow in range(len(flows)):
        if count < most and first_near(flows, flow, chosen, radii, 0, count) < 0:
            for feature in range(FLOW_WIDTH):
                chosen[count, feature] = flows[flow, feature]
            count += 1
    return chosen[:count].copy()


@njit(cache=True, nogil=True)
def distances(flows: Codes, others: Codes, other: int) -> NDArray[np.int32]:
    apart = np.empty(len(flows), np.int32)
    for flow in range(len(flows)):
        apart[flow] = distance(flows, flow, others, other)
    return apart


@njit(cache=True, nogil=True)
def neighbours(flows: Codes, radius: int) -> NDArray[np.int32]:
    """For each flow, how many lie within `radius` of it, itself included."""
    counts = np.zeros(len(flows), np.int32)
    for flow in range(len(flows)):
        for other in range(len(flows)):
            counts[flow] += distance(flows, flow, flows, other) <= radius
    return counts

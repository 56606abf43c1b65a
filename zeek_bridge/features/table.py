"""Declares every feature, and the 16-bit logarithmic code in which all of them are held."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.kernels import njit


class Group(StrEnum):
    FLOW = "flow"  # From the conn row alone.
    WINDOW = "window"  # The host pair's last 15 seconds, after table I of the delayed-updates paper.
    HISTORY = "history"  # Minutes to hours of the originator, the service and their channel.


@dataclass(frozen=True)
class Feature:
    name: str
    group: Group
    unit: str  # Empty for a yes-or-no feature.
    meaning: str


def _window(prefix: str, whose: str) -> list[Feature]:
    return [
        Feature(f"{prefix}_packets", Group.WINDOW, "packets", f"packets {whose} in 15 s"),
        Feature(f"{prefix}_packet_size", Group.WINDOW, "bytes", f"mean size of packets {whose} in 15 s"),
        Feature(f"{prefix}_packet_gap", Group.WINDOW, "ms", f"mean time between packets {whose} in 15 s"),
        Feature(f"{prefix}_syns", Group.WINDOW, "packets", f"SYNs {whose} in 15 s"),
        Feature(f"{prefix}_fins", Group.WINDOW, "packets", f"FINs {whose} in 15 s"),
    ]


# Stored evidence and models name their features, so a release may add some. A name keeps its meaning.
FEATURES = (
    Feature("duration", Group.FLOW, "ms", "duration"),
    Feature("orig_bytes", Group.FLOW, "bytes", "payload sent"),
    Feature("resp_bytes", Group.FLOW, "bytes", "payload received"),
    Feature("orig_packets", Group.FLOW, "packets", "packets sent"),
    Feature("resp_packets", Group.FLOW, "packets", "packets received"),
    Feature("orig_packet_size", Group.FLOW, "bytes", "mean size of packets sent"),
    Feature("resp_packet_size", Group.FLOW, "bytes", "mean size of packets received"),
    Feature("byte_rate", Group.FLOW, "bytes/s", "throughput"),
    Feature("packet_rate", Group.FLOW, "packets/s", "packet rate"),
    Feature("port", Group.FLOW, "port", "responder port"),
    Feature("icmp_type", Group.FLOW, "type", "ICMP type"),
    Feature("tcp", Group.FLOW, "", "uses TCP"),
    Feature("udp", Group.FLOW, "", "uses UDP"),
    Feature("local_orig", Group.FLOW, "", "comes from the local network"),
    Feature("local_resp", Group.FLOW, "", "goes to the local network"),
    Feature("answered", Group.FLOW, "", "was answered"),
    Feature("completed", Group.FLOW, "", "ended normally"),
    Feature("refused", Group.FLOW, "", "was refused"),
    Feature("left_open", Group.FLOW, "", "was left open or half closed"),
    Feature("orig_syn", Group.FLOW, "", "has a SYN"),
    Feature("resp_syn", Group.FLOW, "", "has a SYN-ACK"),
    Feature("orig_fin", Group.FLOW, "", "has a FIN from the originator"),
    Feature("resp_fin", Group.FLOW, "", "has a FIN from the responder"),
    Feature("orig_reset", Group.FLOW, "", "was reset by the originator"),
    Feature("resp_reset", Group.FLOW, "", "was reset by the responder"),
    Feature("retransmitted", Group.FLOW, "", "has retransmissions"),
    Feature("dns", Group.FLOW, "", "speaks DNS"),
    Feature("http", Group.FLOW, "", "speaks HTTP"),
    Feature("tls", Group.FLOW, "", "speaks TLS or QUIC"),
    Feature("remote_access", Group.FLOW, "", "speaks SSH, RDP or VNC"),
    Feature("windows", Group.FLOW, "", "speaks SMB, DCE-RPC or Kerberos"),
    Feature("known_service", Group.FLOW, "", "speaks a protocol that Zeek knows"),
    *_window("pair", "between the two hosts"),
    *_window("sent", "from the originator to this responder"),
    *_window("received", "from this responder to the originator"),
    Feature("channel_flows", Group.HISTORY, "flows", "recent flows to the same host and port"),
    Feature("channel_interval", Group.HISTORY, "s", "usual time between flows to the same host and port"),
    Feature("channel_jitter", Group.HISTORY, "%", "irregularity of flows to the same host and port"),
    Feature("host_flows", Group.HISTORY, "flows", "the originator's recent flows"),
    Feature("fan_out", Group.HISTORY, "hosts", "hosts that the originator newly contacted"),
    Feature("port_fan_out", Group.HISTORY, "ports", "new ports that the originator tried on known hosts"),
    Feature("host_failures", Group.HISTORY, "%", "share of the originator's flows that failed"),
    Feature("fan_in", Group.HISTORY, "hosts", "new clients of this host and port"),
    Feature("service_failures", Group.HISTORY, "%", "share of failed flows to this host and port"),
)

INDEX = {feature.name: position for position, feature in enumerate(FEATURES)}
FLOW_WIDTH = sum(feature.group is Group.FLOW for feature in FEATURES)  # Flow features come first.
# One row of a code matrix, by name.
RECORD = np.dtype([(feature.name, np.uint16) for feature in FEATURES])

# Format 1 stored features by their positions here.
FORMAT_1_FEATURES = """
    duration orig_bytes resp_bytes orig_packets resp_packets orig_packet_size resp_packet_size byte_rate
    packet_rate port icmp_type tcp udp local_orig local_resp answered completed refused left_open orig_syn
    resp_syn orig_fin resp_fin orig_reset resp_reset retransmitted dns http tls remote_access windows
    known_service pair_packets pair_packet_size pair_packet_gap pair_syns pair_fins sent_packets
    sent_packet_size sent_packet_gap sent_syns sent_fins received_packets received_packet_size
    received_packet_gap received_syns received_fins channel_flows channel_interval channel_jitter host_flows
    fan_out port_fan_out host_failures fan_in service_failures
""".split()  # noqa: SIM905

Codes = NDArray[np.uint16]

DOUBLING = 128  # Codes from one power of two to the next. Also the code of 1, and so of "yes".
_CODE_OF_ZERO = 127 * DOUBLING


def columns(*groups: Group) -> NDArray[np.int64]:
    return np.flatnonzero([feature.group in groups for feature in FEATURES])


@njit(inline="always")
def encode(value: float | np.float32) -> int:
    """The top half of the float32 `1 + value`: a logarithm that costs a shift, exact up to 255."""
    return (np.float32(np.float32(value) + np.float32(1)).view(np.int32) >> 16) - _CODE_OF_ZERO  # type: ignore[return-value]


def decode(codes: Codes) -> NDArray[np.float32]:
    """Values in their features' units, to within 1%."""
    return ((codes.astype(np.uint32) + _CODE_OF_ZERO) << 16).view(np.float32) - np.float32(1)

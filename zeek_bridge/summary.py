"""The figures that `status` shows, as typed records that are also its JSON. Imports nothing heavy."""

from typing import TypedDict


class SensorSummary(TypedDict):
    name: str  # Empty for a sensor that was given none.
    log_time: float | None  # The end of its latest flow.
    suricata_silent: bool
    clock_offset_s: float  # How far its Suricata's clock is ahead of its Zeek's.
    alerts_matched_lately: int  # In the latest hours,
    connections_unmatched_lately: int  # and the connections whose alerts of those hours have found no flow.
    local_nets: list[str]  # Besides the private ranges and, if they are inferred, those that Zeek knows.
    local_nets_inferred: bool

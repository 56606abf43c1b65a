"""Seeded, simulated network traffic with ground truth, as batches or as Zeek's and Suricata's logs."""

from zeek_bridge.evaluation.traffic.logs import (
    Logs,
    append_eve,
    append_flows,
    append_rows,
    close_zeek_log,
    write_logs,
)
from zeek_bridge.evaluation.traffic.streams import DAY, HOUR
from zeek_bridge.evaluation.traffic.world import TRUTH, Chunk, World
from zeek_bridge.evaluation.traffic.worlds import START, Story, busy, demo, week, year

__all__ = [
    "DAY", "HOUR", "START", "TRUTH", "Chunk", "Logs", "Story", "World",
    "append_eve", "append_flows", "append_rows", "busy", "close_zeek_log", "demo", "week", "write_logs",
    "year",
]  # fmt: skip

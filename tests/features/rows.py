import polars as pl

from zeek_bridge.logs.schema import FLOWS

USUAL = {
    "sensor": "", "ts": 1000.0, "orig_h": "10.0.0.1", "orig_p": 40000, "resp_h": "10.0.0.2", "resp_p": 443,
    "proto": 6, "service": "ssl", "duration": 1.0, "orig_bytes": 200, "resp_bytes": 100, "conn_state": "SF",
    "history": "ShADdFf", "orig_pkts": 5, "orig_ip_bytes": 400, "resp_pkts": 4, "resp_ip_bytes": 260,
}  # fmt: skip
UNANSWERED = {"conn_state": "S0", "history": "S", "resp_pkts": 0, "resp_bytes": 0, "resp_ip_bytes": 0}


def flow_rows(*changes):
    """A flow for each dict of changes to the usual one."""
    return pl.from_dicts([USUAL | {"uid": f"C{i}"} | change for i, change in enumerate(changes)], FLOWS)

"""Tells a worm from a client that keeps trying a server or a printer that is gone. Every site has those."""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import RECORD, Codes, decode
from zeek_bridge.incidents.ledger import ENOUGH_FLOWS, SURE
from zeek_bridge.incidents.records import INTENSE_FLOWS


def are_retries(features: Codes, suspicion: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Which are empty connections within the site that the model doubts, and no part of a scan or a flood."""
    flows = features.view(RECORD).ravel()
    is_inner = (flows["local_orig"] > 0) & (flows["local_resp"] > 0)
    is_empty = (flows["tcp"] > 0) & (flows["orig_bytes"] == 0) & (flows["resp_bytes"] == 0)
    here = decode(flows["channel_flows"])
    failed_elsewhere = decode(flows["host_flows"]) * decode(flows["host_failures"]) / 100 - here
    is_alone = (failed_elsewhere < ENOUGH_FLOWS) & (here < INTENSE_FLOWS)
    return np.asarray(is_inner & is_empty & is_alone & (suspicion < SURE))

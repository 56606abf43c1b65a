"""Warnings about bad input, at a rate that a hostile log cannot raise."""

import logging
import time

log = logging.getLogger("zeek_bridge.logs")

WARNINGS_PER_MINUTE = 5
QUOTED_CHARACTERS = 200


class Complaints:
    """Logs the first few warnings of each minute."""

    def __init__(self) -> None:
        self._minute_ends = 0.0
        self._allowance = 0

    def warn(self, problem: str, evidence: str) -> None:
        """`problem` is our own text. `evidence` comes from outside, so it is shortened and escaped."""
        if (now := time.monotonic()) >= self._minute_ends:
            self._minute_ends, self._allowance = now + 60, WARNINGS_PER_MINUTE
        if self._allowance:
            self._allowance -= 1
            log.warning("%s: %s", problem, ascii(evidence[:QUOTED_CHARACTERS]))

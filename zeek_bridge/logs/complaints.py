"""Warnings about bad input, at a rate that a hostile log cannot raise."""

import logging
import re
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
            log.warning("%s%s", problem, f": {evidence[:QUOTED_CHARACTERS]!a}" if evidence else "")


class Skipped:
    """Counts the bad lines of a batch, and says what is wrong with them."""

    def __init__(self) -> None:
        self._complaints = Complaints()
        self._count, self._cause = 0, ""

    def add(self, count: int, cause: str, example: str = "") -> None:
        if count:
            self._count, self._cause = self._count + count, self._cause or cause
            # From the first path on, a line may hold a URL or a password.
            self._complaints.warn(f"Skipped {count} bad line(s), since {cause}", re.split("[/?]", example)[0])

    def take(self) -> tuple[int, str]:
        taken, self._count, self._cause = (self._count, self._cause), 0, ""
        return taken

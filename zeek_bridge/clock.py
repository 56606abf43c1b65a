"""Time as the logs tell it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.kernels import njit
from zeek_bridge.state import State

STEP_AHEAD_S = 3600  # One flow may move the clock this far.
STEP_BACK_S = 6 * 3600  # Zeek writes an idle connection up to an hour late; far older flows are a jump.
SUSTAINED = 5  # Flows in a row that make a jump real.


@dataclass
class Clock:
    """The latest end of a flow. One absurd timestamp does not move it, but a sustained jump does."""

    now: float = -1.0  # Negative until the first flow.
    doubts: int = 0  # The latest flows in a row that disagreed with `now`,
    doubted: float = 0.0  # and the earliest of their times.

    def advance(self, ends: NDArray[np.float64]) -> NDArray[np.float64]:
        """The time at each flow's arrival."""
        times, self.now, self.doubts, self.doubted = _advance(ends, self.now, self.doubts, self.doubted)
        return times

    def saved(self) -> State:
        return asdict(self)

    def restore(self, state: State) -> None:
        self.now, self.doubts, self.doubted = state["now"], state["doubts"], state["doubted"]


def stretches(times: NDArray[np.float64], period_s: float) -> Iterator[tuple[int, int]]:
    """The start and stop of each run of times that fall in one period."""
    return pairwise([0, *_period_starts(times, float(period_s)).tolist(), len(times)])


@njit(cache=True, nogil=True)
def _period_starts(times: NDArray[np.float64], period_s: float) -> NDArray[np.int64]:
    starts, count, began = np.empty(len(times), np.int64), 0, times[0] // period_s * period_s
    for i, time in enumerate(times):
        if not began <= time < began + period_s:  # Dividing every time would be dear.
            starts[count], count, began = i, count + 1, time // period_s * period_s
    return starts[:count]


@njit(cache=True, nogil=True)
def _advance(
    ends: NDArray[np.float64], now: float, doubts: int, doubted: float
) -> tuple[NDArray[np.float64], float, int, float]:
    times = np.empty_like(ends)
    for i, end in enumerate(ends):
        if now < 0 or -STEP_BACK_S <= end - now <= STEP_AHEAD_S:
            now, doubts = max(now, end), 0
        else:
            same_way = doubts > 0 and (end > now) == (doubted > now)
            doubts, doubted = (doubts + 1, min(doubted, end)) if same_way else (1, end)
            if doubts == SUSTAINED:
                now, doubts = doubted, 0
        times[i] = now
    return times, now, doubts, doubted

"""The trainer's time: how long the sensors have seen traffic, whatever their clocks read."""

from collections.abc import Sequence
from dataclasses import asdict

from zeek_bridge.features.observer import MAX_SENSORS
from zeek_bridge.pipeline.records import Period
from zeek_bridge.state import State

MAX_BEHIND_S = 86400  # If the leading sensor stops, another takes over after no more than this.


class Timeline:
    """Moves with whichever sensor leads, so that an hour on ten sensors is one hour."""

    def __init__(self) -> None:
        self._latest: dict[str, Period] = {}  # The sensor that has been silent longest comes first.
        self._passed_s = 0.0
        self._behind_s: dict[str, float] = {}  # Time that has passed here, and not yet on each sensor.

    def advance(self, periods: Sequence[Period]) -> float:
        """Returns how much time these periods add."""
        added_s = 0.0
        for period in periods:
            self._latest.pop(period.sensor, None)
            self._latest[period.sensor] = period
            # A new sensor's logs may go back as far as the others' do.
            behind_s = self._behind_s.get(period.sensor, min(self._passed_s, MAX_BEHIND_S))
            lead_s = max(period.traffic_s - behind_s, 0.0)
            self._behind_s = {
                name: min(self._behind_s.get(name, 0.0) + lead_s, MAX_BEHIND_S)
                for name in list(self._latest)[-MAX_SENSORS:]
            }
            self._behind_s[period.sensor] = max(behind_s - period.traffic_s, 0.0)
            self._latest = {name: self._latest[name] for name in self._behind_s}
            added_s, self._passed_s = added_s + lead_s, self._passed_s + lead_s
        return added_s

    def latest(self) -> list[Period]:
        return list(self._latest.values())

    def saved(self) -> State:
        return {
            "latest": list(map(asdict, self._latest.values())),
            "passed_s": self._passed_s,
            "behind_s": dict(self._behind_s),
        }

    def restore(self, state: State) -> None:
        self._latest = {period["sensor"]: Period(**period) for period in state["latest"]}
        self._passed_s, self._behind_s = state["passed_s"], dict(state["behind_s"])

"""A sensor that judges flows and channels with a given model. It learns nothing and raises no incident."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from zeek_bridge.channels.findings import Finding
from zeek_bridge.features.addresses import Network
from zeek_bridge.features.observer import Observations
from zeek_bridge.incidents.records import ChannelId
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import Details
from zeek_bridge.logs.sources import details_due
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.sensor import Sensor, Shared
from zeek_bridge.settings import Settings

MAX_FINDINGS = 100_000  # That nobody has taken. Past this, the oldest go.
MAX_WAITING = 1_000_000  # Rows of each log that are later than any flow, when more are added.


class _Findings(Tracker):
    """Keeps the latest finding on each channel, in place of incidents."""

    def __init__(self) -> None:
        super().__init__()
        self.latest: dict[ChannelId, Finding] = {}

    def add_flows(self, *_: object, **__: object) -> None:
        pass

    def add_findings(self, findings: Sequence[Finding]) -> None:
        self.latest |= {ChannelId.of_finding(finding): finding for finding in findings}
        while len(self.latest) > MAX_FINDINGS:
            del self.latest[next(iter(self.latest))]


class LoneSensor:
    def __init__(self, sensitivity: float = 0.5, local_nets: Sequence[Network] = ()) -> None:
        # Made without validation, which would read the environment too.
        settings = Settings.model_construct(sensitivity=sensitivity, local_nets=list(local_nets))
        self._findings = _Findings()
        self._sensor = Sensor("", Shared(settings, Policy([]), self._findings))
        self._waiting = Details().by_log()  # In order of time.

    def add_details(self, details: Details) -> None:
        """They may be far ahead of the flows, and wait until those have caught up."""
        for log, rows in details.by_log().items():
            rows = pl.concat([self._waiting[log].tail(MAX_WAITING), rows])
            self._waiting[log] = rows.sort("ts", maintain_order=True)

    def score(self, flows: Observations, model: Model | None) -> Scores:
        self._release(details_due(flows.flows))
        parts = [scores for _, scores in self._sensor.score_all(flows, model)]
        self._sensor.take_evidence()
        return Scores(*map(np.concatenate, zip(*parts, strict=True)))

    def settle(self, model: Model) -> None:
        self._release(np.inf)
        self._sensor.settle(model)

    def take_findings(self) -> list[Finding]:
        taken, self._findings.latest = self._findings.latest, {}
        return sorted(taken.values(), key=lambda finding: -finding.suspicion)

    def _release(self, until: float) -> None:
        due = {}
        for log, rows in self._waiting.items():
            count = rows["ts"].search_sorted(until, side="right")
            due[log], self._waiting[log] = rows[:count], rows[count:]
        self._sensor.add_details(Details(**due))

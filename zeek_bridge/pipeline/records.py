"""What passes from a sensor to the trainer, and from both to the state's history."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.evidence.buffer import EvidenceBuffer
from zeek_bridge.labels.outages import Span, merged
from zeek_bridge.model.version import KEPT_VERSIONS, Model


@dataclass
class NewEvidence:
    """Rows that a sensor has kept for learning."""

    sample: list[pl.DataFrame] = field(default_factory=list)  # SAMPLE.
    hits: list[pl.DataFrame] = field(default_factory=list)  # HITS.
    channels: list[Labelled] = field(default_factory=list)
    ordinary: list[int] = field(default_factory=list)  # The signs of the latest channels, once a period.
    traffic_s: float = 0.0  # Of the periods that `score_all` has closed.

    def add_to(self, buffer: EvidenceBuffer) -> None:
        for rows in self.sample:
            buffer.add_sample(rows)
        for rows in self.hits:
            buffer.add_hits(rows)


@dataclass(frozen=True)
class Period:
    """How far one sensor has come, and when its Suricata could not see."""

    sensor: str
    end: float  # On the sensor's own clock.
    traffic_s: float  # For how long it has seen traffic since its last period.
    outages: Sequence[Span] = ()
    silent_since: float | None = None  # The start of an outage that has not ended.
    jumped_back: bool = False  # The clock did, so no alert will come for the flows that wait.

    def unwatched(self, flows: pl.DataFrame) -> NDArray[np.bool_]:
        """Which OBSERVED flows are this sensor's, and ended during an outage."""
        ongoing = [] if self.silent_since is None else [(self.silent_since, self.end)]
        if not (spans := merged([*((start, stop) for start, stop in self.outages), *ongoing])):
            return np.zeros(len(flows), np.bool_)
        inside = np.searchsorted(np.ravel(spans), flows["end"].to_numpy()) % 2 == 1
        return np.asarray(inside & (flows["sensor"] == self.sensor).to_numpy())


@dataclass(frozen=True)
class PeriodCounts:
    """What all sensors together counted between two scheduled updates."""

    end: float
    counts: dict[str, int]
    model_version: int


@dataclass(frozen=True)
class Update:
    """What one attempt to learn did."""

    version: int  # In force afterwards; 0 while there is no model.
    changed: bool
    note: str = ""
    new_hits: int = 0
    new_sample: int = 0
    teachers: dict[int, str] = field(default_factory=dict)
    noisy_signatures: tuple[int, ...] = ()
    cpu_s: float = 0.0
    failed: bool = False
    imported: dict[str, float] = field(default_factory=dict)  # The vote weight of each imported member.
    new_guidance: bool = False  # Whether the analysts' labels or the allowlist had changed.
    lessons: int = 0  # How many channels the version in force compares with.


@dataclass
class Journal:
    """What has happened that a state keeps beside its checkpoint."""

    periods: list[PeriodCounts] = field(default_factory=list)
    updates: list[tuple[float, Update]] = field(default_factory=list)  # Each with its log time.
    models: list[Model] = field(default_factory=list)

    def extend(self, later: "Journal") -> None:
        self.periods += later.periods
        self.updates += later.updates
        self.models = [*self.models, *later.models][-KEPT_VERSIONS:]

"""What a way of learning must provide, and what it is told besides the evidence."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Protocol

import polars as pl

from zeek_bridge.channels.findings import Channel
from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.logs.schema import extended
from zeek_bridge.model.version import Model

ANALYST_LABELS = extended(OBSERVED, attack=pl.Boolean)
# What stands in for a signature where an analyst's `attack` counts as a hit.
BY_ANALYST = {"signature_id": pl.lit(-1, pl.Int64), "signature": pl.lit("an analyst's label")}

Map = Callable[[Callable[[Any], Any], list[Any]], Iterable[Any]]  # As `map`, but maybe on copies elsewhere.


@dataclass(frozen=True)
class Guidance:
    """The operator's labels and exclusions. They are applied afresh at each update, so they can be undone."""

    analyst_labels: pl.DataFrame = field(default_factory=ANALYST_LABELS.to_frame)  # The latest first.
    ignored_flows: pl.Expr = field(default_factory=lambda: pl.lit(False))  # Over OBSERVED rows.
    ignored_hits: pl.Expr = field(default_factory=lambda: pl.lit(False))  # Over HITS rows.
    revision: str = ""  # Differs whenever the rest does.
    channels: tuple[
        tuple[Channel, bool], ...
    ] = ()  # Labelled, each with whether it is an attack; latest first.

    def allowed(self, evidence: Evidence) -> Evidence:
        """What may be learned from."""
        if not self.revision:
            return evidence
        return evidence.where(~self.ignored_flows).without_hits(self.ignored_hits)


@dataclass(frozen=True)
class TrainingRequest:
    evidence: Evidence
    analyst_labels: pl.DataFrame
    current: Model | None
    fresh_s: float  # Due rows no older than this are new since the method last learned.
    sensitivity: float
    map_members: Map = map


@dataclass(frozen=True)
class Outcome:
    model: Model | None  # None keeps the current version.
    note: str = ""  # Why, if so.
    noisy_signatures: tuple[int, ...] = ()  # Their hits are to be discarded.
    teachers: dict[int, str] = field(default_factory=dict)  # The signatures behind the model's attacks.


class Method(Protocol):
    """Holds the learners between updates. It is pickled with the state, and made anew if it will not load."""

    def learn(self, request: TrainingRequest) -> Outcome: ...

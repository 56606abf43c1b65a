"""Delayed updates (the paper's algorithm 2): decides when to learn, and makes model versions."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.buffer import EvidenceBuffer, Unwatched
from zeek_bridge.evidence.tables import MAX_HITS, MAX_SAMPLE, Evidence
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.model.imported import ImportedMember, say_of
from zeek_bridge.model.verdicts import ATTACK, REJECTED, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.training.imported.weighing import learn_beside
from zeek_bridge.training.method import Assignment, Guidance, Map, Method, Outcome

log = logging.getLogger(__name__)

# Learning is worth its CPU time once the model is wrong about this share of the hits it holds, or unsure
# of this share of its sample, and in any case daily.
MISSED_SHARE, REJECTED_SHARE, STALE_S = 0.005, 0.01, 86400
ROLLBACK_HOLDS_S = 7 * 86400


@dataclass
class Progress:
    """Since the method last learned."""

    traffic_s: float = 0.0
    hits: int = 0  # Newly due,
    sample: int = 0
    missed: int = 0  # and of those, the ones that the current model misses or rejects.
    rejected: int = 0
    guidance: str = ""  # The revision that it learned with.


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
    imported: dict[str, float] = field(default_factory=dict)  # The say of each guest.


@dataclass
class Learner:
    new_method: Callable[[], Method]
    sensitivity: float = 0.5
    # The method is loaded or made when first needed, for river takes long to import.
    method: Method | None = None
    stored_method: Callable[[], Method | None] | None = None
    model: Model | None = None
    latest_version: int = 0
    held_s: float = 0.0  # How much longer a rollback keeps scheduled updates off.
    buffer: EvidenceBuffer = field(default_factory=EvidenceBuffer)
    progress: Progress = field(default_factory=Progress)
    guidance: Guidance = field(default_factory=Guidance)
    map_members: Map = map
    _learning_with: str = ""
    _unseated: tuple[ImportedMember, ...] = ()  # The guests of a dropped model, until the next version.
    _running: "Future[tuple[Outcome, float]] | None" = None
    _worker: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1, "update"))

    def score(self, features: np.ndarray, behaviours: np.ndarray) -> Scores:
        return self.model.score(features, behaviours) if self.model else Scores.without_model(len(features))

    def verdicts(self, observed: pl.DataFrame) -> NDArray[np.uint8]:
        """The current model's verdicts on OBSERVED rows."""
        return self.score(feature_codes(observed), observed["behaviour"].to_numpy()).verdicts

    def mature(self, horizon: float, traffic_s: float, max_age_s: float, unwatched: Unwatched) -> None:
        self.note_due(self.buffer.mature(horizon, traffic_s, max_age_s, unwatched))
        self.progress.traffic_s += traffic_s
        self.held_s = max(0.0, self.held_s - traffic_s)

    def note_due(self, new: Evidence) -> None:
        progress = self.progress
        progress.hits += len(new.hits)
        progress.sample += len(new.sample)
        progress.missed += int(np.sum(self.verdicts(new.hits) != ATTACK))
        progress.rejected += int(np.sum(self.verdicts(new.sample) == REJECTED))

    def has_news(self) -> bool:
        return bool(self.progress.hits or self.progress.sample) or self._has_new_guidance()

    def is_learning(self) -> bool:
        return self._running is not None

    def is_worth_learning(self) -> bool:
        progress, evidence = self.progress, self.evidence
        if self.held_s or not self.has_news():
            return False
        return (
            self._has_new_guidance()
            or progress.traffic_s >= STALE_S
            or progress.missed > MISSED_SHARE * min(len(evidence.hits), MAX_HITS)
            or progress.rejected > REJECTED_SHARE * min(len(evidence.sample), MAX_SAMPLE)
            or (progress.missed > 0 and self._has_new_signature())
        )

    def start(self, *, afresh: bool = False) -> None:
        """Learns in the background, until `finish`. `afresh` starts over from the evidence alone."""
        guidance, evidence = self.guidance, self.guidance.allowed(self.evidence)
        if self._has_new_guidance() and not (len(evidence.hits) or guidance.rulings["attack"].any()):
            self._drop_model()  # Every label that it rested on has been taken back.
            afresh = True
        if afresh:
            self.method = self.stored_method = None
        # A change of guidance is meant to change verdicts, so the current version is no yardstick.
        current = None if afresh or self._has_new_guidance() else self.model
        fresh_s = max(self.progress.traffic_s - 1, 0.5) if self.method or self.stored_method else np.inf
        self._learning_with = guidance.revision
        self._running = self._worker.submit(
            self._learn,
            Assignment(evidence, guidance.rulings, current, fresh_s, self.sensitivity, self.map_members),
        )

    def finish(self, *, wait: bool = True) -> Update | None:
        """Swaps in what was learned. None if no update was running or, without `wait`, if it still is."""
        if self._running is None or not (wait or self._running.done()):
            return None
        running, self._running = self._running, None
        if error := running.exception():
            log.error("the update failed, so model version %d stays", self.version, exc_info=error)
            # It may be half updated, so the next one starts over from the evidence.
            self.method = self.stored_method = None
            return Update(self.version, False, f"the update failed: {error!r}", failed=True)
        (outcome, cpu_s), learned = running.result(), self.progress
        self.progress = Progress(guidance=self._learning_with)
        if outcome.noisy_signatures:
            log.warning(
                "signatures %s fire on all kinds of traffic and are ignored", list(outcome.noisy_signatures)
            )
            self.buffer.discard_signatures(outcome.noisy_signatures)
        if self.guests and not (outcome.model or self.model):
            outcome = replace(outcome, model=Model.of_guests(self.guests))
        if outcome.model:
            self.latest_version += 1
            self.model, self.held_s = replace(outcome.model, version=self.latest_version), 0.0
        return Update(
            self.version,
            outcome.model is not None,
            outcome.note,
            learned.hits,
            learned.sample,
            outcome.teachers,
            outcome.noisy_signatures,
            cpu_s,
            imported=say_of(self.guests),
        )

    def roll_back(self, model: Model) -> None:
        self.model, self.held_s = model, ROLLBACK_HOLDS_S

    def seat(self, guests: tuple[ImportedMember, ...]) -> Update:
        """Makes a version with these guests in place of any others. No update may be running."""
        self.latest_version += 1
        self.model = replace(self.model or Model.of_guests(()), guests=guests, version=self.latest_version)
        return Update(self.version, True, "the imported members changed", imported=say_of(guests))

    def forget(self, hits: pl.Expr, sample: pl.Expr) -> tuple[int, int]:
        """Removes evidence, and any model that rested on its hits. Returns how many rows of each went."""
        labels, sampled = self.buffer.remove(hits, sample)
        if labels:
            self._drop_model()
        return labels, sampled

    @property
    def evidence(self) -> Evidence:
        """As of the latest `mature`, which is what an update learns from."""
        return self.buffer.evidence

    @property
    def version(self) -> int:
        return self.model.version if self.model else 0

    @property
    def guests(self) -> tuple[ImportedMember, ...]:
        return self.model.guests if self.model else self._unseated

    def _drop_model(self) -> None:
        self.model, self._unseated = None, self.guests

    def _learn(self, assignment: Assignment) -> tuple[Outcome, float]:
        if assignment.evidence.hits.is_empty() and assignment.rulings.is_empty():
            return Outcome(None, "no labels to learn from"), 0.0
        self.method = self.method or (self.stored_method and self.stored_method()) or self.new_method()
        started = time.thread_time()
        return learn_beside(self.guests, self.method, assignment), time.thread_time() - started

    def _has_new_guidance(self) -> bool:
        return self.progress.guidance != self.guidance.revision

    def _has_new_signature(self) -> bool:
        oldest = self.evidence.hits.group_by("signature_id").agg(pl.col("age_s").max())["age_s"]
        return bool((oldest == 0).any())

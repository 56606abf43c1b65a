"""Delayed updates (the paper's algorithm 2): keeps the evidence, decides when to learn, and makes versions.

An update runs in the background. Every method that depends on its outcome waits for it first.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from math import inf

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.evidence.buffer import EvidenceBuffer
from zeek_bridge.evidence.tables import IS_DUE, MAX_HITS, MAX_SAMPLE, Evidence, as_hits
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.model.imported import ImportedMember, weights_of
from zeek_bridge.model.lessons import Lesson, Lessons
from zeek_bridge.model.verdicts import ATTACK, REJECTED, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.learners import Learners
from zeek_bridge.pipeline.records import Journal, NewEvidence, Period, Update
from zeek_bridge.pipeline.timeline import Timeline
from zeek_bridge.settings import DEFAULT_METHOD, Settings
from zeek_bridge.state import State, Stateful, restore_all, save_all
from zeek_bridge.training.imported.weighing import learn_beside
from zeek_bridge.training.lesson_book import LessonBook, learn_lessons
from zeek_bridge.training.method import Guidance, Map, Outcome, TrainingRequest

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


class Trainer:
    def __init__(self, settings: Settings, counts: Counter[str]) -> None:
        self.settings = settings  # May be replaced by others with the same method.
        self.guidance = Guidance()  # The analysts' labels and the allowlist, which the database keeps.
        self.map_members: Map = map  # How the pool's members are given their work.
        self._counts = counts
        self._buffer = EvidenceBuffer()
        self._learners = Learners(settings.method)
        self._timeline = Timeline()
        self._book = LessonBook()
        self._progress = Progress()
        self._model: Model | None = None
        self._flow_teachers: dict[int, str] = {}  # The signatures behind the flow model in use.
        self._latest_version = 0
        self._held_s = 0.0  # How much longer a rollback keeps scheduled updates off.
        self._orphans: tuple[ImportedMember, ...] = ()  # Those of a dropped model, until the next version.
        self._journal = Journal()
        self._worker = ThreadPoolExecutor(1, "update")
        self._running: tuple[Future[tuple[Outcome, float]], Callable[[], Update]] | None = None

    def _parts(self) -> dict[str, Stateful]:
        """What a checkpoint keeps, besides a few numbers."""
        return {
            "evidence": self._buffer,
            "learners": self._learners,
            "timeline": self._timeline,
            "lessons": self._book,
        }

    def saved(self) -> State:
        """Versions are stored apart: after `restore`, `resume` with the one that `model_version` names."""
        self._settle()
        return save_all(self._parts()) | {
            "model_version": self.version,
            "latest_version": self._latest_version,
            "flow_teachers": list(self._flow_teachers.items()),
            "held_s": self._held_s,
            "progress": asdict(self._progress),
        }

    def restore(self, state: State) -> None:
        restore_all(self._parts(), state)
        self._latest_version, self._held_s = state["latest_version"], state["held_s"]
        self._progress = Progress(**state["progress"])
        self._flow_teachers = dict(state.get("flow_teachers", ()))

    def resume(self, model: Model) -> None:
        self._model = model

    # Evidence

    def add(self, new: NewEvidence) -> None:
        new.add_to(self._buffer)
        self._book.add(new.channels)
        self._book.ordinary = new.ordinary or self._book.ordinary

    def add_late_labels(self, matches: pl.DataFrame, chance: pl.Series | float = 1.0) -> None:
        """Takes MATCHES made elsewhere, as by a re-scan. They are due at once."""
        self._settle()  # Or else its end would mark them as learned.
        hits = as_hits(matches, chance, due=True)
        self._buffer.add_hits(hits)
        self._note_due(Evidence(hits=hits))

    def add_late_lessons(self, channels: Sequence[Labelled]) -> int:
        """The same for channels. Returns how many are new."""
        return self._book.add_due(channels)

    def mature(self, periods: Sequence[Period], least_s: float = 0.0) -> None:
        """Ages the evidence, and makes due what has waited out the label delay on its own sensor's clock."""
        self._settle()
        traffic_s, horizon = max(self._timeline.advance(periods), least_s), pl.lit(-inf)
        latest = {period.sensor: period for period in periods}.values()
        delay_s = self.settings.label_delay
        horizons = {period.sensor: inf if period.jumped_back else period.end - delay_s for period in latest}
        for sensor, until in horizons.items():
            horizon = pl.when(sensor=sensor).then(until).otherwise(horizon)
        self._book.mature(horizons, traffic_s, self.settings.keep_evidence)

        def unwatched(flows: pl.DataFrame) -> NDArray[np.bool_]:
            return np.asarray(np.any([period.unwatched(flows) for period in latest], axis=0))

        self._note_due(self._buffer.mature(horizon, traffic_s, self.settings.keep_evidence, unwatched))
        self._progress.traffic_s += traffic_s
        self._held_s = max(0.0, self._held_s - traffic_s)

    def forget(self, hits: pl.Expr, sample: pl.Expr) -> tuple[int, int]:
        """Removes evidence, and any model that rested on its hits. Returns how many rows of each went."""
        self._settle()
        labels, sampled = self._buffer.remove(hits, sample)
        lessons = self._book.forget(hits)
        if labels or lessons:
            self._drop_model()
        return max(labels, lessons), sampled

    def captures(self) -> dict[str, list[Lesson]]:
        """The lessons that were taught from elsewhere, by the name of their capture."""
        return self._book.captures()

    def put_capture(self, name: str, lessons: Sequence[Lesson]) -> None:
        """The next update takes these in place of any of that name. They never fade; none removes them."""
        self._book.put_capture(name, lessons)

    def evidence(self) -> Evidence:
        """All that is kept, due or not."""
        self._settle()
        return self._buffer.kept()

    def sample(self) -> pl.DataFrame:
        """The SAMPLE alone, which costs less."""
        return pl.concat(self._buffer.unmerged()["sample"])

    def evidence_bytes(self) -> int:
        return int(sum(part.estimated_size() for parts in self._buffer.unmerged().values() for part in parts))

    # Updates

    def close_period(self, period: Period, now: float) -> None:
        """Lets labels fall due, and starts an update if it is worth its cost. `now` dates the update."""
        self.mature([period], least_s=1.0)  # Age tells fresh rows from those that an update has seen.
        if self._is_worth_learning():
            self._start(now)
        elif self._book.has_news and not self._held_s:
            self._start(now, lessons_only=True)

    def update(self, now: float, *, afresh: bool = False, always: bool = False) -> Callable[[], Update]:
        """Starts learning from what is due, if there is anything new, or `always`.

        `afresh` starts over from the evidence alone. The returned function waits for the outcome.
        """
        self._settle()
        if afresh or always or self._has_news() or self._held_s:
            return self._start(now, afresh=afresh)
        skipped = Update(self.version, False, "no new labels are due")
        return lambda: skipped

    def is_learning(self) -> bool:
        self._settle(wait=False)
        return self._running is not None

    def take_journal(self) -> Journal:
        """The updates and versions since the last call."""
        self._settle()
        taken, self._journal = self._journal, Journal()
        return taken

    # Versions

    def model(self, *, wait: bool = True) -> Model | None:
        """Without `wait`, the earlier version for as long as an update runs."""
        self._settle(wait=wait)
        return self._model

    @property
    def version(self) -> int:
        """Of the model that was given out last, or a later one; 0 while there is none."""
        return self._model.version if self._model else 0

    def latest_version(self) -> int:
        """Higher than `version` after a rollback."""
        self._settle()
        return self._latest_version

    def verdicts(self, observed: pl.DataFrame) -> NDArray[np.uint8]:
        """The current model's verdicts on OBSERVED rows."""
        if model := self.model():
            return model.score(feature_codes(observed), observed["behaviour"].to_numpy()).verdicts
        return Scores.without_model(len(observed)).verdicts

    def roll_back(self, model: Model) -> None:
        self._settle()
        self._model, self._held_s = model, ROLLBACK_HOLDS_S

    def is_rolled_back(self) -> bool:
        return self._held_s > 0

    def imported_members(self) -> tuple[ImportedMember, ...]:
        self._settle()
        return self._model.imported if self._model else self._orphans

    def import_members(self, members: tuple[ImportedMember, ...], now: float) -> Update:
        """Makes a version with these imported members in place of any others."""
        self._adopt(replace(self.model() or Model.of_imported(()), imported=members))
        update = Update(self.version, True, "the imported members changed", imported=weights_of(members))
        self._journal.updates.append((now, update))
        return update

    def latest_periods(self) -> list[Period]:
        """One for each sensor."""
        return self._timeline.latest()

    def summary(self) -> dict[str, object]:
        figures: dict[str, object] = {
            "judges_channels": self.settings.method == DEFAULT_METHOD,
            "lessons": (self._model.lessons if self._model else Lessons()).by_source(),
            "model_version": self.version,
            "rolled_back": self.is_rolled_back(),
        }
        for name, parts in self._buffer.unmerged().items():
            due = pl.concat([part[["age_s"]] for part in parts]).select(IS_DUE).to_series()
            figures |= {f"{name}_due": int(due.sum()), f"{name}_waiting": int((~due).sum())}
        return figures

    def _note_due(self, new: Evidence) -> None:
        progress = self._progress
        progress.hits += len(new.hits)
        progress.sample += len(new.sample)
        progress.missed += int(np.sum(self.verdicts(new.hits) != ATTACK))
        progress.rejected += int(np.sum(self.verdicts(new.sample) == REJECTED))

    def _has_news(self) -> bool:
        return (
            bool(self._progress.hits or self._progress.sample or self._book.has_news)
            or self._has_new_guidance()
        )

    def _has_new_guidance(self) -> bool:
        return self._progress.guidance != self.guidance.revision

    def _has_new_signature(self) -> bool:
        oldest = self._buffer.evidence.hits.group_by("signature_id").agg(pl.col("age_s").max())["age_s"]
        return bool((oldest == 0).any())

    def _is_worth_learning(self) -> bool:
        progress, evidence = self._progress, self._buffer.evidence
        if self._held_s or not self._has_news():
            return False
        return (
            self._has_new_guidance()
            or progress.traffic_s >= STALE_S
            or progress.missed > MISSED_SHARE * min(len(evidence.hits), MAX_HITS)
            or progress.rejected > REJECTED_SHARE * min(len(evidence.sample), MAX_SAMPLE)
            or (progress.missed > 0 and self._has_new_signature())
        )

    def _start(self, now: float, *, afresh: bool = False, lessons_only: bool = False) -> Callable[[], Update]:
        guidance, evidence = self.guidance, self.guidance.allowed(self._buffer.evidence)
        if self._has_new_guidance() and not (len(evidence.hits) or guidance.analyst_labels["attack"].any()):
            self._drop_model()  # Every label that it rested on has been taken back.
            afresh = True
        if afresh:
            self._learners.discard()
        # A change of guidance is meant to change verdicts, so the current version is no yardstick.
        current = None if afresh or self._has_new_guidance() else self._model
        fresh_s = max(self._progress.traffic_s - 1, 0.5) if self._learners.have_learned() else inf
        sensitivity = self.settings.sensitivity
        request = TrainingRequest(
            evidence, guidance.analyst_labels, current, fresh_s, sensitivity, self.map_members
        )
        examples = self._book.examples(guidance.ignored_flows | guidance.ignored_hits, guidance.channels)
        earlier = self._model.lessons if self._model and not afresh else Lessons()
        lessons = partial(learn_lessons, earlier, examples, self._book.ordinary)
        learning = self._worker.submit(
            self._learn, None if lessons_only else request, self.imported_members(), lessons, self._model
        )

        @cache
        def outcome() -> Update:
            learning.exception()  # An interrupt while it waits leaves the update running.
            self._running = None
            update = self._conclude(learning, None if lessons_only else guidance.revision)
            self._counts.update(updates_failed=update.failed)
            self._journal.updates.append((now, update))
            return update

        self._running = learning, outcome
        return outcome

    def _learn(
        self,
        request: TrainingRequest | None,
        imported: tuple[ImportedMember, ...],
        learn_channels: Callable[[], Lessons],
        in_use: Model | None,
    ) -> tuple[Outcome, float]:
        """New lessons make a version even if the flow model stays as it is."""
        outcome, started = Outcome(None, "no labels to learn from"), time.thread_time()
        if request and (len(request.evidence.hits) or len(request.analyst_labels)):
            method, started = self._learners.for_learning(), time.thread_time()
            outcome = learn_beside(imported, method, request)
        lessons, model = learn_channels(), outcome.model
        if model or not in_use:
            self._flow_teachers = outcome.teachers
        if not model and lessons.examples != (in_use.lessons.examples if in_use else ()):
            model, outcome = in_use or Model.of_imported(imported), replace(outcome, note="")
        if model:
            teachers = {each.signature_id: each.signature for each in lessons.examples if not each.capture}
            outcome = replace(
                outcome, model=replace(model, lessons=lessons), teachers=teachers | self._flow_teachers
            )
        return outcome, time.thread_time() - started

    def _settle(self, *, wait: bool = True) -> None:
        if self._running:
            learning, outcome = self._running
            if wait or learning.done():
                outcome()

    def _conclude(self, learning: Future[tuple[Outcome, float]], guidance_revision: str | None) -> Update:
        """Without a revision, only the lessons were learned, and the flow model's evidence is still news."""
        if error := learning.exception():
            log.error("the update failed, so model version %d stays", self.version, exc_info=error)
            self._learners.discard()  # They may be half updated.
            return Update(self.version, False, f"the update failed: {error!r}", failed=True)
        (outcome, cpu_s), learned = learning.result(), Progress()
        if guidance_revision is not None:
            learned, self._progress = self._progress, Progress(guidance=guidance_revision)
        if noisy := outcome.noisy_signatures:
            log.warning("signatures %s fire on all kinds of traffic and are ignored", list(noisy))
            self._buffer.discard_signatures(noisy)
        if self._orphans and not (outcome.model or self._model):
            outcome = replace(outcome, model=Model.of_imported(self._orphans))
        if outcome.model:
            self._adopt(outcome.model)
            self._held_s = 0.0
        return Update(
            self.version,
            outcome.model is not None,
            outcome.note,
            learned.hits,
            learned.sample,
            outcome.teachers,
            noisy,
            cpu_s,
            imported=weights_of(self.imported_members()),
            new_guidance=guidance_revision not in (None, learned.guidance),
            lessons=len(self._model.lessons.examples) if self._model else 0,
        )

    def _adopt(self, model: Model) -> None:
        self._latest_version += 1
        self._model = replace(model, version=self._latest_version)
        self._journal.extend(Journal(models=[self._model]))

    def _drop_model(self) -> None:
        self._model, self._orphans = None, self.imported_members()

"""An engine and its state folder.

Everything since the last checkpoint lives in memory only. After a crash the logs are read again from the
checkpoint's positions, so each record changes the state once, and incidents go out at least once.
"""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import asdict
from typing import Any, NamedTuple, Self

from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import Observations
from zeek_bridge.incidents.output import Sink, check_sinks, sinks_of
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import FlowBatch, eve_of
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.pipeline.records import Journal
from zeek_bridge.service.feed import Delivery, Feed, lanes_of
from zeek_bridge.service.publishing import publish
from zeek_bridge.settings import Settings
from zeek_bridge.store import disk, history, leads, requests
from zeek_bridge.store.checkpoints import Checkpoints
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.labels import coverage
from zeek_bridge.store.models import DamagedModel, ModelShelf
from zeek_bridge.store.parts import File, split
from zeek_bridge.store.positions import Changes, PositionTable
from zeek_bridge.triage import labels

log = logging.getLogger(__name__)

OnScores = Callable[[Observations, Scores, int], None]  # The third argument is the model version.

# The settings that decide what a state keeps and learns.
_LASTING = {
    "sensitivity",
    "label_delay",
    "update_every",
    "keep_evidence",
    "max_disk",
    "daily_budget",
    "method",
}


class _Saving(NamedTuple):
    """How things stood when a checkpoint was taken."""

    writing: "Future[dict[str, File]]"
    facts: dict[str, Any]
    summary: dict[str, object]
    positions: Changes
    clocks: dict[str, float]


class Session:
    def __init__(self, settings: Settings, folder: StateFolder, policy: Policy) -> None:
        self.folder = folder
        self._leads = leads.NewLeads()
        self.engine = Engine(settings, policy, on_leads=self._leads.add)
        self.models = ModelShelf(folder)
        self.positions = PositionTable(folder.db)
        self.checkpoints = Checkpoints(folder)
        self.unsaved = False
        self.backlog_bytes = 0
        self._journal = Journal()  # Until a checkpoint has committed it.
        self._saving: _Saving | None = None
        self.extra_sinks: list[Sink] = []
        self.take_guidance()
        self._restore()
        self.saved_version = self.engine.trainer.version

    @classmethod
    @contextmanager
    def open(cls, settings: Settings, *, create: bool = True) -> Iterator[Self]:
        """Locks the state. Leaving without an exception saves it.

        Without `create`, this is a visit to a state that another command runs, on that command's settings.
        """
        policy, is_new = Policy.load(settings.policy), not os.path.lexists(settings.state.expanduser())
        with StateFolder(settings.state, create=create) as folder:
            folder.lock()
            folder.check_database()
            if not create:
                settings = _as_last_run(settings, folder)
            check_sinks(settings)
            folder.put("live_summary", None)
            requests.clear(folder.db)  # An asker who is still there asks again.
            try:
                session = cls(settings, folder, policy)
                with closing(session.checkpoints):
                    yield session
                    session.save()
            except UserError:
                if is_new and not (folder.get("live_summary") or folder.get("summary")):
                    shutil.rmtree(folder.path)  # A mistyped command leaves nothing behind.
                raise

    def feed(self, *, follow: bool) -> Feed:
        settings = self.engine.settings
        lanes = lanes_of(settings.zeek, settings.eve, self.positions.of, follow=follow)
        return Feed(lanes, follow=follow)

    def take(self, delivery: Delivery, on_scores: OnScores | None = None) -> None:
        engine, batch = self.engine, delivery.batch
        if eve := eve_of(batch):
            engine.add_eve(eve)
        if isinstance(batch, FlowBatch):
            engine.add_details(batch.details)
        for described in delivery.described:
            for flows, scores in engine.add_flows(described):
                if on_scores:
                    on_scores(flows, scores, engine.trainer.version)
        engine.counts.update(bad_lines=batch.bad_lines, gaps=batch.gaps)
        self.positions.advance(delivery.source, batch.positions)
        self.backlog_bytes, self.unsaved = delivery.backlog_bytes, True

    def take_guidance(self) -> None:
        """Puts the analysts' labels and the allowlist, as they stand in the database, into effect."""
        self.engine.trainer.guidance = labels.guidance(self.folder.db)
        self.engine.tracker.cover(coverage(self.folder.db))

    def publish(self) -> None:
        """Sends out new incidents, and stores new leads. What the disk refuses waits for the next call."""
        disk.require_free_space(self.folder.path)
        publish(self.engine.tracker, self.folder, [*self.extra_sinks, *sinks_of(self.engine.settings)])
        self._leads.save(self.folder)

    def report(self) -> None:
        """Publishes, and tells `status` how things stand."""
        self.publish()
        self.folder.put("live_summary", self._summary())

    def save(self) -> None:
        self.begin_save()
        self.finish_save()

    def begin_save(self) -> None:
        """Takes a checkpoint, whose files are written in the background until `finish_save`."""
        engine, journal, max_disk = self.engine, self._journal, self.engine.settings.max_disk
        self.finish_save()
        journal.extend(engine.take_journal())
        if not (self.unsaved or journal.updates):
            return
        self.publish()  # First, for a checkpoint says that its incidents have gone out.
        for model in journal.models:
            self.models.save(model)
        journal.models.clear()
        # The version in use now, and the one that a crash would bring back.
        in_use = {engine.trainer.version, self.folder.get("summary", {}).get("model_version")}
        engine.counts.update(disk.make_room(self.folder, max_disk * (1 - disk.CHECKPOINT_SHARE), in_use))
        facts, parts = split(engine.saved())
        summary = self._summary()
        self.folder.put("live_summary", summary)
        writing = self.checkpoints.write(parts, max_disk * disk.CHECKPOINT_SHARE)
        self._saving = _Saving(writing, facts, summary, self.positions.changes(), engine.clocks())
        self.unsaved, self.saved_version = False, engine.trainer.version

    def is_saving(self) -> bool:
        return self._saving is not None

    def finish_save(self, *, wait: bool = True) -> None:
        if self._saving is None or not (wait or self._saving.writing.done()):
            return
        engine, db, saving = self.engine, self.folder.db, self._saving
        self._saving, unsaved_since, self.unsaved = None, self.unsaved, True  # Until it has committed.
        with self.checkpoints.committing(saving.facts, saving.writing):
            total = engine.counts["tables_unsaved"] + self.checkpoints.left_out
            saving.facts["counts"]["tables_unsaved"] = saving.summary["tables_unsaved"] = total
            self.positions.write(saving.positions)
            leads.expire(db, saving.clocks)
            self.folder.put("summary", saving.summary)
            self.folder.put("settings", engine.settings.model_dump(mode="json", include=_LASTING))
            for period in self._journal.periods:
                history.record_period(db, period.end, period.model_version, period.counts)
            for at, update in self._journal.updates:
                history.record_update(db, at, asdict(update))
        self.positions.saved(saving.positions)
        self._journal = Journal()
        self.unsaved, engine.counts["tables_unsaved"] = unsaved_since, total
        self.models.prune(saving.facts["trainer"]["model_version"])

    def _summary(self) -> dict[str, object]:
        return self.engine.summary() | {"backlog_bytes": self.backlog_bytes, "written_at": time.time()}

    def _restore(self) -> None:
        if not (state := self.checkpoints.load()):
            return
        engine = self.engine
        engine.restore(state)
        engine.counts.update(files_damaged=self.checkpoints.damaged)
        self.unsaved = self.checkpoints.damaged > 0
        if version := state["trainer"]["model_version"]:
            try:
                engine.trainer.resume(self.models.load(version))
            except DamagedModel as error:
                log.error("%s; making a new version from the stored evidence", error)
                engine.counts.update(files_damaged=1)
                engine.update(always=True)()


def _as_last_run(settings: Settings, folder: StateFolder) -> Settings:
    """Left at their defaults, these could discard evidence that the daemon was told to keep."""
    stored = folder.get("settings", {})
    return settings.model_copy(update={key: stored[key] for key in stored.keys() - settings.model_fields_set})

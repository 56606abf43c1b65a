"""Follows the logs until told to stop."""

import ctypes
import logging
import signal
import sqlite3
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.output import check_sinks
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.tail.wakeups import Wakeups
from zeek_bridge.service import actions
from zeek_bridge.service.metrics import serving_metrics
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings
from zeek_bridge.store import requests
from zeek_bridge.store.requests import Reply

log = logging.getLogger(__name__)

# Checkpoints come as often as a trickle of disk writes allows.
MIN_SAVE_S, MAX_SAVE_S = 10, 300
SAVE_BYTES_PER_S = 100_000
# Each pass has a fixed cost. After one with few flows, the daemon rests until that is this share of a core.
TRICKLE_FLOWS, TRICKLE_SHARE, MAX_REST_S = 2500, 0.035, 1.7
SUMMARY_S, HEARTBEAT_S = 2, 5  # How often `status` gets new figures, with news and without.
BUSY_PUBLISH_S = 0.5  # How long incidents may wait while there is more to read.
DISK_RETRY_S = 1
TRIM_S = 5  # How often freed memory goes back to the system.

# Only a restart changes these.
FIXED = ("state", "method", "metrics_port", "metrics_host", "incidents_to", "kafka_properties", "registry")


class _Answer(NamedTuple):
    id: int  # Of the request.
    result: Callable[[], Any]


class Daemon:
    def __init__(
        self,
        load_settings: Callable[[], Settings],
        open_session: Callable[[Settings], AbstractContextManager[Session]] = Session.open,
    ) -> None:
        self._load_settings, self._open_session = load_settings, open_session
        self._trimmed_at = time.monotonic()
        self._stopping = self._reloading = False
        self._saved_at = time.monotonic()
        self._version = 0
        self._save_at = self._summarised_at = self._published_at = 0.0
        self._has_news = False
        self._answering: _Answer | None = None  # Waits for its update,
        self._answered: _Answer | None = None  # and then for its checkpoint.
        self._earlier: Settings | None = None  # Until the settings that replaced them have proved to work.

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._on_signal)
        settings = self._load_settings()
        with serving_metrics(settings), self._open_session(settings) as session:
            while not self._stopping:
                try:
                    self._follow(session)
                except UserError as error:
                    if not self._earlier:
                        raise
                    log.error("%s; going back to the earlier settings", error)
                    session.engine.configure(self._earlier, session.engine.policy)
                    self._earlier = None
            self._answer_at_once(session)
        log.info("stopped")

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True

    def _follow(self, session: Session) -> None:
        """Returns on stopping, and when new settings name other logs."""
        engine, settings = session.engine, session.engine.settings
        logs = [*settings.zeek, *settings.eve]
        with session.feed(follow=True) as feed, Wakeups(logs) as wakeups:
            self._earlier, self._version = None, engine.trainer.version
            model = f"model version {self._version}" if self._version else "no model yet"
            log.info("following %s, with %s", ", ".join(logs), model)
            while not self._stopping:
                flows_before, cpu_before = engine.counts["flows_read"], time.process_time()
                for delivery in feed.drain(lambda: self._stopping or self._reloading):
                    session.take(delivery)
                    self._has_news = True
                    if delivery.backlog_bytes:
                        self._keep_house(session)
                if self._reloading:
                    self._reload(session)
                    # Other changes leave the logs open, since a pipe would not survive being opened again.
                    if (engine.settings.zeek, engine.settings.eve) != (settings.zeek, settings.eve):
                        self._earlier = settings
                        return
                    continue
                engine.live = True
                is_trickle = self._has_news and engine.counts["flows_read"] - flows_before < TRICKLE_FLOWS
                self._keep_house(session)
                if is_trickle:
                    time.sleep(min((time.process_time() - cpu_before) / TRICKLE_SHARE, MAX_REST_S))
                wakeups.wait(HEARTBEAT_S)

    def _reload(self, session: Session) -> None:
        self._reloading = False
        try:
            settings = self._load_settings()
            policy = Policy.load(settings.policy)
            check_sinks(settings)
        except UserError as error:
            log.error("%s; keeping the earlier settings", error)
            return
        fixed = {name: getattr(session.engine.settings, name) for name in FIXED}
        for name in FIXED:
            if getattr(settings, name) != fixed[name]:
                log.warning("the setting %s changes only at a restart", name)
        session.engine.configure(settings.model_copy(update=fixed), policy)
        log.info("reloaded the settings and the policy")

    def _keep_house(self, session: Session) -> None:
        """While the disk refuses, reads no further: the logs are the only safe place for what is unsaved."""
        failing = False
        while True:
            try:
                if failing:
                    self._answer_at_once(session)
                    session.save()
                self._report_and_save(session)
            except (OSError, sqlite3.OperationalError) as error:
                if self._stopping:
                    raise
                if not failing:
                    log.error("cannot write to %s (%s); waiting for room", session.folder.path, error)
                    session.engine.counts.update(saves_failed=1)
                failing = True
                time.sleep(DISK_RETRY_S)
            else:
                if failing:
                    log.info("%s can be written again", session.folder.path)
                return

    def _report_and_save(self, session: Session) -> None:
        engine, now = session.engine, time.monotonic()
        is_learning = engine.trainer.is_learning()
        if self._has_news and (not session.backlog_bytes or now - self._published_at >= BUSY_PUBLISH_S):
            session.publish()
            self._has_news, self._published_at = False, now
        if now - self._summarised_at >= (SUMMARY_S if session.unsaved else HEARTBEAT_S):
            session.report()
            self._summarised_at = now
        if now - self._trimmed_at >= TRIM_S:
            _return_freed_memory()
            self._trimmed_at = now
        if self._version != engine.trainer.version:
            self._version = engine.trainer.version
            log.info("model version %d is in use", self._version)

        if session.is_saving():
            session.finish_save(wait=False)
            if session.is_saving():
                return
            self._rest_from_saving(session)
        if self._answered:
            requests.answer(session.folder.db, self._answered.id, Reply(self._answered.result()))
            self._answered = None
        # Saving waits for a running update, so it is put off; but updates in a row must not starve it.
        if is_learning and now - self._saved_at < 2 * MAX_SAVE_S:
            return
        has_new_version = self._version != session.saved_version and not session.backlog_bytes
        is_due = now >= self._save_at and (not session.backlog_bytes or now - self._saved_at >= MIN_SAVE_S)
        if self._answering or has_new_version or is_due:
            if self._answering:
                self._answering.result()
            session.begin_save()
            self._answered, self._answering, self._saved_at = self._answering, None, now
        if not session.is_saving():
            self._begin_answer(session)

    def _rest_from_saving(self, session: Session) -> None:
        rest_s = session.checkpoints.written_bytes / SAVE_BYTES_PER_S
        self._save_at = time.monotonic() + min(max(rest_s, MIN_SAVE_S), MAX_SAVE_S)

    def _begin_answer(self, session: Session) -> None:
        if not self._answered and (request := requests.oldest(session.folder.db)):
            try:
                result = actions.begin(session, request.action, request.arguments)
            except UserError as error:
                requests.answer(session.folder.db, request.id, Reply(error=str(error)))
            else:
                self._answering = _Answer(request.id, result)

    def _answer_at_once(self, session: Session) -> None:
        if answer := self._answering or self._answered:
            result = answer.result()
            session.save()
            requests.answer(session.folder.db, answer.id, Reply(result))
            self._answering = self._answered = None


def _return_freed_memory() -> None:
    """glibc holds on to the holes that checkpoints and updates leave in its heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)

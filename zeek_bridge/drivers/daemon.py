"""Follows the logs until told to stop."""

import logging
import signal
import sqlite3
import time
from collections.abc import Callable
from functools import partial

from zeek_bridge.drivers import requests
from zeek_bridge.drivers.actions import perform
from zeek_bridge.drivers.session import Session
from zeek_bridge.errors import UserError
from zeek_bridge.labels.policy import Policy
from zeek_bridge.sensors.wakeups import Wakeups
from zeek_bridge.settings import Settings

log = logging.getLogger(__name__)

# Checkpoints come as often as a hundredth of the time and a trickle of disk writes allow.
MIN_SAVE_S, MAX_SAVE_S = 1, 300
SAVE_TIME_SHARE, SAVE_BYTES_PER_S = 0.01, 200_000
HEARTBEAT_S = 5
DISK_RETRY_S = 2


class Daemon:
    def __init__(self, load_settings: Callable[[], Settings]) -> None:
        self._load_settings = load_settings
        self._stopping = self._reloading = False
        self._save_at = self._report_at = 0.0

    def run(self) -> None:
        signal.signal(signal.SIGTERM, self._on_signal)
        signal.signal(signal.SIGINT, self._on_signal)
        signal.signal(signal.SIGHUP, self._on_signal)
        settings = fallback = self._load_settings()
        while not self._stopping:
            try:
                with Session.open(settings) as session:
                    self._follow(session)
            except UserError as error:
                if settings is fallback:
                    raise
                log.error("%s; going back to the earlier settings", error)
                settings = fallback
            else:
                fallback, settings = settings, self._reloaded(settings)
        log.info("stopped")

    def _on_signal(self, number: int, _frame: object) -> None:
        if number == signal.SIGHUP:
            self._reloading = True
        else:
            self._stopping = True

    def _reloaded(self, settings: Settings) -> Settings:
        if self._stopping:
            return settings
        self._reloading = False
        log.info("reloading the settings and the policy")
        try:
            return self._load_settings()
        except UserError as error:
            log.error("%s; keeping the earlier settings", error)
            return settings

    def _follow(self, session: Session) -> None:
        pipeline, settings = session.pipeline, session.pipeline.settings
        with session.feed(follow=True) as feed, Wakeups([*settings.zeek, *settings.eve]) as wakeups:
            log.info(
                "following %s with model version %d",
                ", ".join([*settings.zeek, *settings.eve]),
                pipeline.learner.version,
            )
            while not self._is_interrupted(session):
                for delivery in feed.drain():
                    session.take(delivery)
                    if not delivery.backlog_bytes:
                        self._report_at = 0
                    self._keep_house(session)
                    if self._is_interrupted(session):
                        return
                pipeline.live = True
                self._keep_house(session)
                wakeups.wait(HEARTBEAT_S)

    def _is_interrupted(self, session: Session) -> bool:
        if self._reloading:
            try:  # A bad policy must not end a session that has a good one.
                Policy.load(self._load_settings().policy)
            except UserError as error:
                log.error("%s; keeping the earlier settings", error)
                self._reloading = False
        return self._stopping or self._reloading

    def _keep_house(self, session: Session) -> None:
        """While the disk refuses, reads no further: the logs are the only safe place for what is unsaved."""
        failing = False
        while True:
            try:
                self._report_and_save(session)
            except (OSError, sqlite3.OperationalError) as error:
                if self._stopping:
                    raise
                if not failing:
                    log.error(
                        "cannot write to %s (%s); waiting until that is possible", session.folder.path, error
                    )
                    session.pipeline.counts.update(saves_failed=1)
                failing = True
                time.sleep(DISK_RETRY_S)
            else:
                return

    def _report_and_save(self, session: Session) -> None:
        pipeline = session.pipeline
        pipeline.finish_update(wait=False)
        requests.answer(session.folder, partial(perform, session))
        now = time.monotonic()
        if now >= self._report_at:
            session.report()
            self._report_at = now + (1 if session.backlog_bytes else HEARTBEAT_S)
        has_new_version = bool(pipeline.new_models) and not session.backlog_bytes
        if (
            has_new_version or (session.unsaved and now >= self._save_at)
        ) and not pipeline.learner.is_learning():
            if pipeline.new_models:
                log.info("model version %d is in use", pipeline.learner.version)
            session.save()
            cost_s = max(
                (time.monotonic() - now) / SAVE_TIME_SHARE,
                session.checkpoints.written_bytes / SAVE_BYTES_PER_S,
            )
            self._save_at = time.monotonic() + min(max(cost_s, MIN_SAVE_S), MAX_SAVE_S)

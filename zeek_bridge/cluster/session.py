"""The daemon's session, linked to Kafka topics and to a model registry as its settings ask."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Self, TypeVar

from zeek_bridge.cluster.extras import require
from zeek_bridge.cluster.topics import Topic, read_properties
from zeek_bridge.errors import UserError
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import Batch, Source
from zeek_bridge.logs.sources import InTurn, conn_logs, eve_flow_logs, eve_logs
from zeek_bridge.model.version import Model
from zeek_bridge.service.feed import Feed, Lane
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings, is_topic
from zeek_bridge.store.folder import StateFolder

log = logging.getLogger(__name__)

RETRY_S, LAST_WAIT_S = 60, 30

B = TypeVar("B", bound=Batch)


class LinkedSession(Session):
    def __init__(self, settings: Settings, folder: StateFolder, policy: Policy) -> None:
        self._properties = read_properties(settings.kafka_properties)
        self._publisher = _Publisher(settings.registry) if settings.registry else None
        super().__init__(settings, folder, policy)
        if settings.incidents_to:
            from zeek_bridge.cluster.kafka import Writer

            self.extra_sinks.append(Writer(Topic.parse(settings.incidents_to), self._properties).send_events)

    @classmethod
    @contextmanager
    def open(cls, settings: Settings, *, create: bool = True) -> Iterator[Self]:
        require(
            *["kafka"] * bool(settings.incidents_to or settings.reads_topics()),
            *["registry"] * bool(settings.registry),
        )
        with super().open(settings, create=create) as session:
            yield session
        if session._publisher:
            session._publisher.finish(session.engine.trainer.model())

    def feed(self, *, follow: bool) -> Feed:
        settings = self.engine.settings
        if not settings.reads_topics():
            return super().feed(follow=follow)
        require("kafka")
        from zeek_bridge.cluster.reader import Reader
        from zeek_bridge.cluster.sources import Parser, TopicSource

        # A file names no sensor. If one side has only files, the other's keys would keep it from matching.
        is_keyed = all(any(map(is_topic, logs)) for logs in (settings.zeek, settings.eve) if logs)

        def opened(
            name: str,
            logs: Sequence[str],
            files: Callable[..., Source[B]],
            parser: Callable[[str], Parser[B]],
        ) -> Source[B]:
            positions, sources = self.positions.of(name), list[Source[B]]()
            for topic in map(Topic.parse, dict.fromkeys(filter(is_topic, logs))):
                reader = Reader(topic if is_keyed else replace(topic, sensor=""), self._properties, positions)
                sources.append(TopicSource(undo.enter_context(closing(reader)), parser))
            if paths := [log for log in logs if not is_topic(log)]:
                sources.append(undo.enter_context(closing(files(paths, positions, follow=follow))))
            return InTurn(sources)

        with ExitStack() as undo:
            if settings.zeek:
                flows = opened("zeek", settings.zeek, conn_logs, ConnParser)
                lane = Lane(flows, opened("eve", settings.eve, eve_logs, EveParser))
            else:
                lane = Lane(opened("eve", settings.eve, eve_flow_logs, EveFlowParser), None)
            undo.pop_all()
        return Feed([lane], follow=follow)

    def report(self) -> None:
        super().report()
        if self._publisher:
            self._publisher.offer(self.engine.trainer.model(wait=False))


class _Publisher:
    """Publishes in the background, for scoring must not wait on storage that hangs."""

    def __init__(self, location: str) -> None:
        from zeek_bridge.cluster.registry import Registry

        self._registry = Registry(location)
        self._published: Model | None = None
        self._retry_at = 0.0
        self._thread: threading.Thread | None = None

    def offer(self, model: Model | None) -> None:
        is_busy = self._thread and self._thread.is_alive()
        if model and model is not self._published and not is_busy and time.monotonic() >= self._retry_at:
            self._thread = threading.Thread(target=self._publish, args=[model], daemon=True)
            self._thread.start()

    def finish(self, model: Model | None) -> None:
        for last in (model, None):
            if self._thread:
                self._thread.join(LAST_WAIT_S)
            self.offer(last)

    def _publish(self, model: Model) -> None:
        try:
            version = self._registry.publish(model)
        except (OSError, UserError) as error:
            log.error("%s; model version %d is not published yet", error, model.version)
            self._retry_at = time.monotonic() + RETRY_S
        else:
            log.info("model version %d is published, as version %d", model.version, version)
            self._published = model

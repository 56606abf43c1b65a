"""A site's traffic, models learned from its first half, and what one machine makes of the second."""

import io
import time
from dataclasses import dataclass, replace
from pathlib import Path
from unittest.mock import patch

import polars as pl

from tests.service.processes import PATIENCE_S, incidents_in
from tests.service.worlds import office
from zeek_bridge.cli.app import app
from zeek_bridge.evaluation import traffic
from zeek_bridge.evaluation.traffic.logs import append_rows
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.service.replay import VerdictFile, replay
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings

VERDICTS = {"uid": pl.String, "verdict": pl.String, "suspicion": pl.Float64, "model_version": pl.Int64}


@dataclass(frozen=True)
class Site:
    model: Model
    chunks: list
    logs: traffic.Logs
    folder: Path
    earlier: list

    @classmethod
    def make(cls, folder):
        chunks = list(office())
        earlier = traffic.write_logs(chunks[:12], folder / "earlier")
        settings = Settings(zeek=[str(earlier.zeek)], eve=[str(earlier.eve)], state=folder / "learned")
        replay(settings)
        with Session.open(settings) as session:
            model = replace(session.engine.trainer.model(), version=1)
        return cls(model, chunks[12:], traffic.write_logs(chunks[12:], folder / "later"), folder, chunks[:12])

    def wary_model(self):
        """Rejects every flow that the other calls normal."""
        novelty, *others = self.model.checks
        return replace(
            self.model, checks=(replace(novelty, familiar=novelty.familiar & False), *others), version=2
        )

    def replayed(self, state, model):
        """`replay`'s verdicts and incidents with this model. No label falls due, so it learns no other."""
        logs = {"zeek": [str(self.logs.zeek)], "eve": [str(self.logs.eve)]}
        with (
            VerdictFile(state.with_suffix(".csv")) as verdicts,
            patch.object(Engine, "settle"),
        ):  # As if live.
            replay(Settings(**logs, state=state_with(model, state), label_delay="9d"), verdicts)
        return pl.read_csv(state.with_suffix(".csv"), schema=VERDICTS), incidents_in(state)


def state_with(model, state):
    with Session.open(Settings(state=state)) as session:
        session.models.save(model)
        session.engine.trainer.resume(model)
        session.unsaved = True
    return state


def command(*words):
    app(list(map(str, words)), standalone_mode=False)


class LiveSensor:
    """Writes a site's logs a few chunks at a time, and ships each chunk as messages of its own."""

    def __init__(self, name, site, folder, flows_to, alerts_to):
        self._chunks, self.flows = list(site.chunks), 0
        (own := folder / f"logs-{name}").mkdir()
        self._zeek, self._eve = own / "conn.log", own / "eve.json"
        self._arguments = ["--zeek", self._zeek, "--zeek-to", flows_to, "--eve", self._eve]
        self._arguments += ["--eve-to", alerts_to, "--sensor", name, "--state", folder / f"ship-{name}"]

    def ship(self, chunks=None):
        for chunk in self._chunks[:chunks]:
            del self._chunks[0]
            self.flows += len(chunk.flows)
            traffic.append_flows(self._zeek, chunk.flows)
            for log, rows in chunk.details.by_log().items():
                if len(rows):
                    append_rows(self._zeek.with_stem(log), log, rows)
            traffic.append_eve(self._eve, chunk.alerts, chunk.activity)
            command("ship", "--once", *self._arguments)


class Listener:
    """Gathers a topic's messages by key, with a client that shares no code with the product's."""

    def __init__(self, broker, name):
        from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

        topic = broker.new_topic(name)
        self.address = f"kafka://{broker.address}/{topic}"
        self._values = {}
        own = {"group.id": topic, "enable.auto.commit": False, "log_level": 0}
        self._consumer = Consumer({"bootstrap.servers": broker.address, **own})
        self._consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])

    def values(self, key):
        for message in self._consumer.consume(10_000, 0.2):
            if not message.error():
                self._values.setdefault((message.key() or b"").decode(), []).append(message.value())
        return self._values.get(key, [])

    def verdicts(self, key):
        parts = [pl.read_csv(io.BytesIO(value), schema=VERDICTS) for value in self.values(key)]
        return pl.concat([pl.DataFrame(schema=VERDICTS), *parts])

    def close(self):
        self._consumer.close()


def eventually(condition, alive=lambda: True):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert alive() and time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)

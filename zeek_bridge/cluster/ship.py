"""Follows a sensor's logs into Kafka, as blocks of lines that can each be parsed alone.

Positions are saved only once the broker has the messages. So no line is lost, and after a crash or an outage
no more than the last round is sent again.
"""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from typing import NamedTuple

from zeek_bridge.cluster.kafka import Undelivered, Writer
from zeek_bridge.cluster.topics import LINES_BYTES, MAX_SENSOR_BYTES, Topic, as_messages, read_properties
from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.schema import Positions
from zeek_bridge.logs.tail.follower import Follower
from zeek_bridge.logs.tail.recognition import CONN, EVE, Kind
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.positions import PositionTable

log = logging.getLogger(__name__)

READS_PER_ROUND = 8
REST_S = 1  # Lets a quiet log's lines gather into fewer messages.


class Route(NamedTuple):
    kind: Kind
    patterns: Sequence[str]
    topic: Topic


def ship(
    settings: Settings, zeek_to: str | None, eve_to: str | None, sensor: str, *, follow: bool
) -> dict[str, int]:
    """Returns the counts of what was delivered."""
    routes = []
    # Alerts go first, so that they are there when their flows are scored.
    for name, kind, patterns, address in (
        ("eve", EVE, settings.eve, eve_to),
        ("zeek", CONN, settings.zeek, zeek_to),
    ):
        if bool(patterns) != bool(address):
            raise UserError(f"--{name} and --{name}-to go together: a log, and the topic for it")
        if address:
            routes.append(Route(kind, patterns, Topic.parse(address)))
    if not routes:
        raise UserError("name a log with --zeek or --eve, and its topic with --zeek-to or --eve-to")
    if len(sensor.encode()) > MAX_SENSOR_BYTES:
        raise UserError(f"a sensor's name has at most {MAX_SENSOR_BYTES} bytes")
    settings.state.mkdir(0o700, parents=True, exist_ok=True)
    # A folder of its own lets a daemon run beside it with the same settings.
    with StateFolder(settings.state / "ship", create=True) as folder:
        folder.lock()
        shipper = Shipper(routes, sensor, read_properties(settings.kafka_properties), folder)
        shipper.run(follow=follow)
    return dict(shipper.counts)


class _Conveyor:
    """Carries one kind of log to one topic."""

    def __init__(self, route: Route, follower: Follower, writer: Writer, sensor: str) -> None:
        self.route, self.counts = route, Counter[str]()
        self._follower, self._writer, self._sensor = follower, writer, sensor
        self._complaints = Complaints()

    def carry(self) -> Positions | None:
        """Delivers a round, and returns the positions after it. None if there was nothing new."""
        positions: dict[str, object] | None = None
        for _ in range(READS_PER_ROUND):
            if not (batch := self._follower.read()):
                break
            positions = {**(positions or {}), **batch.positions}
            self.counts.update(bad_lines=batch.bad_lines, gaps=batch.gaps)
            for block in batch.blocks:
                for value in as_messages(block):
                    self._send(value)
            if not self.is_behind():
                break
        self._writer.flush()
        return positions

    def is_behind(self) -> bool:
        return self._follower.backlog_bytes() > 0

    def _send(self, value: bytes | None) -> None:
        if value is None:
            self.counts.update(bad_lines=1)
            self._complaints.warn("Skipped a line that is too long for a message", str(self.route.topic))
            return
        self._writer.send(self._sensor, value)
        self.counts.update(messages=1, bytes=len(value))


class Shipper:
    def __init__(
        self, routes: Sequence[Route], sensor: str, properties: Mapping[str, str], folder: StateFolder
    ) -> None:
        self._writers = [(route, Writer(route.topic, properties)) for route in routes]
        self._sensor, self._folder = sensor, folder
        self._positions = PositionTable(folder.db)
        self._stopping = threading.Event()
        self.counts = Counter(messages=0, bytes=0, bad_lines=0, gaps=0)

    def run(self, *, follow: bool) -> None:
        """Until the logs end or, with `follow`, until a signal says to stop."""
        if not follow:
            return self._ship(follow=False)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: self._stopping.set())
        while not self._stopping.is_set():
            try:
                self._ship(follow=True)
            except Undelivered as error:
                log.error("%s; trying again from the last delivery", error)
                self._stopping.wait(REST_S)
        return None

    def _ship(self, *, follow: bool) -> None:
        with ExitStack() as opened:
            conveyors = []
            for route, writer in self._writers:
                positions = self._positions.of(route.topic.name)
                follower = Follower(
                    route.kind, route.patterns, positions, follow=follow, block_bytes=LINES_BYTES
                )
                opened.enter_context(closing(follower))
                conveyors.append(_Conveyor(route, follower, writer, self._sensor))
            while not self._stopping.is_set():
                moved = [self._advance(conveyor) for conveyor in conveyors]
                if not follow and not any(moved):
                    return
                if follow and not any(conveyor.is_behind() and any(moved) for conveyor in conveyors):
                    self._stopping.wait(REST_S)

    def _advance(self, conveyor: _Conveyor) -> bool:
        if (positions := conveyor.carry()) is None:
            return False
        self._positions.advance(conveyor.route.topic.name, positions)
        with self._folder.transaction():
            self._positions.write()
        self._positions.saved()
        self.counts.update(conveyor.counts)
        conveyor.counts.clear()
        return True

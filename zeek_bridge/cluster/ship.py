"""Follows a sensor's logs into Kafka, as blocks of lines that can each be parsed alone.

Each line is sent at least once, and a message that is sent again has the same id, by which readers drop it.
"""

import logging
import signal
import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from math import inf
from typing import NamedTuple

import polars as pl

from zeek_bridge.cluster.kafka import Undelivered, Writer
from zeek_bridge.cluster.redaction import redacted
from zeek_bridge.cluster.topics import (
    LINES_BYTES,
    MAX_SENSOR_BYTES,
    MAX_UNCONFIRMED,
    Topic,
    as_messages,
    read_properties,
)
from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import Complaints
from zeek_bridge.logs.schema import Positions
from zeek_bridge.logs.sources import details_due
from zeek_bridge.logs.tail.blocks import Block
from zeek_bridge.logs.tail.follower import Follower, RawBatch
from zeek_bridge.logs.tail.recognition import EVE, ZEEK, Kind
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.outbox import Outbox

log = logging.getLogger(__name__)

BLOCKS_PER_ROUND = 8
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
        ("zeek", ZEEK, settings.zeek, zeek_to),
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


class _Round(NamedTuple):
    blocks: list[Block]
    positions: Positions  # After them.
    counts: Counter[str]


def _rounds(follower: Follower, kind: Kind) -> Iterator[_Round]:
    """One read of a log, and before it the reads of the other logs that bring those up to its time."""
    main, until = follower.read(BLOCKS_PER_ROUND, companions=False), inf
    last = _Round([], {}, Counter())
    if main and kind is ZEEK:
        last, flows = _redacted(main)
        until = details_due(flows)
    elif main:
        last = _Round(main.blocks, main.positions, Counter(bad_lines=main.bad_lines, gaps=main.gaps))
    held = dict(last.positions)
    while raw := follower.read_companions(BLOCKS_PER_ROUND, until):
        # A position that the waiting flows have moved must not be stored before they are.
        held |= {key: value for key, value in raw.positions.items() if key in held}
        own = {key: value for key, value in raw.positions.items() if key not in held}
        yield _redacted(raw)[0]._replace(positions=own)
        if not (main and follower.has_companions(until)):
            break
    if main:
        yield last._replace(positions=held)


def _redacted(raw: RawBatch) -> tuple[_Round, pl.DataFrame]:
    blocks, parsed = redacted(raw.blocks)
    counts = Counter(bad_lines=raw.bad_lines + parsed.bad_lines, gaps=raw.gaps)
    return _Round(blocks, raw.positions, counts), parsed.flows


class Shipper:
    def __init__(
        self, routes: Sequence[Route], sensor: str, properties: Mapping[str, str], folder: StateFolder
    ) -> None:
        self._writers = [(route, Writer(route.topic, properties)) for route in routes]
        self._sensor, self._outbox = sensor, Outbox(folder)
        self._complaints = Complaints()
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
                log.error("%s; trying again", error)
                self._stopping.wait(REST_S)
        return None

    def _ship(self, *, follow: bool) -> None:
        with ExitStack() as opened:
            followers = []
            for route, writer in self._writers:
                self._deliver(route, writer)
                positions = self._outbox.positions(route.topic.name)
                follower = Follower(
                    route.kind, route.patterns, positions, follow=follow, block_bytes=LINES_BYTES
                )
                followers.append(opened.enter_context(closing(follower)))
            while not self._stopping.is_set():
                has_moved = False
                for (route, writer), follower in zip(self._writers, followers, strict=True):
                    for round in _rounds(follower, route.kind):
                        self._queue(route, round)
                        self._deliver(route, writer)
                        has_moved = True
                if not (follow or has_moved):
                    return
                if follow and not (has_moved and any(each.backlog_bytes() for each in followers)):
                    self._stopping.wait(REST_S)

    def _queue(self, route: Route, round: _Round) -> None:
        values = [value for block in round.blocks for value in as_messages(block)]
        if too_long := values.count(None):
            self._complaints.warn("Skipped a line that is too long for a message", str(route.topic))
        self._outbox.add(route.kind.name, filter(None, values), route.topic.name, round.positions)
        self.counts.update(round.counts, bad_lines=too_long)

    def _deliver(self, route: Route, writer: Writer) -> None:
        while messages := self._outbox.oldest(route.kind.name, MAX_UNCONFIRMED):
            for id, value in messages.items():
                writer.send(self._sensor, value, id)
            writer.flush()
            self._outbox.remove(messages)
            self.counts.update(messages=len(messages), bytes=sum(map(len, messages.values())))

"""Log files as sources of batches."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain
from math import inf
from typing import Generic, NamedTuple, TypeVar

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.logs.complaints import log
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.parse.eve_flows import EveFlowParser
from zeek_bridge.logs.schema import B_co, Batch, EveBatch, FlowBatch, Positions, Source
from zeek_bridge.logs.tail.blocks import Block
from zeek_bridge.logs.tail.discovery import by_sensor
from zeek_bridge.logs.tail.follower import Follower, RawBatch
from zeek_bridge.logs.tail.recognition import CONN, EVE, ZEEK

B = TypeVar("B", bound=Batch)

# Each batch costs some milliseconds whatever its size, so where a block yields few rows, several are read.
FLOWS_PER_BATCH, ALERTS_PER_BATCH = 100_000, 10_000
MAX_BLOCKS = 3
MAX_EVENT_BLOCKS = 6  # A flow takes seven times the bytes in EVE's events that it does in a conn log.
DETAIL_BLOCKS = 4  # In one batch.
DETAILS_AHEAD_S = 60  # Rows are stamped when a request begins and written when it ends, so not in order.

NO_CONN_RECORDS = "None has the fields of Zeek's conn log, such as id.orig_h and conn_state"
NO_EVENTS = "None has the fields of Suricata's events, such as timestamp and event_type"
NO_FLOW_EVENTS = "Without --zeek, flows come from EVE: add `flow` to the types of eve-log in suricata.yaml"
_PATIENCE_LINES = 1000  # A live log may only just have begun.
_DATA_LINE = re.compile(rb"^[^#\s]", re.MULTILINE)
_OUTLIERS, _DAY_S = 4, 86_400


def conn_logs(
    patterns: Sequence[str], positions: Positions, *, follow: bool, sensor: str = "", details: bool = True
) -> Source[FlowBatch]:
    """The flows in files, folders, globs or "-", oldest first, from `positions` on.

    The `details` in the logs beside them come no later than their flows.
    With `follow`, a file's rotated and archived forms are read too, and None from `read` means "not yet".
    Without it, the logs are taken to be finished, and None means the end.
    A pattern that ends in `?sensor=NAME` belongs to that sensor, and the others to `sensor`.
    """

    def opened(name: str, paths: list[str]) -> Source[FlowBatch]:
        follower = Follower(ZEEK if details else CONN, paths, positions, follow=follow, sensor=name)
        parser = ConnParser(name)
        return _WithDetails(
            follower, lambda blocks: parser.parse(*chain.from_iterable(blocks)), _flow_share, NO_CONN_RECORDS
        )

    return _each_sensor(patterns, sensor, opened)


def eve_logs(
    patterns: Sequence[str], positions: Positions, *, follow: bool, sensor: str = ""
) -> Source[EveBatch]:
    """As `conn_logs`, for Suricata's alerts."""

    def opened(name: str, paths: list[str]) -> Source[EveBatch]:
        follower, parser = Follower(EVE, paths, positions, follow=follow, sensor=name), EveParser(name)
        return _Parsed(
            follower,
            lambda blocks: parser.parse(*map(bytes, blocks)),
            lambda batch: len(batch.alerts) / ALERTS_PER_BATCH,
            NO_EVENTS,
        )

    return _each_sensor(patterns, sensor, opened)


def eve_flow_logs(
    patterns: Sequence[str], positions: Positions, *, follow: bool, sensor: str = ""
) -> Source[FlowBatch]:
    """As `conn_logs`, from EVE's own events. The batches have the alerts too, and `eve_logs`' positions."""

    def opened(name: str, paths: list[str]) -> Source[FlowBatch]:
        follower, parser = Follower(EVE, paths, positions, follow=follow, sensor=name), EveFlowParser(name)
        return _Parsed(
            follower,
            lambda blocks: parser.parse(*map(bytes, blocks)),
            _flow_share,
            NO_FLOW_EVENTS,
            MAX_EVENT_BLOCKS,
        )

    return _each_sensor(patterns, sensor, opened)


def flow_logs(
    zeek: Sequence[str], eve: Sequence[str], *, follow: bool, details: bool = True
) -> Source[FlowBatch]:
    """Every flow from the start: Zeek's, and Suricata's for each sensor that has no Zeek."""
    with ExitStack() as undo:
        sources = [
            undo.enter_context(closing(source))
            for name, logs in logs_by_sensor(zeek, eve).items()
            for source in [
                conn_logs(logs.zeek, {}, follow=follow, sensor=name, details=details)
                if logs.zeek
                else eve_flow_logs(logs.eve, {}, follow=follow, sensor=name)
            ]
        ]
        undo.pop_all()
    return InTurn(sources)


class SensorLogs(NamedTuple):
    zeek: list[str]
    eve: list[str]


def logs_by_sensor(zeek: Sequence[str], eve: Sequence[str]) -> dict[str, SensorLogs]:
    """The patterns of each sensor, without its name."""
    flows, alerts = by_sensor(zeek), by_sensor(eve)
    sensors = {name: SensorLogs(flows.get(name, []), alerts.get(name, [])) for name in flows | alerts}
    only_zeek, only_eve = flows.keys() - alerts.keys(), alerts.keys() - flows.keys()
    if only_zeek and only_eve and "" in only_zeek | only_eve:
        raise UserError(
            "alerts match only the flows of their own sensor; end both --zeek and --eve with ?sensor="
            + max(only_zeek | only_eve)
        )
    return sensors


class InTurn(Generic[B_co]):
    """Several sources as one."""

    def __init__(self, sources: Sequence[Source[B_co]]) -> None:
        self._sources = list(sources)

    def read(self) -> B_co | None:
        for _ in range(len(self._sources)):
            self._sources.append(self._sources.pop(0))
            if batch := self._sources[-1].read():
                return batch
        return None

    def backlog_bytes(self) -> int:
        return sum(source.backlog_bytes() for source in self._sources)

    def close(self) -> None:
        for source in self._sources:
            source.close()


def _each_sensor(
    patterns: Sequence[str], default: str, opened: Callable[[str, list[str]], Source[B]]
) -> Source[B]:
    with ExitStack() as undo:
        sources = [
            undo.enter_context(closing(opened(*each))) for each in by_sensor(patterns, default).items()
        ]
        undo.pop_all()
    return InTurn(sources)


def _flow_share(batch: FlowBatch) -> float:
    return len(batch.flows) / FLOWS_PER_BATCH


class _Parsed(Generic[B]):
    def __init__(
        self,
        follower: Follower,
        parse: Callable[[list[Block]], B],
        fullness: Callable[[B], float],
        if_barren: str,
        max_blocks: int | None = None,
    ) -> None:
        self._follower = follower
        self._parse = parse
        self._fullness = fullness
        self._blocks, self._max_blocks = 1, max_blocks or MAX_BLOCKS
        self._if_barren = if_barren  # A warning, until it is given or a record comes.
        self._barren_lines = 0

    def read(self) -> B | None:
        if (raw := self._follower.read(self._blocks, companions=False)) is None:
            if self._if_barren and self._barren_lines >= (_PATIENCE_LINES if self._follower.follow else 1):
                log.warning("Found no records in %d line(s). %s", self._barren_lines, self._if_barren)
                self._if_barren = ""
            return None
        batch = self._parsed(raw)
        fullness = self._fullness(batch)
        if fullness or batch.bad_lines or (isinstance(batch, EveBatch) and len(batch.activity)):
            self._if_barren = ""
        elif self._if_barren:
            self._barren_lines += sum(len(_DATA_LINE.findall(block.lines)) for block in raw.blocks)
        self._blocks = min(
            max(int(self._blocks / fullness), 1) if fullness else self._max_blocks, self._max_blocks
        )
        return batch

    def backlog_bytes(self) -> int:
        return self._follower.backlog_bytes()

    def close(self) -> None:
        self._follower.close()

    def _parsed(self, raw: RawBatch) -> B:
        batch = self._parse(raw.blocks)
        return replace(
            batch,
            positions=raw.positions,
            bad_because=batch.bad_because or raw.bad_because,
            bad_lines=batch.bad_lines + raw.bad_lines,
            gaps=raw.gaps,
        )


class _WithDetails(_Parsed[FlowBatch]):
    """Holds each batch of flows back until the other logs have been read up to its time."""

    _waiting: FlowBatch | None = None
    _until = inf

    def read(self) -> FlowBatch | None:
        if not (batch := self._waiting):
            batch = super().read()
            self._until = details_due(batch.flows) if batch else inf
        self._waiting = None
        if not (raw := self._follower.read_companions(DETAIL_BLOCKS, self._until)):
            return batch
        details = self._parsed(raw)
        if not (batch and self._follower.has_companions(self._until)):
            return FlowBatch.concat([batch, details]) if batch else details
        # A position that the waiting flows have moved must not be stored before they are.
        theirs = {key: value for key, value in details.positions.items() if key in batch.positions}
        self._waiting = replace(batch, positions={**batch.positions, **theirs})
        return replace(details, positions={k: v for k, v in details.positions.items() if k not in theirs})

    def backlog_bytes(self) -> int:
        return super().backlog_bytes() + (
            int(self._waiting.flows.estimated_size()) + 1 if self._waiting else 0
        )


def details_due(flows: pl.DataFrame) -> float:
    """The time up to which details must come before these FLOWS. A few absurd times do not count."""
    ends = (flows["ts"] + flows["duration"].fill_null(0)).top_k(_OUTLIERS + 1).sort().to_list()
    return max((end for end in ends if end <= ends[0] + _DAY_S), default=-inf) + DETAILS_AHEAD_S

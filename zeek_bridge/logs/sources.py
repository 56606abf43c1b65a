"""Log files as sources of batches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Generic, TypeVar

from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import EveParser
from zeek_bridge.logs.schema import Batch, EveBatch, FlowBatch, Positions, Source
from zeek_bridge.logs.tail.blocks import Block
from zeek_bridge.logs.tail.follower import Follower
from zeek_bridge.logs.tail.heads import CONN, EVE

B = TypeVar("B", bound=Batch)

# Each batch costs some milliseconds whatever its size, so where a block yields few rows, several are read.
FLOWS_PER_BATCH, ALERTS_PER_BATCH = 140_000, 10_000
MAX_BLOCKS = 3


def conn_logs(
    patterns: Sequence[str], positions: Positions, *, follow: bool, sensor: str = ""
) -> Source[FlowBatch]:
    """The flows in files, folders, globs or "-", oldest first, from `positions` on.

    With `follow`, a file's rotated and archived forms are read too, and None from `read` means "not yet".
    Without it, the logs are taken to be finished, and None means the end.
    """
    follower = Follower(CONN, patterns, positions, follow=follow, sensor=sensor)
    parser = ConnParser(sensor)
    return _Parsed(
        follower,
        lambda blocks: parser.parse(*chain.from_iterable(blocks)),
        lambda batch: len(batch.flows) / FLOWS_PER_BATCH,
    )


def eve_logs(
    patterns: Sequence[str], positions: Positions, *, follow: bool, sensor: str = ""
) -> Source[EveBatch]:
    """As `conn_logs`, for Suricata's alerts."""
    follower = Follower(EVE, patterns, positions, follow=follow, sensor=sensor)
    parser = EveParser(sensor)
    return _Parsed(
        follower,
        lambda blocks: parser.parse(*(block.lines for block in blocks)),
        lambda batch: len(batch.alerts) / ALERTS_PER_BATCH,
    )


class _Parsed(Generic[B]):
    def __init__(
        self, follower: Follower, parse: Callable[[list[Block]], B], fullness: Callable[[B], float]
    ) -> None:
        self._follower = follower
        self._parse = parse
        self._fullness = fullness
        self._blocks = 1

    def read(self) -> B | None:
        if (raw := self._follower.read(self._blocks)) is None:
            return None
        batch = self._parse(raw.blocks)
        fullness = self._fullness(batch)
        self._blocks = min(max(int(self._blocks / fullness), 1), MAX_BLOCKS) if fullness else MAX_BLOCKS
        return replace(
            batch, positions=raw.positions, bad_lines=batch.bad_lines + raw.bad_lines, gaps=raw.gaps
        )

    def backlog_bytes(self) -> int:
        return self._follower.backlog_bytes()

    def close(self) -> None:
        self._follower.close()

"""Merges each sensor's flows and alerts by time, reading and parsing one step ahead of the pipeline."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import Self

import numpy as np

from zeek_bridge.clock import SUSTAINED, Clock
from zeek_bridge.features.observer import Described, Describer
from zeek_bridge.logs.schema import Batch, EveBatch, FlowBatch, Positions, Source
from zeek_bridge.logs.sources import conn_logs, eve_flow_logs, eve_logs, logs_by_sensor

READ_AHEAD = 2  # Batches.


@dataclass(frozen=True)
class Delivery:
    source: str  # Whose positions the batch has: "zeek" or "eve".
    batch: Batch
    described: list[Described]
    backlog_bytes: int


class Lane:
    """One sensor's logs, merged by that sensor's clock. Without `eve`, the flows come from EVE itself."""

    def __init__(self, flows: Source[FlowBatch], eve: Source[EveBatch] | None) -> None:
        self._flows, self._eve = flows, eve
        self.clock, self._eve_time = Clock(), -np.inf  # How far each of the two has been read.

    def merge(
        self, describer: Describer, should_stop: Callable[[], bool], *, follow: bool
    ) -> Iterator[tuple[str, Batch, list[Described]]]:
        while not should_stop():
            if batch := self._flows.read():
                described = describer.describe(batch.flows)
                for part in described:
                    latest = self.clock.advance(part.arrays.end).max()
                    while self._eve_time <= latest and (alerts := self._read_eve()):
                        yield "eve", alerts, []
                        if follow and not self._eve_backlog():
                            break
                yield "zeek" if self._eve else "eve", batch, described
                if self._flows.backlog_bytes() or not follow:
                    continue
            # With no flows to go by, one batch at a time, so that a storm of alerts holds no new flow up.
            if alerts := self._read_eve():
                yield "eve", alerts, []
            # Chasing a live log line by line would take a whole core.
            if not alerts or (follow and not self._eve_backlog()):
                return

    def backlog_bytes(self) -> int:
        return self._flows.backlog_bytes() + self._eve_backlog()

    def close(self) -> None:
        self._flows.close()
        if self._eve:
            self._eve.close()

    def _read_eve(self) -> EveBatch | None:
        if not (self._eve and (batch := self._eve.read())):
            return None
        times = np.concatenate([batch.alerts["ts"], batch.activity["ts"]])
        # Too early a guess costs one more batch, while too late a one, from a wrong time, holds labels back.
        self._eve_time = float(np.median(times)) if len(times) > 2 * SUSTAINED else -np.inf
        return batch

    def _eve_backlog(self) -> int:
        return self._eve.backlog_bytes() if self._eve else 0


def lanes_of(
    zeek: Sequence[str], eve: Sequence[str], positions: Callable[[str], Positions], *, follow: bool
) -> list[Lane]:
    """A lane for each sensor that the patterns name. `positions` gives those of "zeek" and of "eve"."""
    lanes, of_zeek, of_eve = [], positions("zeek"), positions("eve")
    with ExitStack() as undo:
        for name, logs in logs_by_sensor(zeek, eve).items():
            if logs.zeek:
                flows = undo.enter_context(closing(conn_logs(logs.zeek, of_zeek, follow=follow, sensor=name)))
                alerts = undo.enter_context(closing(eve_logs(logs.eve, of_eve, follow=follow, sensor=name)))
                lanes.append(Lane(flows, alerts))
            else:
                both = undo.enter_context(
                    closing(eve_flow_logs(logs.eve, of_eve, follow=follow, sensor=name))
                )
                lanes.append(Lane(both, None))
        undo.pop_all()
    return lanes


class Feed:
    def __init__(self, lanes: Sequence[Lane], *, follow: bool) -> None:
        self._lanes, self._describer, self._follow = lanes, Describer(), follow
        self._reader = ThreadPoolExecutor(1, "reader")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.shutdown(cancel_futures=True)
        for lane in self._lanes:
            lane.close()

    def drain(self, should_stop: Callable[[], bool] = lambda: False) -> Iterator[Delivery]:
        """What there is to read for now. After `should_stop`, what was read ahead still comes."""
        merged = self._merge(should_stop)
        reads = deque([self._reader.submit(next, merged, None)])
        while delivery := reads.popleft().result():
            reads.extend([self._reader.submit(next, merged, None) for _ in range(READ_AHEAD - len(reads))])
            yield delivery

    def _merge(self, should_stop: Callable[[], bool]) -> Iterator[Delivery]:
        """The sensor whose clock is furthest behind goes next, so that the trainer sees them all together."""
        busy = {lane: lane.merge(self._describer, should_stop, follow=self._follow) for lane in self._lanes}
        while busy:
            lane = min(busy, key=lambda each: each.clock.now)
            if step := next(busy[lane], None):
                yield Delivery(*step, sum(each.backlog_bytes() for each in self._lanes))
            else:
                del busy[lane]

"""Merges flows and alerts by time, reading and parsing one step ahead of the pipeline."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np

from zeek_bridge.clock import SUSTAINED, Clock
from zeek_bridge.features.observer import Described, Observer
from zeek_bridge.logs.schema import Batch, EveBatch, FlowBatch, Source

READ_AHEAD = 2  # Batches.


@dataclass(frozen=True)
class Delivery:
    source: str  # "zeek" or "eve".
    batch: Batch
    described: list[Described]
    backlog_bytes: int


class Feed:
    def __init__(
        self, flows: Source[FlowBatch], eve: Source[EveBatch], observer: Observer, *, follow: bool
    ) -> None:
        self._flows, self._eve, self._observer, self._follow = flows, eve, observer, follow
        self._clock, self._eve_time = Clock(), -np.inf  # How far each of the two has been read.
        self._reader = ThreadPoolExecutor(1, "reader")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.shutdown(cancel_futures=True)
        self._flows.close()
        self._eve.close()

    def drain(self, should_stop: Callable[[], bool] = lambda: False) -> Iterator[Delivery]:
        """What there is to read for now. After `should_stop`, what was read ahead still comes."""
        merged = self._merge(should_stop)
        reads = deque(self._reader.submit(next, merged, None) for _ in range(READ_AHEAD))
        while delivery := reads.popleft().result():
            reads.append(self._reader.submit(next, merged, None))
            yield delivery

    def _merge(self, should_stop: Callable[[], bool]) -> Iterator[Delivery]:
        while not should_stop():
            if batch := self._flows.read():
                described = self._observer.describe(batch.flows)
                for part in described:
                    latest = self._clock.advance(part.arrays.end).max()
                    while self._eve_time <= latest and (alerts := self._read_eve()):
                        yield alerts
                        if self._follow and not self._eve.backlog_bytes():
                            break
                yield Delivery("zeek", batch, described, self._backlog_bytes())
                if self._flows.backlog_bytes() or not self._follow:
                    continue
            # With no flows to go by, one batch at a time, so that a storm of alerts holds no new flow up.
            if alerts := self._read_eve():
                yield alerts
            # Chasing a live log line by line would take a whole core.
            if not alerts or (self._follow and not self._eve.backlog_bytes()):
                return

    def _read_eve(self) -> Delivery | None:
        if not (batch := self._eve.read()):
            return None
        times = np.concatenate([batch.alerts["ts"], batch.activity["ts"]])
        # Too early a guess costs one more batch, while too late a one, from a wrong time, holds labels back.
        self._eve_time = np.median(times) if len(times) > 2 * SUSTAINED else -np.inf
        return Delivery("eve", batch, [], self._backlog_bytes())

    def _backlog_bytes(self) -> int:
        return self._flows.backlog_bytes() + self._eve.backlog_bytes()

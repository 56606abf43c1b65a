"""Merges flows and alerts by time, reading and parsing one step ahead of the pipeline."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from zeek_bridge.clock import SUSTAINED
from zeek_bridge.features.observer import Described, Observer
from zeek_bridge.sensors.schema import Batch, EveBatch, FlowBatch, Source

READ_AHEAD = 3  # Batches.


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
        self._eve_time = -np.inf
        self._reader = ThreadPoolExecutor(1, "reader")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.shutdown(cancel_futures=True)
        self._flows.close()
        self._eve.close()

    def drain(self) -> Iterator[Delivery]:
        """What there is to read for now. A feed whose drain was abandoned must be closed."""
        merged = self._merge()
        reads = deque(self._reader.submit(next, merged, None) for _ in range(READ_AHEAD))
        while delivery := reads.popleft().result():
            reads.append(self._reader.submit(next, merged, None))
            yield delivery

    def _merge(self) -> Iterator[Delivery]:
        while batch := self._flows.read():
            described = self._observer.describe(batch.flows)
            yield from self._alerts_until(
                max((_latest(part.arrays.end) for part in described), default=-np.inf)
            )
            backlog = self._flows.backlog_bytes()
            yield Delivery("zeek", batch, described, backlog + self._eve.backlog_bytes())
            if self._follow and not backlog:  # Chasing a live log line by line would take a whole core.
                break
        yield from self._alerts_until(np.inf)

    def _alerts_until(self, time: float) -> Iterator[Delivery]:
        while self._eve_time <= time and (batch := self._eve.read()):
            times = pl.concat([batch.alerts["ts"], batch.activity["ts"]])
            if len(times):
                self._eve_time = _latest(times.to_numpy())
            backlog = self._eve.backlog_bytes()
            yield Delivery("eve", batch, [], backlog + self._flows.backlog_bytes())
            if self._follow and not backlog:
                break


def _latest(times: np.ndarray) -> float:
    """The latest time, passing over a few from the far future."""
    settled = np.partition(times, -SUSTAINED)[-SUSTAINED] if len(times) > SUSTAINED else times.min()
    return float(times[times <= settled + 86400].max())

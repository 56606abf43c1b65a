"""The real pipeline, with a meter on what its learning costs."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.evaluation.tally import HOUR_S, Figures, share
from zeek_bridge.evaluation.traffic import DAY
from zeek_bridge.evidence.buffer import EvidenceBuffer
from zeek_bridge.features.observer import Observations
from zeek_bridge.labels.policy import Policy
from zeek_bridge.pipeline.sensor import Pipeline
from zeek_bridge.settings import Settings

Ledger = dict[float, Counter[str]]  # By hour.


class _MeteredKeeper(EvidenceBuffer):
    def __init__(self, billed: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__()
        self._billed = billed

    def add_flows(self, flows: Observations, verdicts: np.ndarray) -> None:
        with self._billed():
            super().add_flows(flows, verdicts)

    def add_hits(self, hits: pl.DataFrame) -> None:
        with self._billed():
            super().add_hits(hits)


class MeteredPipeline(Pipeline):
    """Bills the whole process's CPU time while it keeps evidence or learns, so nothing else may run then."""

    def __init__(self, settings: Settings, policy: Policy) -> None:
        super().__init__(settings, policy)
        self.ledger: defaultdict[float, Any] = defaultdict(Counter)
        self._hour, self._labels_booked = 0.0, 0
        self._is_billing = False
        self._young: deque[tuple[float, int]] = deque()  # Period ends within a day, and the flows by then.
        self._day_old_until, self._day_old, self._day_old_kept = -float("inf"), 0, 0
        self.learner.buffer = _MeteredKeeper(self._billed)

    def kept_share(self) -> float | None:
        """Of the flows that have become a day old, the share that was still kept then."""
        return share(self._day_old_kept, self._day_old)

    def book(self) -> None:
        """Enters what has happened since the last call under the current hour."""
        entry = self.ledger[self._hour]
        entry["labels"] += self.counts["labels"] - self._labels_booked
        self._labels_booked = self.counts["labels"]
        for _, update in self.updates:
            entry.update(updates=1, updates_failed=update.failed, learning_cpu_s=update.cpu_s)
        tables = chain(*self.learner.buffer.unmerged().values())
        entry["bytes_stored"] = max(entry["bytes_stored"], sum(table.estimated_size() for table in tables))
        self.updates.clear()
        self.periods.clear()

    def keep_schedule(self, now: float) -> None:
        self._hour = now // HOUR_S * HOUR_S
        super().keep_schedule(now)

    def close_period(self, end: float, now: float, traffic_s: float) -> None:
        with self._billed():
            super().close_period(end, now, traffic_s)
            self.finish_update()
        self._count_day_old(end)

    @contextmanager
    def _billed(self) -> Iterator[None]:
        """Work within billed work is billed once."""
        is_nested, self._is_billing, started = self._is_billing, True, time.process_time()
        yield
        if not is_nested:
            self.ledger[self._hour]["update_cpu_s"] += time.process_time() - started
            self._is_billing = False

    def _count_day_old(self, now: float) -> None:
        self._young.append((now, self.counts["flows_read"]))
        since, evidence = self._day_old_until, self.learner.evidence
        while self._young[0][0] <= now - DAY:
            self._day_old_until, self._day_old = self._young.popleft()
        if self._day_old_until > since:
            kept = pl.concat([evidence.sample[["uid", "end"]], evidence.hits[["uid", "end"]]])
            turned = kept["end"].is_between(since, self._day_old_until, closed="left")
            self._day_old_kept += kept["uid"].filter(turned).n_unique()


def costs(entries: list[Any], scored_hours: int) -> Figures:
    """The figures of some of a ledger's hours."""

    def total(name: str) -> float:
        return sum(entry[name] for entry in entries)

    return {
        "incidents": total("incidents"),
        "false_incidents_a_day": share(total("false_incidents") * 24, scored_hours),
        "labels_used": total("labels"),
        "bytes_stored": max((entry["bytes_stored"] for entry in entries), default=0),
        "updates": total("updates"),
        "updates_failed": total("updates_failed"),
        "update_cpu_s": round(total("update_cpu_s"), 3),
        "learning_cpu_s": round(total("learning_cpu_s"), 3),
    }

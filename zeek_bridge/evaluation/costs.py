"""The real engine, with a meter on what its learning costs."""

import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl

from zeek_bridge.evaluation.tally import HOUR_S, Figures, share
from zeek_bridge.evaluation.traffic import DAY
from zeek_bridge.labels.policy import Policy
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.settings import Settings

Ledger = dict[float, Counter[str]]  # By hour.


class MeteredEngine(Engine):
    """Bills the whole process's CPU time while it keeps evidence or learns, so nothing else may run then."""

    def __init__(self, settings: Settings, policy: Policy) -> None:
        super().__init__(settings, policy, self._billed)
        self.ledger: defaultdict[float, Any] = defaultdict(Counter)
        self._labels_booked, self._unbooked_cpu_s = 0, 0.0
        self._young: deque[tuple[float, int]] = deque()  # Period ends within a day, and the flows by then.
        self._flows_in_periods = 0
        self._day_old_until, self._day_old, self._day_old_kept = -float("inf"), 0, 0

    def kept_share(self) -> float | None:
        """Of the flows that have become a day old, the share that was still kept then."""
        return share(self._day_old_kept, self._day_old)

    def book(self, now: float) -> None:
        """Enters what has happened since the last call under the hour of this time."""
        entry, journal = self.ledger[now // HOUR_S * HOUR_S], self.take_journal()
        entry.update(labels=self.counts["labels"] - self._labels_booked, update_cpu_s=self._unbooked_cpu_s)
        self._labels_booked, self._unbooked_cpu_s = self.counts["labels"], 0.0
        for _, update in journal.updates:
            entry.update(updates=1, updates_failed=update.failed, learning_cpu_s=update.cpu_s)
        entry["bytes_stored"] = max(entry["bytes_stored"], self.trainer.evidence_bytes())
        for period in journal.periods:
            self._flows_in_periods += period.counts.get("flows_read", 0)
            self._count_day_old(period.end)

    @contextmanager
    def _billed(self) -> Iterator[None]:
        started = time.process_time()
        yield
        self._unbooked_cpu_s += time.process_time() - started

    def _count_day_old(self, now: float) -> None:
        self._young.append((now, self._flows_in_periods))
        since = self._day_old_until
        while self._young[0][0] <= now - DAY:
            self._day_old_until, self._day_old = self._young.popleft()
        if self._day_old_until > since:
            evidence = self.trainer.evidence()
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

"""Finds the past flows that today's rules or lists call hostile, and hands them to the state as labels.

The search runs in the command's own process, so a running daemon is held up only to take the result.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any

import polars as pl

from zeek_bridge.evidence.late import LateLabels
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.scan import OnProgress, Scan
from zeek_bridge.labels.hostile import HostileList
from zeek_bridge.labels.matcher import MAX_WAITING
from zeek_bridge.labels.matching import WAITING, alert_ids, match
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs import suricata
from zeek_bridge.logs.sources import conn_logs, eve_logs
from zeek_bridge.logs.tail.discovery import is_pipe
from zeek_bridge.service.late_labels import packed, unpacked
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import Settings

_COUNTERS = ("alerts_read", "alerts_teaching", "alerts_unmatched", "archived_flows_read", "bad_lines")


@dataclass(frozen=True)
class Sources:
    captures: Sequence[Path] = ()
    rules: Sequence[Path] = ()  # In place of the site's,
    suricata_config: Path | None = None  # which this file names.
    eve: Sequence[str] = ()
    lists: Sequence[Path] = ()
    archives: Sequence[str] = ()  # In place of the settings' conn logs and their rotated forms.
    since: float | None = None
    until: float | None = None


def rescan(settings: Settings, sources: Sources, on_progress: OnProgress | None = None) -> dict[str, Any]:
    search = _Search(settings, sources, on_progress)
    with suricata.scanned(sources.captures, sources.rules, sources.suricata_config) as scans:
        for alerts in search.alert_rounds([*sources.eve, *scans]):
            search.find_flows(alerts)
    taken = ask(settings, "take_labels", hits=packed(search.labels.hits))
    return {
        **{name: search.counts[name] for name in _COUNTERS},
        "addresses_listed": len(search.hostile),
        "sampled_signatures": search.labels.shares,
        **taken,
    }


class _Search:
    def __init__(self, settings: Settings, sources: Sources, on_progress: OnProgress | None) -> None:
        self._settings, self._sources, self._on_progress = settings, sources, on_progress
        # Whatever may be refused comes before the long work.
        self._policy = Policy.load(settings.policy)
        self._period = sources.since or 0.0, sources.until or inf
        self.hostile = HostileList.read(sources.lists, sources.since, sources.until)
        conn_logs(sources.archives, {}, follow=False).close()
        self._kept = unpacked(ask(settings, "kept_flows"))
        self.labels = LateLabels()
        self.counts: Counter[str] = Counter()

    def alert_rounds(self, logs: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The alerts that teach, as WAITING, in as few parts as memory allows."""
        alerts = WAITING.to_frame()
        with closing(eve_logs(logs, {}, follow=False)) as eve:
            while batch := eve.read():
                if len(alerts) >= MAX_WAITING:
                    yield alerts
                    alerts = alerts.clear()
                judged = self._policy.judge(batch.alerts)
                teaching = judged.filter("teaches", pl.col("ts").is_between(*self._period))
                self.counts.update(
                    alerts_read=len(judged), alerts_teaching=len(teaching), bad_lines=batch.bad_lines
                )
                alerts = pl.concat([alerts, alert_ids(teaching)], rechunk=True)
        yield alerts

    def find_flows(self, alerts: pl.DataFrame) -> None:
        """The archives come first: a flow that is found there is no sample, and weighs as itself."""
        for flows in self._archived():
            if alerts.is_empty() and not self.hostile:
                return
            matches, alerts = match(alerts, flows)
            self.labels.add(pl.concat([matches, self.hostile.match(flows)]))
        kept = Observations.of(self._kept)
        matches, alerts = match(alerts, kept)
        matches = pl.concat([matches, self.hostile.match(kept)])
        chances = matches[["uid"]].join(self._kept[["uid", "chance"]], on="uid", maintain_order="left")
        self.labels.add(matches, chances["chance"])
        self.counts.update(alerts_unmatched=int(alerts["fit"].is_infinite().sum()))

    def _archived(self) -> Iterator[Observations]:
        """With the context that they had on arrival, as far as the archives reach back."""
        live = not self._sources.archives
        zeek = [log for log in self._settings.zeek if not is_pipe(log)] if live else self._sources.archives
        eve = (
            [log for log in self._settings.eve if not is_pipe(log)]
            if live and not self._settings.zeek
            else []
        )
        scan = Scan(
            zeek,
            eve,
            live=live,
            details=False,
            local_nets=self._settings.local_nets,
            on_progress=self._on_progress,
        )
        try:
            yield from scan.flows()
        finally:
            self.counts.update(archived_flows_read=scan.flows_read, bad_lines=scan.bad_lines)

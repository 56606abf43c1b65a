"""Finds the past flows that today's rules or lists call hostile, and hands them to the state as labels.

The search runs in the command's own process, so a running daemon is held up only to take the result.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from math import inf
from pathlib import Path
from typing import Any

import polars as pl

from zeek_bridge import plain
from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.channels.watch import ChannelWatch
from zeek_bridge.evidence.late import LateLabels
from zeek_bridge.features.keys import connections_of
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.scan import OnProgress, Scan
from zeek_bridge.labels.hostile import HostileList
from zeek_bridge.labels.matcher import MAX_WAITING
from zeek_bridge.labels.matching import NO_MATCHES, WAITING, alert_ids, match
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs import suricata
from zeek_bridge.logs.schema import FIRST_INTEL_ID
from zeek_bridge.logs.sources import conn_logs, eve_logs
from zeek_bridge.logs.tail.discovery import is_pipe
from zeek_bridge.service.late_labels import packed, unpacked
from zeek_bridge.service.requests import ask
from zeek_bridge.settings import DEFAULT_METHOD, Settings
from zeek_bridge.triage.watches import Watches

MAX_CHANNELS = 2000  # Labelled ones, of one re-scan. The latest are kept.
_COUNTERS = (
    *("alerts_read", "alerts_teaching", "alerts_unmatched"),
    *("archived_flows_read", "details_read", "bad_lines"),
)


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
        for number, alerts in enumerate(search.alert_rounds([*sources.eve, *scans])):
            search.find_flows(alerts, with_intel=number == 0)
    taken = ask(
        settings, "take_labels", hits=packed(search.labels.hits), channels=plain.to_json(search.channels)
    )
    return {
        **{name: search.counts[name] for name in _COUNTERS},
        **search.hostile.counts(),
        "sampled_signatures": search.labels.shares,
        **taken,
    }


def _match_any_sensor(alerts: pl.DataFrame, flows: Observations) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A capture's alerts name no sensor, so they may be about the flows of any."""
    matches, alerts = match(alerts, flows)
    if (flows.flows["sensor"] == "").all():
        return matches, alerts
    unnamed = connections_of(flows.flows.with_columns(sensor=pl.lit("")))
    more, alerts = match(alerts, replace(flows, connection=unnamed))
    return pl.concat([matches, more]), alerts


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
        self.channels: list[Labelled] = []
        self.counts: Counter[str] = Counter()

    def alert_rounds(self, logs: Sequence[str]) -> Iterator[pl.DataFrame]:
        """The alerts that teach, as WAITING, in as few parts as memory allows."""
        alerts = WAITING.to_frame()
        with closing(eve_logs(logs, {}, follow=False)) as eve:
            while batch := eve.read():
                if len(alerts) >= MAX_WAITING:
                    yield alerts
                    alerts = alerts.clear()
                self.counts.update(bad_lines=batch.bad_lines)
                alerts = pl.concat([alerts, self._teaching(batch.alerts)], rechunk=True)
        yield alerts

    def find_flows(self, alerts: pl.DataFrame, *, with_intel: bool) -> None:
        """The archives come first: a flow that is found there is no sample, and weighs as itself."""
        scan = self._archives()
        watches = Watches(scan, ChannelWatch)
        for batch in scan:
            if with_intel and len(intel := batch.alerts.filter(pl.col("signature_id") >= FIRST_INTEL_ID)):
                alerts = pl.concat([alerts, self._teaching(intel)], rechunk=True).tail(2 * MAX_WAITING)
            self.counts.update(details_read=sum(map(len, batch.details.by_log().values())))
            self.hostile.names.add_details(batch.details)
            found = [NO_MATCHES]
            for flows in batch.flows:
                matches, alerts = _match_any_sensor(alerts, flows)
                found += [matches, self.hostile.match(flows)]
            self.labels.add(matches := pl.concat(found))
            if self._settings.method == DEFAULT_METHOD:  # The papers' methods judge single flows only.
                watches.add(batch, matches)
                self._keep(watches.take_labelled())
        watches.settle()
        self._keep(watches.take_labelled())
        self.counts.update(archived_flows_read=scan.flows_read, bad_lines=scan.bad_lines)

        kept = Observations.of(self._kept)
        matches, alerts = _match_any_sensor(alerts, kept)
        matches = pl.concat([matches, self.hostile.match(kept)])
        chances = matches[["uid"]].join(self._kept[["uid", "chance"]], on="uid", maintain_order="left")
        self.labels.add(matches, chances["chance"])
        self.counts.update(alerts_unmatched=int(alerts["fit"].is_infinite().sum()))

    def _teaching(self, alerts: pl.DataFrame) -> pl.DataFrame:
        teaching = self._policy.judge(alerts).filter("teaches", pl.col("ts").is_between(*self._period))
        self.counts.update(alerts_read=len(alerts), alerts_teaching=len(teaching))
        return alert_ids(teaching)

    def _keep(self, channels: list[Labelled]) -> None:
        self.channels = [*self.channels, *channels][-MAX_CHANNELS:]

    def _archives(self) -> Scan:
        """Their flows get the context that they had on arrival, as far as the archives reach back."""
        live = not self._sources.archives
        zeek = [log for log in self._settings.zeek if not is_pipe(log)] if live else self._sources.archives
        eve = (
            [log for log in self._settings.eve if not is_pipe(log)]
            if live and not self._settings.zeek
            else []
        )
        return Scan(
            zeek,
            eve,
            live=live,
            local_nets=self._settings.local_nets,
            on_progress=self._on_progress,
        )

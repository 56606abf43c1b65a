"""The methods under evaluation, and the baselines that need no learner of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import polars as pl

from zeek_bridge.evaluation.costs import Ledger, MeteredEngine
from zeek_bridge.evaluation.sources import Step
from zeek_bridge.evaluation.tally import HOUR_S, Tally, is_scored
from zeek_bridge.features.observer import Observations
from zeek_bridge.incidents.dispatch import Report
from zeek_bridge.labels.policy import Policy
from zeek_bridge.model.verdicts import ATTACK, NORMAL, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.pipeline.lone_sensor import LoneSensor
from zeek_bridge.settings import Settings

MAX_ALERTED_HOSTS = 2_000_000
MAX_REMEMBERED_FLOWS = 10_000_000  # Whose truth an incident may yet ask for. Each takes 16 bytes.


@dataclass
class Entry:
    """One row of the results."""

    name: str
    kind: str  # "method", "baseline" or "delay".
    tally: Tally = field(default_factory=Tally)
    ledger: Ledger | None = None
    facts: dict[str, Any] = field(default_factory=dict)


class Contender(Protocol):
    """Judges each flow on arrival. Of the truth, only `alerted` and `scored` may sway it."""

    def take(self, step: Step) -> None: ...

    def entries(self) -> list[Entry]: ...


class PipelineRun:
    """The real pipeline under some settings; `frozen` adds the model that it had when scoring began."""

    def __init__(self, settings: Settings, kind: str = "method", *, frozen: bool = False) -> None:
        unbudgeted = settings.model_copy(update={"daily_budget": 0})  # A budget would hide false incidents.
        self.engine = MeteredEngine(unbudgeted, Policy.load(settings.policy))
        self._entry = Entry(settings.method, kind, ledger=self.engine.ledger)
        self._frozen = Entry(f"{settings.method}, frozen", "baseline") if frozen else None
        self._frozen_model: Model | None = None
        self._frozen_channels: LoneSensor | None = None  # From the first details on.
        self._incidents = _IncidentBook(self.engine.ledger)

    def take(self, step: Step) -> None:
        engine, scored = self.engine, is_scored(step.truth)
        engine.add_eve(step.eve)
        for details in step.details:
            engine.add_details(details)
            if self._frozen and details:
                settings = engine.settings
                lone = self._frozen_channels or LoneSensor(settings.sensitivity, settings.local_nets)
                lone.add_details(details)
                self._frozen_channels = lone
        live, frozen, stop = [], [], 0
        for flows, scores in engine.add_flows(step.flows):
            live.append(scores)
            stop += len(flows)
            if self._frozen:
                frozen.append(self._frozen_scores(flows, scores))
                if not self._frozen_model and scored[stop - len(flows) : stop].any():
                    self._frozen_model = engine.trainer.model()
            engine.book(step.times[stop - 1])
        for entry, parts in ((self._entry, live), (self._frozen, frozen)):
            if entry:
                scores = Scores(*map(np.concatenate, zip(*parts, strict=True)))
                entry.tally.add(step, scores.verdicts, scores)
        self._incidents.add_flows(step, scored)
        self._incidents.add_reports(engine.tracker.take_outgoing())

    def entries(self) -> list[Entry]:
        engine = self.engine
        engine.settle()
        self._incidents.add_reports(engine.tracker.take_outgoing())
        self._entry.facts = {
            "label_delay_s": engine.settings.label_delay,
            "model_versions": engine.trainer.latest_version(),
            "kept_share": engine.kept_share(),
        }
        return [self._entry, *filter(None, [self._frozen])]

    def _frozen_scores(self, flows: Observations, live: Scores) -> Scores:
        model = self._frozen_model
        if self._frozen_channels:  # It gets to know the site before it has a model, too.
            scores = self._frozen_channels.score(flows, model)
            return scores if model else live
        return model.score(flows.features, flows.behaviour) if model else live


class _IncidentBook:
    """An incident is false if the flow that it shows the analyst is normal.

    A channel is judged some time after that flow or, if the flow is still open, before it.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._truth = pl.DataFrame(schema={"uid": pl.UInt64, "hour": pl.Float64, "is_normal": pl.Boolean})
        self._unbooked = pl.DataFrame(schema={"uid": pl.UInt64})

    def add_flows(self, step: Step, scored: np.ndarray) -> None:
        hours = pl.Series(step.times // HOUR_S * HOUR_S)
        rows = step.truth.select(pl.col("uid").hash(), hour=hours, is_normal=pl.col("label") == "normal")
        self._book(rows := rows.filter(scored))
        self._truth = pl.concat([self._truth, rows], rechunk=False).tail(MAX_REMEMBERED_FLOWS)

    def add_reports(self, reports: Sequence[Report]) -> None:
        if reports:
            uids = pl.Series("uid", [report.destination.flow["uid"] for report in reports], pl.String)
            self._unbooked = pl.concat([self._unbooked, uids.hash().to_frame()]).tail(MAX_REMEMBERED_FLOWS)
            self._book(self._truth)

    def _book(self, truth: pl.DataFrame) -> None:
        if len(self._unbooked):
            shown = truth.filter(pl.col("uid").is_in(self._unbooked["uid"].implode())).unique("uid")
            for _, hour, is_normal in self._unbooked.join(shown, "uid").iter_rows():
                self._ledger[hour].update(incidents=1, false_incidents=is_normal)
            self._unbooked = self._unbooked.join(shown, "uid", "anti")


class SuricataAlone:
    def __init__(self) -> None:
        self._entry = Entry("Suricata alone", "baseline")

    def take(self, step: Step) -> None:
        self._entry.tally.add(step, np.where(step.truth["alerted"].to_numpy(), ATTACK, NORMAL))

    def entries(self) -> list[Entry]:
        return [self._entry]


class AlertedHosts:
    """Calls a flow an attack if an earlier flow of its originator drew an alert."""

    def __init__(self, alert_delay_s: float = 0.0) -> None:
        self._entry = Entry("hosts already alerted on", "baseline")
        self._delay_s = alert_delay_s
        self._since = pl.DataFrame(schema={"orig_h": pl.String, "since": pl.Float64})

    def take(self, step: Step) -> None:
        flows = step.flows.flows[["orig_h"]].with_columns(time=step.times)
        new = flows.filter(step.truth["alerted"] == 1).select("orig_h", since=pl.col("time") + self._delay_s)
        hosts = pl.concat([self._since, new]).unique("orig_h", keep="first", maintain_order=True)
        self._since = hosts.tail(MAX_ALERTED_HOSTS)
        joined = flows.join(hosts, on="orig_h", how="left", maintain_order="left")
        known = (joined["time"] > joined["since"]).fill_null(False)
        self._entry.tally.add(step, np.where(known.to_numpy(), ATTACK, NORMAL))

    def entries(self) -> list[Entry]:
        return [self._entry]

"""The methods under evaluation, and the baselines that need no learner of their own."""

from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import polars as pl

from zeek_bridge.evaluation.costs import Ledger, MeteredEngine
from zeek_bridge.evaluation.sources import Step
from zeek_bridge.evaluation.tally import HOUR_S, Tally, is_scored
from zeek_bridge.labels.policy import Policy
from zeek_bridge.model.verdicts import ATTACK, NORMAL, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.settings import Settings

MAX_ALERTED_HOSTS = 2_000_000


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

    def take(self, step: Step) -> None:
        engine, scored = self.engine, is_scored(step.truth)
        engine.add_eve(step.eve)
        live, frozen, stop = [], [], 0
        for flows, scores in engine.add_flows(step.flows):
            live.append(scores)
            stop += len(flows)
            if self._frozen:
                model = self._frozen_model
                frozen.append(model.score(flows.features, flows.behaviour) if model else scores)
                if not model and scored[stop - len(flows) : stop].any():
                    self._frozen_model = engine.trainer.model()
            engine.book(step.times[stop - 1])
        for entry, parts in ((self._entry, live), (self._frozen, frozen)):
            if entry:
                scores = Scores(*map(np.concatenate, zip(*parts, strict=True)))
                entry.tally.add(step, scores.verdicts, scores)
        self._book_incidents(step.truth.with_columns(hour=step.times // HOUR_S * HOUR_S).filter(scored))

    def entries(self) -> list[Entry]:
        engine = self.engine
        self._entry.facts = {
            "label_delay_s": engine.settings.label_delay,
            "model_versions": engine.trainer.latest_version(),
            "kept_share": engine.kept_share(),
        }
        return [self._entry, *filter(None, [self._frozen])]

    def _book_incidents(self, truth: pl.DataFrame) -> None:
        """An incident is false if the flow that it shows the analyst is normal."""
        uids = pl.Series(
            [due.destination.flow["uid"] for due in self.engine.tracker.take_outgoing()], dtype=pl.String
        )
        shown = truth.filter(pl.col("uid").is_in(uids.implode()))
        for hour, label in shown[["hour", "label"]].iter_rows():
            self.engine.ledger[hour].update(incidents=1, false_incidents=label == "normal")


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

"""Runs methods and baselines side by side over one pass of the traffic, and gathers their figures."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.contenders import AlertedHosts, Contender, Entry, PipelineRun, SuricataAlone
from zeek_bridge.evaluation.costs import costs
from zeek_bridge.evaluation.learners import PlainLearners
from zeek_bridge.evaluation.sources import Traffic
from zeek_bridge.evaluation.tally import Figures, figures, figures_by_family
from zeek_bridge.evaluation.traffic import DAY, HOUR
from zeek_bridge.reports.timeline import period_length
from zeek_bridge.settings import Settings

FORMAT = 1  # Of the results.
SWEPT_DELAYS_S = (HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 60 * DAY, 90 * DAY)


@dataclass(frozen=True)
class Plan:
    methods: Sequence[str] = ()  # The settings' method, if none.
    simple_baselines: bool = True
    plain_learners: bool = False
    retrain_every_s: float = DAY
    delays_s: Sequence[float] = ()  # Further label delays at which to run the first method.
    seed: int = 0


def evaluate(
    traffic: Traffic, settings: Settings, plan: Plan, on_progress: Callable[[int], None] | None = None
) -> dict[str, Any]:
    """The results, ready for JSON. Memory follows one step of the traffic."""
    if plan.delays_s and not traffic.timed:
        raise UserError("a sweep of the delay needs flows with times, which NetFlow lacks")
    if plan.plain_learners and traffic.flows is None:
        traffic = traffic.held()
    (contenders, notes), flows = _contenders(traffic, settings, plan), 0
    for step in traffic.steps:
        for contender in contenders:
            contender.take(step)
        flows += len(step.flows)
        if on_progress:
            on_progress(flows)
    entries = [entry for contender in contenders for entry in contender.entries()]
    hours = entries[0].tally.counts()["hour"].unique().sort().to_list()
    if not hours:
        raise UserError(f"none of the {flows:,} flows is scored: all are unknown or within the warm-up")
    if traffic.teacher:
        notes.insert(0, f"The alerts are simulated: {traffic.teacher}.")
    period_s = period_length(hours)
    rows = [_result(entry, period_s) for entry in entries]
    return {
        "format": FORMAT,
        "name": traffic.name,
        "flows": flows,
        "timed": traffic.timed,
        "period_s": period_s,
        "settings": settings.model_dump(
            include={"sensitivity", "label_delay", "update_every", "keep_evidence"}
        ),
        "teacher": asdict(traffic.teacher) if traffic.teacher else None,
        "notes": traffic.notes + notes,
        **{
            f"{kind}s": [row for row in rows if row["kind"] == kind]
            for kind in ("method", "baseline", "delay")
        },
    }


def _contenders(traffic: Traffic, settings: Settings, plan: Plan) -> tuple[list[Contender], list[str]]:
    first, *others = (
        settings.model_copy(update={"method": name})
        for name in dict.fromkeys(plan.methods or [settings.method])
    )
    contenders: list[Contender] = [
        PipelineRun(first, frozen=plan.simple_baselines),
        *map(PipelineRun, others),
    ]
    contenders += [PipelineRun(first.model_copy(update={"label_delay": s}), "delay") for s in plan.delays_s]
    alert_delay_s = traffic.teacher.delay_s if traffic.teacher else 0.0
    if plan.simple_baselines:
        contenders += [SuricataAlone(), AlertedHosts(alert_delay_s)]
    if not plan.plain_learners:
        return contenders, []
    delay_s = max(settings.label_delay, alert_delay_s)
    learners = PlainLearners(plan.retrain_every_s, delay_s, traffic.flows or 0, plan.seed)
    return [*contenders, learners], [learners.note()]


def _result(entry: Entry, period_s: float) -> Figures:
    def of(counts: pl.DataFrame, start: float | None = None) -> Figures:
        if entry.ledger is None:
            return figures(counts)
        hours = [row for hour, row in entry.ledger.items() if start in (None, hour // period_s * period_s)]
        return figures(counts) | costs(hours, counts["hour"].n_unique())

    counts = entry.tally.counts().sort("hour").with_columns(start=pl.col("hour") // period_s * period_s)
    periods = counts.partition_by("start", as_dict=True)
    return {
        "name": entry.name,
        "kind": entry.kind,
        **of(counts),
        **entry.facts,
        "families": figures_by_family(counts),
        "periods": [{"start": start, **of(rows, start)} for (start,), rows in periods.items()],
        "error_reject_curve": [point._asdict() for point in entry.tally.error_reject_curve()],
    }

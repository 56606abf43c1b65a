"""The commands that measure and describe."""

import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Option

from zeek_bridge.cli.cross_site import Sites, show_cross_site
from zeek_bridge.cli.options import Config, Eve, Json, Since, State, Until, Zeek, moment, settings_from
from zeek_bridge.cli.terminal import reading_progress, show_json, show_table, tell
from zeek_bridge.errors import UserError

if TYPE_CHECKING:
    from zeek_bridge.evaluation.sources import Traffic
    from zeek_bridge.settings import Settings

app = typer.Typer()

LABELLED_WARM_UP = "3h"
NETFLOW_SUFFIXES = (".csv", ".csv.gz")


class ThresholdName(StrEnum):
    none = "none"
    source = "source"
    pair = "pair"


def _duration(help: str) -> Any:
    return Option(metavar="TIME", help=help)


def _share(help: str) -> Any:
    return Option(min=0, max=1, metavar="SHARE", help=help)


@app.command()
def evaluate(
    zeek: Zeek = None,
    eve: Eve = None,
    truth: Annotated[Path | None, Option(metavar="FILE", help="CSV of uid and label, for --zeek.")] = None,
    labelled: Annotated[
        list[str] | None, Option(metavar="PATH", help="Labelled conn logs, or a NetFlow v2 CSV file.")
    ] = None,
    year: Annotated[
        int | None, Option(min=10_000, max=10**9, metavar="FLOWS", help="Generate a year of this many flows.")
    ] = None,
    cross_site: Sites = None,
    method: Annotated[list[str] | None, Option(metavar="NAME", help="A way of learning. Repeats.")] = None,
    label_delay: Annotated[str | None, _duration("How long labels wait, such as 30d.")] = None,
    update_every: Annotated[str | None, _duration("The time between updates.")] = None,
    warm_up: Annotated[str | None, _duration("Leave this much at the start unscored.")] = None,
    coverage: Annotated[float | None, _share("Teacher: the share of attackers that it hits.")] = None,
    threshold: Annotated[
        ThresholdName | None, Option(help="Teacher: one alert per source or pair in ten minutes.")
    ] = None,
    stray_rate: Annotated[float | None, _share("Teacher: the share of normal flows that it hits.")] = None,
    alert_delay: Annotated[str | None, _duration("Teacher: how late its alerts come.")] = None,
    seed: Annotated[int, Option(min=0, metavar="N", help="For every random draw.")] = 0,
    baselines: Annotated[
        bool, Option("--baselines", help="Add the paper's batch and stream learners.")
    ] = False,
    retrain_every: Annotated[str, _duration("How often those learners retrain.")] = "1d",
    sweep_delay: Annotated[bool, Option("--sweep-delay", help="Also try delays from 1h to 90d.")] = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write a page with plots.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Measure detection against the truth. No state is read or changed."""
    if [truth, labelled or None, year, cross_site or None].count(None) != 3 or ((zeek or eve) and not truth):
        raise UserError("name one source: --zeek with --truth, or --labelled, --year or --cross-site")
    if html and not html.parent.is_dir():
        raise UserError(f"cannot write {html}: there is no such folder")
    timing = {"label_delay": label_delay, "update_every": update_every}
    settings = settings_from(config, needs=("zeek",) * bool(truth), zeek=zeek, eve=eve, **timing)
    if cross_site:
        others = (coverage, threshold, stray_rate, alert_delay, warm_up, html)
        if method or baselines or sweep_delay or any(option is not None for option in others):
            raise UserError(
                "--cross-site takes only --label-delay, --update-every, --seed, --config and --json"
            )
        from zeek_bridge.evaluation.cross_site import cross_site as compare

        (show_json if json else show_cross_site)(compare(cross_site, settings, seed))
        return
    from zeek_bridge.evaluation import evaluate as evaluation
    from zeek_bridge.evaluation.page import evaluation_page
    from zeek_bridge.evaluation.teacher import Teacher
    from zeek_bridge.reports.page import write_page

    plan = evaluation.Plan(
        methods=method or (),
        plain_learners=baselines,
        retrain_every_s=_seconds(retrain_every, "--retrain-every", least=1),
        delays_s=evaluation.SWEPT_DELAYS_S * sweep_delay,
        seed=seed,
    )
    lessons: dict[str, Any] = {"coverage": coverage, "threshold": threshold, "stray_rate": stray_rate}
    lessons["delay_s"] = _seconds(alert_delay, "--alert-delay") if alert_delay else None
    lessons = {name: value for name, value in lessons.items() if value is not None}
    taught = bool(lessons or labelled or (truth and not settings.eve))
    traffic = _traffic(
        settings.model_copy(update={"eve": []}) if taught else settings, truth, labelled, year, seed
    )
    if warm_up := warm_up or (LABELLED_WARM_UP if labelled else None):
        traffic = traffic.after_warm_up(_seconds(warm_up, "--warm-up"))
    if taught:
        traffic = traffic.taught_by(Teacher(**lessons, seed=seed))
    with reading_progress("Evaluating") as bar:
        results = evaluation.evaluate(
            traffic, settings, plan, lambda n: bar(n, max((traffic.flows or 0) - n, 0))
        )
    (show_json if json else _show_results)(results)
    if html:
        write_page(html, evaluation_page(results))


@app.command()
def report(
    state: State = None,
    since: Since = None,
    until: Until = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write here, not to standard output.")] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Describe a period, by default the logs' last 30 days, as one HTML page."""
    if not (html or json) and sys.stdout.isatty():
        raise UserError("name a file for the page with --html, or redirect the output")
    from zeek_bridge.reports.page import write_page
    from zeek_bridge.reports.period import period_page, read_period
    from zeek_bridge.store.folder import StateFolder

    with StateFolder(settings_from(config, state=state).state) as folder:
        period = read_period(folder, moment(since), moment(until))
    if html:
        write_page(html, period_page(period))
    if json:
        show_json(period)
    elif not html:
        typer.echo(period_page(period).encode())


def _traffic(
    settings: "Settings", truth: Path | None, labelled: Sequence[str] | None, year: int | None, seed: int
) -> "Traffic":
    from zeek_bridge.evaluation import sources, traffic

    if truth:
        return sources.from_logs(settings, truth)
    if year:
        return sources.from_world("a generated year", traffic.year(year, seed=seed), year)
    assert labelled
    if not any(path.lower().endswith(NETFLOW_SUFFIXES) for path in labelled):
        return sources.from_labelled_logs(labelled)
    if len(labelled) > 1:
        raise UserError("a NetFlow file is evaluated alone")
    return sources.from_netflow(Path(labelled[0]), seed)


def _seconds(text: str, option: str, least: float = 0) -> float:
    from zeek_bridge.settings import seconds

    try:
        if (value := seconds(text)) < least:
            raise ValueError(f"it must be {least} s or more")
    except ValueError as error:
        raise UserError(f"{option}: {error}") from error
    return value


def _show_results(results: dict[str, Any]) -> None:
    from zeek_bridge.evaluation.page import RATE_HEADS, rate_cells
    from zeek_bridge.wording import span

    rows = [[row["name"], *rate_cells(row)] for row in results["methods"] + results["baselines"]]
    rows += [
        [f"{row['name']}, delay {span(row['label_delay_s'])}", *rate_cells(row)] for row in results["delays"]
    ]
    show_table([["Method", *RATE_HEADS], *rows], right=range(1, len(RATE_HEADS) + 1))
    for note in results["notes"]:
        tell(note)

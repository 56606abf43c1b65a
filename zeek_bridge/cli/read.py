"""The commands that read logs."""

import sys
import time
from contextlib import nullcontext
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from zeek_bridge.cli.cluster import Location, Topic, open_session
from zeek_bridge.cli.options import Config, Eve, Json, State, Zeek, settings_from
from zeek_bridge.cli.terminal import reading_progress, show_json, tell
from zeek_bridge.incidents.wording import plural

app = typer.Typer()

Method = Annotated[
    str | None,
    typer.Option(
        metavar="NAME", help="The way of learning: alert-rate, delayed-updates or facing-the-unknown."
    ),
]


@app.command()
def run(
    zeek: Zeek = None,
    eve: Eve = None,
    state: State = None,
    method: Method = None,
    incidents_to: Topic = None,
    registry: Location = None,
    config: Config = None,
) -> None:
    """Read the logs, then follow them: the daemon."""
    from zeek_bridge.service.daemon import Daemon

    options = {"zeek": zeek, "eve": eve, "state": state, "incidents_to": incidents_to, "registry": registry}
    Daemon(lambda: settings_from(config, needs=("zeek", "eve"), method=method, **options), open_session).run()


@app.command()
def replay(
    zeek: Zeek = None,
    eve: Eve = None,
    state: State = None,
    verdicts: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each flow's verdict as CSV.")
    ] = None,
    method: Method = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Learn from finished logs, in their own time, and exit."""
    started = time.monotonic()
    settings = settings_from(config, needs=("zeek",), zeek=zeek, eve=eve, state=state, method=method)
    from zeek_bridge.reports.status import COUNTERS
    from zeek_bridge.service import replay as driver

    with (
        driver.VerdictFile(verdicts) if verdicts else nullcontext() as on_scores,
        reading_progress("Replaying") as bar,
    ):
        added = dict.fromkeys(COUNTERS, 0) | driver.replay(settings, on_scores, bar)
    if json:
        show_json(added)
    elif not added["flows_read"] + added["alerts_read"] + added["bad_lines"]:
        tell("Nothing new: these logs are empty, or this state has read them already.")
    else:
        took = f"in {time.monotonic() - started:.1f} s ({plural(added['bad_lines'], 'bad line')})"
        outcome = "No model yet; `status` says why."
        if added["model_version"]:
            outcome = (
                "Flows: {flows_attack:,} attack, {flows_rejected:,} rejected. Model version {model_version}."
            )
        read = f"{plural(added['flows_read'], 'flow')} and {plural(added['alerts_read'], 'alert')}"
        tell(f"Read {read} {took}. {outcome.format_map(added)}")
        if old := added.get("flows_archived"):
            tell(
                f"{plural(old, 'flow')} came from before this state's time, so their incidents were not sent."
            )


@app.command()
def match(zeek: Zeek = None, eve: Eve = None, config: Config = None, json: Json = False) -> None:
    """List each alert with its flow and whether it teaches, as CSV."""
    settings = settings_from(config, needs=("zeek", "eve"), zeek=zeek, eve=eve)
    import polars as pl

    from zeek_bridge.incidents.spreadsheet import as_text
    from zeek_bridge.service.match import match_logs

    parts, bad_lines = match_logs(settings)
    alerts = matched = teaching = 0
    for number, part in enumerate(parts):
        if json:
            text = "".join(
                ("," if alerts + row else "[") + "\n  " + dumps(alert)
                for row, alert in enumerate(part.iter_rows(named=True))
            )
        else:
            texts = [as_text(column) for column in part if column.dtype == pl.String]
            text = part.with_columns(texts).write_csv(include_header=not number)
        # Written by Python, whose error for a closed pipe is the one that ends a command quietly.
        sys.stdout.buffer.write(text.encode())
        alerts, matched = alerts + len(part), matched + part["uid"].count()
        teaching += int(part["teaches"].sum())
    if json:
        sys.stdout.buffer.write(b"\n]\n" if alerts else b"[]\n")
    summary = f"{matched:,} of {alerts:,} alerts match a flow, and {teaching:,} teach"
    tell(f"{summary} ({plural(bad_lines, 'bad line')}).")

"""The `status` command."""

import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from zeek_bridge.cli import leads
from zeek_bridge.cli.dossier import heading
from zeek_bridge.cli.options import Config, Json, State, settings_from
from zeek_bridge.cli.terminal import clear_screen, percent, show, show_json, show_table
from zeek_bridge.errors import UserError
from zeek_bridge.summary import SensorSummary, Status
from zeek_bridge.wording import size, span, utc

WATCH_EVERY_S = 2
SHOWN_NETWORKS, SHOWN_LEADS = 8, 3

_FAULTS = {
    "updates_failed": "failed updates",
    "saves_failed": "failed saves",
    "files_damaged": "damaged files",
    "incident_files_evicted": "incident files deleted for room",
}

app = typer.Typer()


@app.command()
def status(
    state: State = None,
    watch: Annotated[bool, typer.Option("--watch", help="Show it afresh every 2 s, until Ctrl-C.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Say only what needs attention, and exit with 1 if anything does.")
    ] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Show what has been read and learned, how the traffic drifts, and whether all is well."""
    if watch and check:
        raise UserError("give --watch or --check, not both")
    folder = settings_from(config, state=state).state
    if watch:
        _watch(folder, as_json=json)
        return
    now = _read(folder)
    if json:
        show_json(now)
    elif check:
        show(_health(now))
    else:
        _show_status(now)
    if check and not now["healthy"]:
        raise typer.Exit(1)


def _read(state: Path) -> Status:
    from zeek_bridge.reports.status import read_status
    from zeek_bridge.store.folder import StateFolder

    with StateFolder(state) as folder:
        return read_status(folder, SHOWN_LEADS)


def _watch(state: Path, *, as_json: bool) -> None:
    with suppress(KeyboardInterrupt):
        while True:
            now = _read(state)
            if as_json:
                print(dumps(now))
            else:
                clear_screen()
                _show_status(now)
            sys.stdout.flush()
            time.sleep(WATCH_EVERY_S)


def _show_status(status: Status) -> None:
    show_table(_rows(status))
    if status["leads"]:
        heading("The most suspicious traffic of the last seven days; `review` tells more")
        show_table(("", *leads.row(each)) for each in status["leads"])
    if status["drift"]:
        days = [
            (
                utc(day["day"], "%Y-%m-%d"),
                f"{day['flows']:,}",
                *map(percent, (day["attack"], day["rejected"], day["novel"], day["agreement"])),
            )
            for day in status["drift"]
        ]
        show()
        show_table(
            [("Day", "Flows", "Attack", "Rejected", "Novel", "Agrees with Suricata"), *days],
            right=range(1, 6),
        )


def _rows(status: Status) -> Iterator[tuple[str, str]]:
    counts = {key: f"{value:,}" for key, value in status.items() if isinstance(value, int)}

    def filled(template: str) -> str:
        return template.format_map(counts)

    yield "Daemon", "running" if status["running"] else "not running"
    if status["running"]:
        yield "Health", _health(status)
    yield "Model", _model(status)
    if status["log_time"] is not None:
        read_up_to = f"{utc(status['log_time'])} UTC, {span(status['lag_s'] or 0)} ago"
        yield "Read up to", f"{read_up_to}, with {size(status['backlog_bytes'])} to go"
        yield "Flows", filled("{flows_read} read: {flows_attack} attack, {flows_rejected} rejected")
        teaching = filled("{alerts_teaching} teach, of which {alerts_matched} matched a flow")
        yield "Alerts", f"{counts['alerts_read']} read: {teaching}"
        yield "Labels held", filled("{hits_due} due, {hits_waiting} waiting")
        yield "Incidents", _incidents(status["incidents"])
        yield "  latest day", _incidents(status["incidents_last_day"])
    if status["log_time"] is not None or status["model_version"]:
        for title, abilities in (("Can find", status["can_find"]), ("Cannot yet", status["cannot_find"])):
            yield from ((title * (not place), words) for place, words in enumerate(abilities))
    for sensor in status["sensors"]:
        yield from _sensor_rows(sensor)
    if outages := list(_outages(status)):
        yield "Suricata", "; ".join(outages)
    yield "Skipped", filled("{bad_lines} bad lines, {gaps} gaps")
    if faults := [f"{counts[key]} {name}" for key, name in _FAULTS.items() if counts[key] != "0"]:
        yield "Faults", ", ".join(faults)
    yield "Disk", f"{size(status['disk_bytes'])} used, {size(status['disk_free_bytes'])} free"


def _sensor_rows(sensor: SensorSummary) -> Iterator[tuple[str, str]]:
    indent = "  " if sensor["name"] else ""
    if sensor["name"]:
        read = "no flow yet" if sensor["log_time"] is None else f"read up to {utc(sensor['log_time'])} UTC"
        yield (
            "Sensor",
            f"{sensor['name']}: {read}" + ", and its Suricata is silent" * sensor["suricata_silent"],
        )
    if networks := sensor["local_nets"]:
        more = f" and {len(networks) - SHOWN_NETWORKS:,} more" * (len(networks) > SHOWN_NETWORKS)
        how = "inferred" if sensor["local_nets_inferred"] else "set"
        yield f"{indent}Local nets", f"{', '.join(networks[:SHOWN_NETWORKS])}{more} ({how})"
    if offset_s := sensor["clock_offset_s"]:
        way = "ahead of" if offset_s > 0 else "behind"
        yield f"{indent}Clocks", f"Suricata's is {span(abs(offset_s))} {way} Zeek's, which is allowed for"


def _health(status: Status) -> str:
    return "healthy" if status["healthy"] else f"unhealthy: {'; '.join(status['problems'])}"


def _model(status: Status) -> str:
    if not status["model_version"]:
        return f"waiting for {status['waiting_for']}"
    age = "" if status["model_age_s"] is None else f", {span(status['model_age_s'])} old by the logs' clock"
    return (
        f"version {status['model_version']}{age}"
        + ", taught by no signature yet"
        * (status["model_teachers"] == 0 and not any(status["lessons"].values()))
        + ", rolled back: `update` resumes learning" * status["rolled_back"]
    )


def _incidents(counts: dict[str, int]) -> str:
    template = "{incidents:,} ({model_only:,} by the model alone): {sent:,} sent, {held:,} not"
    others = ((counts["dismissed"], "dismissed"), (counts["not_kept"], "only counted"))
    return template.format_map(counts) + "".join(f"; {count:,} more {how}" for count, how in others if count)


def _outages(status: Status) -> Iterator[str]:
    if status["suricata_silent"]:
        yield "silent now" if status["running"] else "silent at the end of what was read"
    if status["outages"]:
        ended = utc(status["last_outage_end"] or 0)
        yield f"{status['outages']:,} outage(s) of {span(status['outage_s'])}, the last until {ended} UTC"

"""The `incidents` command."""

import sys
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated

import typer

from zeek_bridge.cli.options import Config, Json, Since, State, Until, moment, settings_from
from zeek_bridge.cli.terminal import show, show_json, show_table, tell, utc
from zeek_bridge.errors import UserError
from zeek_bridge.incidents import views
from zeek_bridge.incidents.places import as_network, as_place
from zeek_bridge.incidents.records import LEVELS, Incident
from zeek_bridge.incidents.wording import looks_like, standing, target
from zeek_bridge.wording import span

app = typer.Typer()

Level = StrEnum("Level", LEVELS)  # type: ignore[misc]
KINDS = {False: "Model only", True: "Suricata also alerted"}
_CSV_COLUMNS = ("id", "level", "suricata_alerted", "sensor", "orig_h", "flows", "pattern")


@app.command()
def incidents(
    since: Since = None,
    until: Until = None,
    source: Annotated[
        str | None,
        typer.Option("--from", metavar="NETWORK", help="Only originators at this address or network."),
    ] = None,
    destination: Annotated[
        str | None,
        typer.Option(
            "--to", metavar="NETWORK|NAME", help="Only those with a destination there, or below that name."
        ),
    ] = None,
    level: Annotated[
        Level | None, typer.Option(case_sensitive=False, help="Only this level and worse.")
    ] = None,
    alerted: Annotated[
        bool | None,
        typer.Option("--alerted/--model-only", help="Only those on which Suricata did, or did not, alert."),
    ] = None,
    unsent: Annotated[bool, typer.Option("--held", help="Only those that were not sent.")] = False,
    dismissed: Annotated[bool, typer.Option("--all", help="Also those allowed, or labelled normal.")] = False,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="The most of each kind; 0 for all.")] = 20,
    state: State = None,
    config: Config = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    json: Json = False,
) -> None:
    """List incidents, the most serious first."""
    from zeek_bridge.reports.status import read_status
    from zeek_bridge.store import incidents as store
    from zeek_bridge.store.folder import StateFolder

    network, place = _parsed("--from", source, as_network), _parsed("--to", destination, as_place)
    period = moment(since) or 0.0, moment(until)
    if period[1] is not None and period[0] > period[1]:
        raise UserError("--since must be before --until")
    wanted = store.Filter(network, place, LEVELS.index(level or LEVELS[0]), alerted, unsent, dismissed)
    with StateFolder(settings_from(config, state=state).state) as folder:
        listed, left_out = store.top_of_each_kind(folder.db, *period, wanted, limit or None)
        counts = store.incident_counts(folder.db, *period)
        waiting_for = None if counts["incidents"] else read_status(folder)["waiting_for"]
    if json:
        show_json(list(map(views.as_json, listed)))
    elif csv:
        _show_csv(listed)
    else:
        _show_tables(listed)
    _tell_counts(counts, left_out)
    if waiting_for:
        tell(f"The model is waiting for {waiting_for}. `review` needs none.")


def _parsed(option: str, text: str | None, parse: Callable[..., str]) -> str | None:
    try:
        return None if text is None else parse(text, strict=False)
    except UserError as error:
        raise UserError(f"{option}: {error}") from error


def _show_tables(listed: list[Incident]) -> None:
    header = ("Id", "Level", "From", "To", "Looks like", "Flows", "First (UTC)", "For", "")
    for alerted, title in KINDS.items():
        if rows := [_row(each) for each in listed if bool(each.signatures) == alerted]:
            show(title)
            show_table([header, *rows], right=(5,))
            show()


def _row(incident: Incident) -> tuple[str, ...]:
    more = len(incident.destinations) - 1
    others = f", {incident.pattern}" if incident.scan else f" +{more}" * bool(more)
    return (
        incident.id,
        LEVELS[incident.level],
        f"{incident.orig_h} {incident.sensor}".strip(),
        target(incident.lead) + others,
        looks_like(incident),
        f"{incident.flows:,}",
        utc(incident.first_seen),
        span(incident.last_seen - incident.first_seen),
        standing(incident),
    )


def _show_csv(incidents: list[Incident]) -> None:
    import polars as pl

    from zeek_bridge.incidents.spreadsheet import as_text

    listed = list(map(views.as_json, incidents))
    columns = {name: [each[name] for each in listed] for name in _CSV_COLUMNS}
    columns |= {name: [utc(each[name], "%FT%TZ") for each in listed] for name in ("first_seen", "last_seen")}
    columns |= {
        name: [each["typical"][name] for each in listed] for name in ("resp_h", "resp_p", "service", "uid")
    }
    # Not called `label`: filled in by an analyst, that column goes back in through `label --csv`.
    columns |= {name: [each[name] for each in listed] for name in ("standing", "family", "looks_like")}
    columns |= {name: [each["destinations"][0][name] for each in listed] for name in ("name", "request")}
    columns["reasons"] = ["; ".join(each["reasons"]) for each in listed]
    table = pl.DataFrame(columns).rename({"uid": "typical_flow"})
    sys.stdout.write(
        table.with_columns(as_text(each) for each in table if each.dtype == pl.String).write_csv()
    )


def _tell_counts(counts: dict[str, int], left_out: int) -> None:
    sentence = "Incidents: {incidents:,}, of which {sent:,} sent and {held:,} not."
    if counts["dismissed"]:
        sentence += " Allowed or labelled normal: {dismissed:,} (--all)."
    if counts["not_kept"]:
        sentence += " Only counted, in a flood: {not_kept:,}."
    if left_out:
        sentence += f" Not shown: {left_out:,} (--limit 0)."
    tell(sentence.format_map(counts))

"""The `incidents` command."""

import sys
from enum import StrEnum
from ipaddress import ip_network
from typing import Annotated, Any

import typer

from zeek_bridge.cli.options import Config, Json, Since, State, Until, moment, settings_from
from zeek_bridge.cli.terminal import show, show_json, show_table, tell, utc
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.ranking import LEVELS
from zeek_bridge.incidents.wording import destination, standing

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
    level: Annotated[
        Level | None, typer.Option(case_sensitive=False, help="Only this level and worse.")
    ] = None,
    alerted: Annotated[
        bool | None,
        typer.Option("--alerted/--model-only", help="Only those on which Suricata did, or did not, alert."),
    ] = None,
    held: Annotated[bool, typer.Option("--held", help="Only those that were not sent.")] = False,
    dismissed: Annotated[bool, typer.Option("--all", help="Also those allowed, or labelled normal.")] = False,
    limit: Annotated[int, typer.Option(min=0, metavar="N", help="The most of each kind; 0 for all.")] = 20,
    state: State = None,
    config: Config = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    json: Json = False,
) -> None:
    """List incidents, the most serious first."""
    from zeek_bridge.incidents import store
    from zeek_bridge.reports.status import read_status
    from zeek_bridge.store.folder import StateFolder

    try:
        network = None if source is None else ip_network(source, strict=False)
    except ValueError as error:
        raise UserError(f"--from: {error}") from error
    period = moment(since) or 0.0, moment(until)
    if period[1] is not None and period[0] > period[1]:
        raise UserError("--since must be before --until")
    wanted = store.Filter(network, LEVELS.index(level or LEVELS[0]), alerted, held, dismissed)
    with StateFolder(settings_from(config, state=state).state) as folder:
        listed, left_out = store.top_of_each_kind(folder.db, *period, wanted, limit or None)
        counts = store.incident_counts(folder.db, *period)
        waiting_for = None if counts["incidents"] else read_status(folder)["waiting_for"]
    if json or csv:
        (show_json if json else _show_csv)(listed)
    else:
        _show_tables(listed)
    _tell_counts(counts, left_out)
    if waiting_for:
        tell(f"Nothing can be found without a model, which is waiting for {waiting_for}.")


def _show_tables(listed: list[dict[str, Any]]) -> None:
    header = ("Id", "Level", "From", "Typically to", "Pattern", "Flows", "First (UTC)", "Last (UTC)", "")
    for alerted, title in KINDS.items():
        rows = [
            (
                each["id"],
                each["level"],
                f"{each['orig_h']} {each['sensor']}".strip(),
                destination(each["typical"]),
                each["pattern"],
                f"{each['flows']:,}",
                utc(each["first_seen"]),
                utc(each["last_seen"]),
                standing(each),
            )
            for each in listed
            if each["suricata_alerted"] == alerted
        ]
        if rows:
            show(title)
            show_table([header, *rows], right=(5,))
            show()


def _show_csv(listed: list[dict[str, Any]]) -> None:
    import polars as pl

    from zeek_bridge.incidents.spreadsheet import as_text

    columns = {name: [each[name] for each in listed] for name in _CSV_COLUMNS}
    columns |= {name: [utc(each[name], "%FT%TZ") for each in listed] for name in ("first_seen", "last_seen")}
    columns |= {
        name: [each["typical"][name] for each in listed] for name in ("resp_h", "resp_p", "service", "uid")
    }
    # Not called `label`: filled in by an analyst, that column goes back in through `label --csv`.
    table = pl.DataFrame(columns | {"standing": list(map(standing, listed))}).rename({"uid": "typical_flow"})
    sys.stdout.write(
        table.with_columns(as_text(each) for each in table if each.dtype == pl.String).write_csv()
    )


def _tell_counts(counts: dict[str, int], left_out: int) -> None:
    sentence = "Incidents: {incidents:,}, of which {sent:,} sent and {held:,} held back."
    if counts["dismissed"]:
        sentence += " Allowed or labelled normal: {dismissed:,} (--all)."
    if counts["not_kept"]:
        sentence += " Only counted, far over the budget: {not_kept:,}."
    if left_out:
        sentence += f" Not shown: {left_out:,} (--limit 0)."
    tell(sentence.format_map(counts))

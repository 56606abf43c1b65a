"""The `review` command, and how it and `hunt` print their entries."""

import sys
from textwrap import wrap
from typing import Annotated, Any

import typer

from zeek_bridge.cli.dossier import WIDTH
from zeek_bridge.cli.options import Config, Csv, Json, State, settings_from
from zeek_bridge.cli.terminal import show, show_json, show_table, tell, utc
from zeek_bridge.incidents.wording import plural, shortened

app = typer.Typer()

SHOWN_REASONS = 3
NEXT_STEP = "Look closer with `explain ID`, then `label attack ID` or `label normal ID`."

Limit = Annotated[int, typer.Option(min=0, metavar="N", help="How many entries; 0 for all.")]


@app.command()
def review(
    limit: Limit = 10, state: State = None, config: Config = None, csv: Csv = False, json: Json = False
) -> None:
    """List the most suspicious traffic of the last seven days, with or without alerts."""
    from zeek_bridge.store.folder import StateFolder
    from zeek_bridge.triage.entries import listed
    from zeek_bridge.triage.review import review

    with StateFolder(settings_from(config, state=state).state) as folder:
        entries = review(folder.db)
        shown = listed(folder.db, entries[: limit or None])
    show_entries(shown, len(entries), csv=csv, json=json)
    if not (json or csv):
        tell(NEXT_STEP if entries else "Nothing to review. `status` says what can be found on this site.")


def show_entries(entries: list[dict[str, Any]], total: int, *, csv: bool, json: bool) -> None:
    if json:
        show_json(entries)
    elif csv:
        _show_csv(entries)
    else:
        for entry in entries:
            _show_entry(entry)
    if total > len(entries):
        tell(f"Not shown: {total - len(entries):,} (--limit 0).")


def row(entry: dict[str, Any]) -> tuple[str, str, str]:
    host, more = f"{entry['orig_h']} {entry['sensor']}".strip(), len(entry["destinations"]) - 1
    return entry["id"], f"{entry['suspicion']:.2f}", f"{host} to {entry['target']}" + f" +{more}" * bool(more)


def _show_entry(entry: dict[str, Any]) -> None:
    show_table([row(entry)])
    period = " to ".join(utc(entry[name]) for name in ("first_seen", "last_seen"))
    facts = [
        f"{plural(entry['flows'], 'flow')} from {period} UTC",
        f"also on {plural(len(entry['also_on']), 'other host')}" * bool(entry["also_on"]),
        *(f"in incident {id}" for id in entry["incidents"][:1]),
    ]
    reasons = [entry["looks_like"], *entry["reasons"][:SHOWN_REASONS]]
    for parts in (facts, reasons):
        for line in wrap(
            shortened("; ".join(filter(None, parts)), 4 * WIDTH), WIDTH, replace_whitespace=False
        ):
            show(f"  {line}")
    show()


def _show_csv(entries: list[dict[str, Any]]) -> None:
    import polars as pl

    from zeek_bridge.incidents.spreadsheet import as_text

    plain = ("id", "suspicion", "sensor", "orig_h", "destination", "flows", "looks_like")
    columns = {name: [each[name] for each in entries] for name in plain}
    columns |= {name: [utc(each[name], "%FT%TZ") for each in entries] for name in ("first_seen", "last_seen")}
    columns |= {name: [each["typical"][name] for each in entries] for name in ("resp_h", "resp_p", "uid")}
    columns |= {name: [each["destinations"][0][name] for each in entries] for name in ("name", "request")}
    columns |= {name: ["; ".join(each[name]) for each in entries] for name in ("incidents", "reasons")}
    table = pl.DataFrame(columns).rename({"uid": "typical_flow"})
    sys.stdout.write(
        table.with_columns(as_text(each) for each in table if each.dtype == pl.String).write_csv()
    )

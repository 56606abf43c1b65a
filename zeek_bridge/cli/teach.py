"""The command that learns from captures made elsewhere."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from zeek_bridge.cli.options import Config, Json, State, settings_from
from zeek_bridge.cli.rescan import Rules, SuricataConfig
from zeek_bridge.cli.terminal import show, show_json, show_table, tell, utc
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.wording import plural

app = typer.Typer()


@app.command()
def teach(
    sources: Annotated[
        list[Path] | None,
        Argument(metavar="SOURCE...", help="A pcap, or a folder with one capture's Zeek logs and EVE."),
    ] = None,
    rules: Rules = None,
    suricata_config: SuricataConfig = None,
    listing: Annotated[bool, Option("--list", help="List the captures that have been taught.")] = False,
    remove: Annotated[
        list[str] | None, Option(metavar="NAME", help="Remove a capture's lessons. Repeats.")
    ] = None,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Learn from captures of infections made elsewhere, such as in a sandbox."""
    if sum(map(bool, (sources, listing, remove))) != 1:
        raise UserError("give captures to learn from, or else --list or --remove")
    if (rules or suricata_config) and not any(not source.is_dir() for source in sources or ()):
        raise UserError("--rules and --suricata-config are for pcaps; a folder has its alerts already")
    settings = settings_from(config, state=state)
    from zeek_bridge.service.requests import ask

    if listing:
        (show_json if json else _show_captures)(ask(settings, "list_captures"))
    elif remove:
        (show_json if json else _show_removal)(ask(settings, "remove_captures", names=remove))
    else:
        from zeek_bridge.service import teach as driver

        report = driver.teach(settings, driver.Sources(sources or (), rules or (), suricata_config))
        (show_json if json else _show_teaching)(report)


def _show_captures(captures: list[dict[str, Any]]) -> None:
    if not captures:
        tell("Nothing has been taught from elsewhere.")
        return
    rows = (
        (
            each["name"],
            utc(lessons[0]["seen_at"], "%Y-%m-%d"),
            len(lessons),
            _first([one["signature"] for one in lessons]),
        )
        for each in captures
        for lessons in [each["lessons"]]
    )
    show_table([("Capture", "Recorded", "Lessons", "Signature"), *rows], right=(2,))


def _show_removal(report: dict[str, Any]) -> None:
    show(
        f"Removed {plural(report['lessons_removed'], 'lesson')}, in model version {report['model_version']}."
    )


def _show_teaching(report: dict[str, Any]) -> None:
    rows = (
        (
            each["source"],
            f"{each['flows_read']:,}",
            f"{each['alerts_read']:,}",
            0 if each["known"] else each["lessons"],
            _outcome(each),
        )
        for each in report["captures"]
    )
    show_table([("Capture", "Flows", "Alerts", "New lessons", ""), *rows], right=(1, 2, 3))
    for each in report["captures"]:
        if each["lessons_left_out"]:
            tell("{source} has {lessons_left_out:,} more lessons than one capture may give.".format_map(each))
        if each["bad_lines"]:
            tell(f"Skipped {plural(each['bad_lines'], 'bad line')} in {each['source']}.")
    if report["lessons_new"]:
        show(f"Model version {report['model_version']} has {plural(report['lessons_new'], 'new lesson')}.")
    else:
        show("Nothing has changed.")


def _outcome(capture: dict[str, Any]) -> str:
    if capture["known"]:
        return f"taught already, as {capture['name']}"
    if capture["lessons"]:
        return _first(list(capture["signatures"].values()))
    if not capture["alerts_teaching"]:
        return "no alert teaches, under the policy" if capture["alerts_read"] else "it has no alert"
    if not capture["labels"]:
        return "no teaching alert matches a flow"
    return "no teaching alert is on a channel from a local host to the outside"


def _first(signatures: list[str]) -> str:
    first, *others = dict.fromkeys(signatures)
    return first[:60] + f", and {len(others)} more" * bool(others)

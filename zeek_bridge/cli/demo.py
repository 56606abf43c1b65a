"""The `demo` command."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import wrap
from typing import Annotated, Any

import typer

from zeek_bridge.cli.options import Json
from zeek_bridge.cli.terminal import reading_progress, show, show_json, tell
from zeek_bridge.incidents.wording import plural
from zeek_bridge.wording import span, utc

app = typer.Typer()

WIDTH, MARGIN = 100, 14
SHOWN_REASONS = 3


@app.command()
def demo(
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the logs and the state in this new folder.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Another draw of the same story.")] = 0,
    json: Json = False,
) -> None:
    """Watch it find three infected hosts, of which Suricata sees one, on generated logs."""
    tell("Simulating an office and replaying its logs. The first run also compiles, which takes longer.")
    from zeek_bridge.evaluation.demo import run_demo

    keep = keep and keep.expanduser()
    with (
        nullcontext(keep) if keep else TemporaryDirectory(prefix="zeek-bridge-demo-") as folder,
        reading_progress("Replaying") as bar,
    ):
        figures = run_demo(Path(folder), seed, bar)
    if json:
        show_json(figures)
    else:
        _show_story(figures)
        _show_next_steps(figures, keep)


def _show_story(figures: dict[str, Any]) -> None:
    """Each step says what the simulation does, and then what the product was measured to do."""
    earlier, first, second = figures["infections"].values()
    signature, incidents = figures["signature"], figures["incidents"]

    def step(at: float, event: str, *outcome: str) -> None:
        show()
        _paragraph(event, f"Day {(at - figures['start']) // 86400 + 1:.0f} {utc(at, '%H:%M')}")
        for line in filter(None, outcome):
            _paragraph(line)

    show()
    show(
        "{days} days of a simulated office: {flows_read:,} flows and {alerts_read:,} alerts.".format(
            **figures
        )
    )
    step(
        first["since"], f"An implant on {first['host']} starts to call home over TLS. No signature knows it."
    )
    step(figures["review"]["at"], "You run `review` in the morning.", *_listing(figures["review"], "lead"))
    step(
        signature["at"],
        f"A signature for that one server arrives: {signature['message']}.",
        f"It fires {plural(first['alerts'], 'time')}, and zeek-bridge learns what the channel looks like.",
    )
    step(
        second["since"],
        f"{second['host']} is infected, calls another server and draws {plural(second['alerts'], 'alert')}.",
        *_incident(second["incident"]),
    )
    step(
        figures["start"] + figures["days"] * 86400 - 1,
        f"Who else, and since when? You run `hunt --signature {signature['id']}`. On the first day,"
        f" {earlier['host']} had called a third server for {span(earlier['until'] - earlier['since'])}.",
        *_listing(figures["hunt"], "result"),
    )
    show()
    show(f"In all, it raised {plural(incidents['all'], 'incident')}, of which {incidents['false']:,} false.")


def _listing(place: dict[str, Any], noun: str) -> list[str]:
    if not (entry := place["entry"]):
        return [f"It is not among the {plural(place['entries'], noun)}."]
    return [
        f"{noun.capitalize()} {place['rank']} of {place['entries']:,}:"
        f" {entry['orig_h']} to {entry['target']}, {plural(entry['flows'], 'flow')}.",
        _because(entry["reasons"]),
    ]


def _incident(incident: dict[str, Any] | None) -> list[str]:
    if not incident:
        return ["zeek-bridge misses it too."]
    wait_s, like = incident["sent_after_s"], incident["looks_like"]
    sent = "is stored" if wait_s is None else f"goes out {span(wait_s)} later"
    return [
        f"Incident {incident['id']} {sent}: {incident['target']}{f', {like}' if like else ''}.",
        _because(incident["reasons"]),
    ]


def _because(reasons: list[str]) -> str:
    return f"Why: {'; '.join(reasons[:SHOWN_REASONS])}." if reasons else ""


def _paragraph(text: str, heading: str = "") -> None:
    indent = " " * MARGIN
    first, rest = (heading.ljust(MARGIN), indent) if heading else (indent + "> ", indent + "  ")
    for line in wrap(text, WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False):
        show(line)


def _show_next_steps(figures: dict[str, Any], kept: Path | None) -> None:
    show()
    if not kept:
        show("To explore its incidents:  zeek-bridge demo --keep office")
        show("To start on your own logs: zeek-bridge doctor")
        return
    state = f"--state {shlex.quote(str(kept / 'state'))}"
    show(f"The logs and the state are in {kept}. Try:")
    show(f"  zeek-bridge incidents {state}")
    if incident := next(iter(figures["incidents"]["uncovered_found"].values()), None):
        show(f"  zeek-bridge explain {incident} {state}")
    logs = shlex.quote(str(kept / "conn.log"))
    show(f"  zeek-bridge review {state}")
    show(f"  zeek-bridge hunt --signature {figures['signature']['id']} --zeek {logs} {state}")
    show(f"  zeek-bridge report {state} --html report.html")

"""The `demo` command."""

import shlex
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer

from zeek_bridge.cli.options import Json
from zeek_bridge.cli.terminal import percent, reading_progress, show, show_json, tell
from zeek_bridge.incidents.wording import plural

app = typer.Typer()

BAR_WIDTH = 24
# These say what the simulation does. How the model fared is said by measured figures alone.
_CHAPTERS = {
    "known_attacks": "Strangers scan and guess passwords. Signatures know some of them.",
    "first_hours": "A backdoor appears on {hosts}. In its first {hours} hours:",
    "without_signature": "It goes on for days, and no signature knows it.",
    "covered_hosts": "A signature arrives. It knows one control server, used by {hosts}.",
    "missed_hosts": "It misses {hosts} with another control server.",
    "later_hosts": "The backdoor spreads to {hosts}, all beyond the signature's reach.",
}


@app.command()
def demo(
    keep: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the logs and the state in this new folder.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="Another draw of the same story.")] = 0,
    json: Json = False,
) -> None:
    """Watch it learn a new attack, on generated logs."""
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
        _show_outcome(figures)
        _show_next_steps(figures, keep)


def _show_story(figures: dict[str, Any]) -> None:
    show()
    show("{days} days of a simulated office: {flows_read:,} flows, {alerts_read:,} alerts.".format(**figures))
    show("Bars show the share of attack flows:  █ caught  ▒ rejected as unsure  · missed")
    day = None
    for name, words in _CHAPTERS.items():
        chapter = figures["chapters"][name]
        heading, day = f"Day {chapter['day']}" * (chapter["day"] != day), chapter["day"]
        show()
        show(
            f"{heading:8}"
            + words.format(hosts=plural(chapter["hosts"], "host"), hours=figures["first_hours"])
        )
        show(f"{'':8}Suricata     {_bar(chapter['flows'], chapter['alerted'])}")
        show(f"{'':8}zeek-bridge  {_bar(chapter['flows'], chapter['attack'], chapter['rejected'])}")


def _bar(flows: int, caught: int, rejected: int = 0) -> str:
    full, shaded = (round(BAR_WIDTH * count / flows) for count in (caught, caught + rejected))
    bar = ("█" * full).ljust(shaded, "▒").ljust(BAR_WIDTH, "·")
    unsure = f", {percent(rejected / flows)} rejected" if shaded > full else ""
    return f"{bar} {percent(caught / flows):>6} caught{unsure}"


def _show_outcome(figures: dict[str, Any]) -> None:
    incidents, normal = figures["incidents"], figures["chapters"]["normal_traffic"]
    found, wait_s = len(incidents["uncovered_found"]), figures["first_catch_after_alert_s"]
    show()
    show(f"Found   {found} of the {incidents['uncovered_hosts']} infected hosts that no signature covers.")
    if wait_s is not None:
        show(f"        The first catch came {wait_s / 3600:.1f} hours after the signature's first alert.")
    show("Raised  {all:,} incidents, and sent {sent:,}.".format(**incidents))
    if incidents["not_kept"]:
        show(f"        {incidents['not_kept']:,} more, in a flood, were only counted.")
    show(f"Wrong   {plural(incidents['false'], 'false incident')}, {incidents['false_sent']:,} of them sent.")
    show(
        "        Called {attack:,} of {flows:,} normal flows attacks (Suricata: {alerted:,}),".format(
            **normal
        )
    )
    show(
        f"        and rejected {percent(normal['rejected'] / normal['flows'])} of them, which raises nothing."
    )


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
    show(f"  zeek-bridge report {state} --html report.html")

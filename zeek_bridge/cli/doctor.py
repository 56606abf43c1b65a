"""The `doctor` command."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from zeek_bridge.cli.options import Config, Eve, Json, State, Zeek, settings_from
from zeek_bridge.cli.terminal import show, show_json, tell
from zeek_bridge.doctor.findings import Finding
from zeek_bridge.incidents.wording import plural

app = typer.Typer()


@app.command()
def doctor(
    zeek: Zeek = None,
    eve: Eve = None,
    state: State = None,
    write_settings: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a commented settings file with the logs found.")
    ] = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Find the logs, check that they can be learned from, and say how to fix what is wrong."""
    settings = settings_from(config, zeek=zeek, eve=eve, state=state)
    from zeek_bridge.doctor import settings_file
    from zeek_bridge.doctor.diagnosis import diagnose, with_logs_found

    settings, findings = with_logs_found(settings), []
    if write_settings:
        settings_file.write_settings(settings, write_settings)
        tell(f"Wrote {write_settings}.")
    for finding in diagnose(settings, time.time()):
        findings.append(finding)
        if not json:
            _show_finding(finding)
    problems = sum(finding.level == "problem" for finding in findings)
    if json:
        show_json({"zeek": settings.zeek, "eve": settings.eve, "findings": list(map(asdict, findings))})
    else:
        show()
        show(f"{plural(problems, 'problem')} to fix." if problems else "Nothing stands in the way of `run`.")
    if problems:
        raise typer.Exit(1)


def _show_finding(finding: Finding) -> None:
    lead = f"{finding.level:<9}{finding.check:<13}"
    show(lead + finding.summary)
    for line in (*finding.details, *[f"Fix: {finding.fix}"] * bool(finding.fix)):
        show(" " * len(lead) + line)

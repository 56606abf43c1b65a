"""The `status` command."""

from typing import Any

import typer

from zeek_bridge.cli.options import Config, Json, State, settings_from
from zeek_bridge.cli.terminal import percent, show, show_json, show_table, utc

app = typer.Typer()


@app.command()
def status(state: State = None, config: Config = None, json: Json = False) -> None:
    """Show what has been read and learned, and how the traffic drifts."""
    from zeek_bridge.store.folder import StateFolder
    from zeek_bridge.store.status import read_status

    with StateFolder(settings_from(config, state=state).state) as folder:
        (show_json if json else _show_status)(read_status(folder))


def _show_status(status: dict[str, Any]) -> None:
    def counts(template: str) -> str:
        return template.format_map(
            {key: f"{value:,}" for key, value in status.items() if isinstance(value, int)}
        )

    rows = [
        ("Daemon", "running" if status["running"] else "not running"),
        (
            "Model",
            f"version {status['model_version']}"
            if status["model_version"]
            else f"waiting for {status['waiting_for']}",
        ),
    ]
    if status["log_time"] is not None:
        rows += [
            (
                "Read up to",
                f"{utc(status['log_time'])} UTC, with {status['backlog_bytes'] / 1e6:,.1f} MB to go",
            ),
            ("Flows", counts("{flows_read} read: {flows_attack} attack, {flows_rejected} rejected")),
            (
                "Alerts",
                counts(
                    "{alerts_read} read: {alerts_teaching} teach, of which {alerts_matched} matched a flow"
                ),
            ),
            ("Labels held", counts("{hits_due} due, {hits_waiting} waiting")),
        ]
    rows += [
        ("Skipped", counts("{bad_lines} bad lines, {gaps} gaps")),
        ("Disk", f"{status['disk_bytes'] / 1e6:,.1f} MB"),
    ]
    show_table(rows)
    if status["drift"]:
        shares = ("attack", "rejected", "novel", "agreement")
        days = [
            (utc(day["day"], "%Y-%m-%d"), f"{day['flows']:,}", *(percent(day[name]) for name in shares))
            for day in status["drift"]
        ]
        show()
        show_table(
            [("Day", "Flows", "Attack", "Rejected", "Novel", "Agrees with Suricata"), *days],
            right=range(1, 6),
        )

"""The `hunt` command."""

from math import inf
from typing import Annotated

import typer
from typer import Option

from zeek_bridge.cli.leads import NEXT_STEP, Limit, show_entries
from zeek_bridge.cli.options import Config, Csv, Json, Since, State, Until, moment, settings_from
from zeek_bridge.cli.steer import MAX_INTEGER
from zeek_bridge.cli.terminal import reading_progress, tell
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.wording import plural

app = typer.Typer()


@app.command()
def hunt(
    like: Annotated[
        list[str] | None,
        Option(metavar="ID", help="A Zeek uid, an incident, an entry of `review`, or a host. Repeats."),
    ] = None,
    signature: Annotated[
        list[int] | None, Option(min=1, max=MAX_INTEGER, metavar="ID", help="Like its hits. Repeats.")
    ] = None,
    zeek: Annotated[
        list[str] | None, Option(metavar="PATH", help="Zeek's archives, if not the settings' logs. Repeats.")
    ] = None,
    eve: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="EVE archives with flows, where there is no Zeek. Repeats."),
    ] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 20,
    state: State = None,
    config: Config = None,
    csv: Csv = False,
    json: Json = False,
) -> None:
    """Search the archives for other hosts and destinations whose traffic is like an attack's."""
    if not (like or signature):
        raise UserError("say what to look for, with --like or --signature")
    start, end = moment(since) or 0.0, moment(until) or inf
    if start >= end:
        raise UserError("--since must be before --until")
    settings = settings_from(config, state=state)
    from zeek_bridge.features.scan import Scan
    from zeek_bridge.logs.tail.discovery import is_pipe
    from zeek_bridge.store.folder import StateFolder
    from zeek_bridge.store.leads import save_hunted
    from zeek_bridge.triage.casefile import Casefile
    from zeek_bridge.triage.entries import listed
    from zeek_bridge.triage.examples import Examples
    from zeek_bridge.triage.hunt import hunt

    is_live = not (zeek or eve)
    logs = (settings.zeek, settings.eve) if is_live else (zeek or [], eve or [])
    if not any(logs):
        raise UserError("name the logs to search, with --zeek or in the settings file")
    if any(is_pipe(log) for log in logs[0] or logs[1]):
        raise UserError("give files or folders and not a pipe, since the logs may be read twice")
    with StateFolder(settings.state) as folder:
        examples = Examples.named(Casefile(folder), like or (), signature or ())
        with reading_progress("Searching the archives") as bar:
            scan = Scan(*logs, live=is_live, context=False, local_nets=settings.local_nets, on_progress=bar)
            entries, compared, missing = hunt(scan, examples, start, end)
        shown = entries[: limit or None]
        with folder.transaction() as db:
            save_hunted(db, {entry.id: entry.findings for entry in shown})
        show_entries(listed(folder.db, shown), len(entries), csv=csv, json=json)
    if missing:
        named = ", ".join(uid[:40] for uid in missing[:5]) + ", ..." * (len(missing) > 5)
        tell(f"Left out {plural(len(missing), 'uid')} that these logs do not have: {named}")
    close = {entry.channel.host for entry in entries if entry.suspicion >= 0.5}
    tell(
        f"Compared {plural(scan.flows_read, 'flow')} with {plural(compared, 'example')}"
        f" ({scan.bad_lines:,} bad lines). Hosts with a close match, of 0.5 or more: {len(close):,}."
    )
    if shown and not (json or csv):
        tell(NEXT_STEP)

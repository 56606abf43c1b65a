"""The commands by which an analyst steers: `label` and `allow`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from zeek_bridge.cli.options import Config, Json, State, Until, moment, settings_from
from zeek_bridge.cli.terminal import show, show_json, show_table, tell, utc
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.wording import plural

app = typer.Typer()

MAX_SHOWN = 20  # Channels.
MAX_INTEGER = 2**63 - 1
_NEXT_UPDATE = "The model changes at the next update; `update` makes one now."

Reason = Annotated[
    str, Option(metavar="TEXT", help="Why, for whoever reads the list later. `allow` needs one.")
]


@app.command()
def label(
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[attack|normal] [ID]...", help="Incidents, Zeek uids, or entries of `review` and `hunt`."
        ),
    ] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="CSV with the columns uid and label.")] = None,
    reason: Reason = "",
    undo: Annotated[bool, Option("--undo", help="Remove these labels.")] = False,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Mark incidents or flows as attack or normal, above Suricata's word. Alone, list the labels."""
    settings = settings_from(config, state=state)
    from zeek_bridge.service.requests import ask
    from zeek_bridge.store.folder import StateFolder
    from zeek_bridge.store.labels import listed
    from zeek_bridge.triage.labels import WORDS, Label, as_label, read_labels

    if not (words or csv or undo):
        with StateFolder(settings.state) as folder:
            (show_json if json else _show_labels)(listed(folder.db))
        return
    subjects, word = list(words or []), None
    if subjects and subjects[0].lower() not in WORDS and subjects[-1].lower() in WORDS:
        raise UserError(f"the label comes first, as in `label {subjects[-1]} {subjects[0][:40]}`")
    if subjects and not (undo and subjects[0].lower() not in WORDS):
        word = as_label(subjects.pop(0))
    word = word or ("normal" if undo else None)  # Any will do for a label that is to go.
    labels = {subject: Label(subject, word or "") for subject in subjects}
    labels |= {each.subject: each for each in (read_labels(csv, word) if csv else ())}
    if not labels:
        raise UserError("name incidents, Zeek uids or entries, or a file of them with --csv")
    if undo:
        report = ask(settings, "undo_labels", subjects=list(labels))
    else:
        given = [each._replace(reason=each.reason or reason) for each in labels.values()]
        report = ask(settings, "label", labels=given)
    if json:
        show_json(report)
    elif report["changed"]:
        show(f"{'Removed' if undo else 'Stored'} {plural(report['changed'], 'label')}. {_NEXT_UPDATE}")
        _show_channels("Covered, on these hosts only", report.get("covers", []))
        _show_channels("Not covered, for no event has named them yet", report.get("not_covered", []))
    if unknown := report["unknown"]:
        named = ", ".join(subject[:40] for subject in unknown[:5]) + ", ..." * (len(unknown) > 5)
        tell(f"Skipped {len(unknown):,} {'without a label' if undo else 'not kept in this state'}: {named}")
        if not undo and any("." in subject or ":" in subject for subject in unknown):
            tell("Hosts and names take no label. `explain HOST` gives the ids of its incidents and leads.")
        raise typer.Exit(1)


@app.command()
def allow(
    source: Annotated[
        str | None, Option("--from", metavar="NETWORK", help="The originator's address or network.")
    ] = None,
    destination: Annotated[
        str | None,
        Option(
            "--to",
            metavar="NETWORK|NAME",
            help="The responder's address or network, or a name and all below it.",
        ),
    ] = None,
    port: Annotated[int | None, Option(min=0, max=65535, help="The responder's TCP or UDP port.")] = None,
    service: Annotated[str | None, Option(metavar="NAME", help="Zeek's name for it, such as ntp.")] = None,
    signature: Annotated[int | None, Option(min=1, max=MAX_INTEGER, metavar="ID", help="Suricata's.")] = None,
    no_report: Annotated[bool, Option("--do-not-report", help="Raise no incident. The default.")] = False,
    no_learn: Annotated[bool, Option("--do-not-learn", help="Learn nothing from it.")] = False,
    reason: Reason = "",
    lasts: Annotated[str | None, Option("--for", metavar="DURATION", help="Such as 12h or 30d.")] = None,
    until: Until = None,
    remove: Annotated[
        int | None, Option(min=1, max=MAX_INTEGER, metavar="ID", help="Remove an entry.")
    ] = None,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Keep what meets all the conditions out of incidents or learning. Alone, list the entries."""
    settings = settings_from(config, state=state)
    from zeek_bridge.service.requests import ask

    entry = dict(source=source, destination=destination, port=port, service=service, signature_id=signature)  # noqa: C408
    adding = any(value is not None for value in entry.values()) or any(
        (no_report, no_learn, reason, lasts, until)
    )
    if adding and remove:
        raise UserError("--remove takes no conditions; add the new entry with another `allow`")
    if adding:
        effects = {"no_report": no_report or not no_learn, "no_learn": no_learn}
        report = ask(settings, "allow", **entry, **effects, reason=reason, expires_at=_expiry(lasts, until))
        message = f"Added entry {report['id']}, which covers {report['covers']}."
        message += f" It hides {plural(report['incidents'], 'stored incident')}." * effects["no_report"]
        message += f" {_NEXT_UPDATE}" * no_learn
    elif remove:
        report, message = ask(settings, "disallow", id=remove), f"Removed entry {remove}."
    else:
        from zeek_bridge.store.folder import StateFolder
        from zeek_bridge.triage.casefile import Casefile

        with StateFolder(settings.state) as folder:
            (show_json if json else _show_allowlist)(Casefile(folder).allowlist())
        return
    show_json(report) if json else show(message)


def _expiry(lasts: str | None, until: str | None) -> float | None:
    from zeek_bridge.settings import seconds

    if lasts is None:
        return moment(until)
    if until is not None:
        raise UserError("give --for or --until, not both")
    try:
        return time.time() + min(seconds(lasts), 1e10)
    except ValueError as error:
        raise UserError(f"--for: {error}") from error


def _show_channels(title: str, channels: list[dict[str, Any]]) -> None:
    if channels:
        show(f"{title}:")
        shown = channels[:MAX_SHOWN]
        show_table(("", each["host"], "to", each["destination"], f"port {each['port']}") for each in shown)
    if len(channels) > MAX_SHOWN:
        show("  and more, which --json lists")


def _show_labels(labels: list[dict[str, Any]]) -> None:
    rows = [(each["subject"], each["label"], utc(each["added_at"]), each["reason"]) for each in labels]
    show_table([("Id", "Label", "Added (UTC)", "Reason"), *rows])


def _show_allowlist(entries: list[dict[str, Any]]) -> None:
    words = {
        "source": "from",
        "destination": "to",
        "port": "port",
        "service": "service",
        "signature_id": "signature",
    }
    rows = []
    for entry in entries:
        conditions = " ".join(f"{word} {entry[key]}" for key, word in words.items() if entry[key] is not None)
        effects = [effect for effect in ("report", "learn") if entry[f"no_{effect}"]]
        expiry = entry["expires_at"]
        expires = "never" if expiry is None else utc(expiry) + " (expired)" * (expiry <= time.time())
        hits = (f"{entry[key]:,}" for key in ("flows", "incidents", "evidence"))
        rows.append((entry["id"], conditions, ", ".join(effects), expires, *hits, entry["reason"]))
    header = ("Id", "Conditions", "Do not", "Expires (UTC)", "Flows", "Incidents", "Evidence", "Reason")
    show_table([header, *rows], right=(0, 4, 5, 6))

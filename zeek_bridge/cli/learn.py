"""The commands that steer learning."""

from typing import Annotated, Any

import typer

from zeek_bridge.cli.cross_site import DropImports, Export, Imports, Labelled, export_member, import_members
from zeek_bridge.cli.options import Config, Json, Since, State, Until, moment, settings_from
from zeek_bridge.cli.terminal import show, show_json, show_table, utc
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.wording import plural

app = typer.Typer()


@app.command()
def update(
    state: State = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Start the learners over from the stored evidence.")
    ] = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """Learn now from the labels that are due, and say what changed."""
    from zeek_bridge.service.requests import ask

    report = ask(settings_from(config, state=state), "update", rebuild=rebuild)
    show_json(report) if json else show_update(report, rebuilt=rebuild)
    if report["failed"]:
        raise typer.Exit(1)


@app.command()
def models(
    state: State = None,
    roll_back: Annotated[
        int | None,
        typer.Option(metavar="VERSION", help="Use this version until the next `update`, or for 7 days."),
    ] = None,
    export: Export = None,
    labelled: Labelled = None,
    imports: Imports = None,
    drop_imports: DropImports = False,
    config: Config = None,
    json: Json = False,
) -> None:
    """List the stored model versions, roll back to one, or exchange members with other sites."""
    from zeek_bridge.service.requests import ask
    from zeek_bridge.store import history
    from zeek_bridge.store.folder import StateFolder

    settings = settings_from(config, state=state)
    if sum(map(bool, (roll_back is not None, export, imports, drop_imports))) > 1 or (
        labelled and not export
    ):
        raise UserError(
            "choose one of --roll-back, --export (with or without --labelled), --import, --drop-imports"
        )
    if export:
        export_member(settings, export, labelled, json)
        return
    if imports or drop_imports:
        import_members(settings, imports or [], json)
        return
    if roll_back is not None:
        ask(settings, "roll_back", version=roll_back)
    with StateFolder(settings.state) as folder:
        stored, in_use = folder.model_versions(), folder.get("summary", {}).get("model_version")
        made = [
            made | {"in_use": made["version"] == in_use}
            for made in history.updates(folder.db)
            if made["changed"] and made["version"] in stored
        ]
    if json:
        show_json(made)
        return
    rows = [
        (
            each["version"],
            utc(each["at"]),
            f"{each['new_hits']:,}",
            len(each["teachers"]),
            "in use" * each["in_use"],
        )
        for each in made
    ]
    show_table([("Version", "Made (UTC)", "New labels", "Signatures", ""), *rows], right=(0, 2, 3))
    for each in made:
        for name, weight in each.get("imported", {}).items() if each["in_use"] else ():
            show(f"Imported member {name} votes with a weight of {weight:.2f}.")


@app.command()
def forget(
    signature: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="A signature id. Repeats.")
    ] = None,
    since: Since = None,
    until: Until = None,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Remove a signature's or a period's labels for good, and rebuild the model."""
    from zeek_bridge.service.requests import ask

    if not (signature or since or until):
        raise UserError("say what to forget, with --signature, --since or --until")
    settings = settings_from(config, state=state)
    report = ask(settings, "forget", signature_ids=signature or [], since=moment(since), until=moment(until))
    if json:
        show_json(report)
    else:
        show(f"Forgot {plural(report['forgotten'], 'label')}.")
        show_update(report, rebuilt=True)


def show_update(report: dict[str, Any], *, rebuilt: bool = False) -> None:
    if not report["changed"]:
        stays = f"Model version {report['version']} stays" if report["version"] else "There is no model"
        show(f"{stays}: {report['note']}.")
        return
    counted = ((report["new_hits"], "new label"), (report["new_sample"], "newly sampled flow"))
    news = ["the analysts' latest labels and allowlist"] * report["new_guidance"]
    news += [plural(count, noun) for count, noun in counted if count]
    how = (
        "was rebuilt from the stored evidence"
        if rebuilt
        else f"learned from {' and '.join(news or ['its lessons'])}"
    )
    show(f"Model version {report['version']} {how}.")
    if report["teachers"]:
        show("It finds look-alikes of:")
        # An analyst's label has no signature id.
        rows = (("", id if int(id) > 0 else "", name) for id, name in report["teachers"].items())
        show_table(rows, right=(1,))
    elif report["lessons"]:
        show(f"It finds look-alikes of {plural(report['lessons'], 'lesson')}; see `teach --list`.")
    else:
        show("No behaviour is hit often enough yet to be called an attack.")

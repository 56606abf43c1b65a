"""What the `models` and `evaluate` commands do for the cross-site ensemble."""

from base64 import b64encode
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from zeek_bridge.cli.terminal import percent, show, show_json, show_table, tell
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.wording import plural

if TYPE_CHECKING:
    from zeek_bridge.settings import Settings

Export = Annotated[
    Path | None, Option(metavar="FILE", help="Write a member and the lessons, for other sites.")
]
Labelled = Annotated[
    Path | None, Option(metavar="DATA", help="For --export: train on labelled data, not on the state.")
]
Imports = Annotated[
    list[Path] | None,
    Option("--import", metavar="FILE", help="Another site's export. Repeats. Replaces earlier imports."),
]
DropImports = Annotated[bool, Option("--drop-imports", help="Remove the imported members and lessons.")]
Sites = Annotated[
    list[Path] | None, Option(metavar="DATA", help="Train on each data set and test on all. Repeats.")
]


def export_member(settings: "Settings", file: Path, labelled: Path | None, json: bool) -> None:
    if file.is_dir() or not file.parent.is_dir():
        raise UserError(f"cannot write {file}: name a file in a folder that exists")
    from zeek_bridge.evaluation.cross_site import labelled_flows, open_site
    from zeek_bridge.service import exchange
    from zeek_bridge.training.papers.examples import Examples

    if labelled:
        examples = Examples.of(labelled_flows(open_site(labelled, settings)))
    else:
        examples = exchange.own_examples(settings.state)
    report = exchange.export_member(examples, [] if labelled else exchange.own_lessons(settings.state), file)
    if json:
        show_json(report)
        return
    if report["no_member"]:
        show(f"Wrote {file}, with {plural(report['lessons'], 'lesson')}.")
        tell(f"It has no member for flows: {report['no_member']}.")
    else:
        show("Wrote {0} ({kind}): F1 {f1:.2f} on {test_flows:,} held-back flows.".format(file, **report))
        show(f"It has {plural(report['lessons'], 'lesson')}.")
    if report["lessons_left_out"]:
        tell(f"The {report['lessons_left_out']:,} earliest lessons did not fit.")


def import_members(settings: "Settings", files: list[Path], json: bool) -> None:
    from zeek_bridge.service.requests import ask
    from zeek_bridge.store.folder import StateFolder
    from zeek_bridge.store.members import member_bytes, read_exports

    contents = [(member_bytes(file), file) for file in files]
    read_exports(contents)  # A bad file is refused before any state is made.
    with StateFolder(settings.state, create=bool(files)):
        report = ask(settings, "import_members", files=[(str(f), b64encode(c).decode()) for c, f in contents])
    if json:
        show_json(report)
    else:
        taken = report["imported"] + [plural(report["lessons"], "lesson")] * bool(report["lessons"])
        show(f"Model version {report['version']} has imported: {', '.join(taken) or 'nothing'}.")


def show_cross_site(results: dict[str, Any]) -> None:
    def row(title: str, kind: str, cells: list[dict[str, Any] | None]) -> list[str]:
        return [title, kind, *(_brief(cell) for cell in cells)]

    days = [day or {} for day in results["first_day"]]
    rows = [
        ["Trained on", "", *(site["name"] for site in results["sites"])],
        *(row(c["trained_on"], c["kind"] + " *" * c["chosen"], c["cells"]) for c in results["candidates"]),
        row("every site", "majority", results["ensemble"]),
        row("the other sites", "majority", results["without_own_member"]),
        row("nothing", "flag every flow", results["flagging_everything"]),
        row("its first day", "alone", [day.get("alone") for day in days]),
        row("its first day", "with the others' members", [day.get("with_imports") for day in days]),
    ]
    show_table(rows, right=range(2, len(rows[0])))
    tell("Each cell is F1 / false positives on that column's flows. A star marks the site's member.")
    for site in results["sites"]:
        if site["shared_flows"]:
            tell("{shared_flows:,} flows of {name} are in another data set too: left out.".format(**site))


def _brief(cell: dict[str, Any] | None) -> str:
    return (
        f"{cell['f1']:.2f} / {percent(cell['false_positive_rate'])}"
        if cell and cell["f1"] is not None
        else "-"
    )

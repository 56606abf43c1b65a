"""The `explain` command."""

import gc
from typing import Annotated, Any

import typer

from zeek_bridge.channels.findings import Finding, Likeness
from zeek_bridge.cli import dossier, leads
from zeek_bridge.cli.dossier import WIDTH, heading, paragraph
from zeek_bridge.cli.options import Config, Json, State, settings_from
from zeek_bridge.cli.terminal import show, show_json, show_table, utc
from zeek_bridge.incidents import wording
from zeek_bridge.incidents.wording import amount, destination, plural

app = typer.Typer()

MAX_UIDS, MAX_ALERTS = 12, 20
_DECIDERS = {
    "override": "The votes were overruled: the flow is nearly the same as one that a rare signature hit,"
    " or that an analyst confirmed.",
    "imported": "Models of other sites voted too, and turned the verdict.",
    "novelty": "The votes do not count: the flow is too unlike what the model has learned from.",
    "outlier": "The votes do not count: the flow is an outlier of the class that they chose.",
}


@app.command()
def explain(
    subject: Annotated[
        str,
        typer.Argument(metavar="ID", help="The id of an incident or entry, a flow's Zeek uid, or a host."),
    ],
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Say why an incident was raised, what a host has done, or why a flow got its verdict."""
    gc.set_threshold(200_000)  # Its time goes to imports, which make many objects and no garbage.
    settings = settings_from(config, state=state)
    from zeek_bridge.store.folder import StateFolder
    from zeek_bridge.triage.explain import explain

    with StateFolder(settings.state) as folder:
        (show_json if json else _show_explanation)(explain(folder, subject))


def _show_explanation(told: dict[str, Any]) -> None:
    if "host" in told:
        _show_host(told)
        return
    if told["incident"]:
        dossier.show_incident(told["incident"], _alert_rows(told["alerts"]), _likeness(told["teachers"]))
    elif "entry" in told:
        dossier.show_entry(told["entry"])
    elif told["finding"]:
        _show_flow(told)
        dossier.show_finding(Finding.from_json(told["finding"]))
    if not told["finding"]:
        _show_judgement(told)
    if told["incident"] or "entry" in told:
        heading("To look up in Zeek's logs")
        paragraph(" ".join(told["uids"][:MAX_UIDS]))


def _show_host(told: dict[str, Any]) -> None:
    count = len(told["incidents"]) + len(told["more_incidents"])
    own = " of its own" * bool(told["destination_of"])
    show(f"Host {told['host']} has {plural(count, 'incident') if count else 'no incidents'}{own}.")
    if told["destination_of"]:
        heading(f"It is a destination in these; `incidents --to {told['host']}` lists them all")
        show_table(("", each["id"], f"from {each['orig_h']}") for each in told["destination_of"])
    if told["alerts"]:
        heading("Alerts on its flows")
        show_table(("", utc(each["ts"]), _signature(each)) for each in told["alerts"][:MAX_ALERTS])
    if told["leads"]:
        heading("Its entries in `review`")
        show_table(("", *leads.row(each)) for each in told["leads"])
    for each in told["incidents"]:
        show()
        _show_explanation(each)
    if told["more_incidents"]:
        heading("Its other incidents")
        paragraph(" ".join(told["more_incidents"]))


def _likeness(teachers: list[dict[str, Any]]) -> str | None:
    about = ("signature_id", "signature", "seen_at", "host")
    return wording.likeness(Likeness(**{name: teachers[0][name] for name in about})) if teachers else None


def _show_judgement(told: dict[str, Any]) -> None:
    if told["incident"]:
        show()
    _show_flow(told)
    _show_features(told)
    if told["votes"]:
        heading("How the members of the pool voted")
        votes = (
            (each["member"], each["vote"].replace("rejected", "unsure"), f"{each['say']:.0%} of the vote")
            for each in told["votes"]
        )
        show_table(("", *row) for row in votes)
        if told["decided_by"] in _DECIDERS:
            paragraph(_DECIDERS[told["decided_by"]])
    if told["teachers"]:
        heading("What taught the model, on flows like this one")
        show_table(
            ("", _signature(each), f"{plural(each['hits'], 'flow')} from {plural(each['hosts'], 'host')}")
            for each in told["teachers"]
        )


def _show_flow(told: dict[str, Any]) -> None:
    flow, version, judged_by = told["flow"], told["model_version"], told["judged_by"]
    verdict = f"{told['verdict'].replace('rejected', 'unsure')}, by model version {version}"
    if not version:
        verdict = "unsure, for there is no model"
    elif version != judged_by:
        verdict += ", the one in use"
    rows = [
        ("", "Connection", f"{flow['orig_h']} to {destination(flow)}, {utc(flow['ts'], '%F %T')} UTC"),
        ("", "Verdict", verdict),
    ]
    if judged_by not in (None, version):
        rows.append(("", "At the time", f"attack, by version {judged_by}, which is no longer stored"))
    if not told["incident"]:
        rows += _alert_rows(told["alerts"])
        rows += [
            ("", name, told[key]) for name, key in (("Incident", "part_of"), ("Label", "label")) if told[key]
        ]
    show(f"{'Its most suspicious flow' if told['incident'] else 'Flow'}: {flow['uid']}")
    show_table(rows)


def _show_features(told: dict[str, Any]) -> None:
    if not (features := told["features"]):
        return
    weighed = features[0]["weight"] is not None
    if not weighed:
        heading("No feature decided it. These lie furthest from normal")
    else:
        heading(
            "What made it an attack" if told["verdict"] == "attack" else "What sets it apart from attacks"
        )
    rows = [
        ("", each["meaning"], _value(each), _normal(each), f"{each['weight']:.0%}" if weighed else "")
        for each in features
    ]
    show_table([("", "", "This flow", "Normal traffic here", "Weight" * weighed), *rows], right=(4,))


def _value(feature: dict[str, Any]) -> str:
    if feature["unit"]:
        return amount(feature["value"], feature["unit"])
    return "yes" if feature["value"] else "no"


def _normal(feature: dict[str, Any]) -> str:
    normal, unit = feature["normal"], feature["unit"]
    if normal is None:
        return "not known yet"
    if "same" in normal:
        return f"{normal['same']:.0%} have this too" if normal["same"] >= 0.01 else "under 1% have this too"
    low, median, high = (amount(normal[key], unit) for key in ("low", "median", "high"))
    if unit != "ms":  # Only times change their unit with their size.
        low, high = (text.partition(" ")[0] for text in (low, high))
    return f"mostly {median}" if low == high else f"usually {median} ({low} to {high})"


def _alert_rows(alerts: list[dict[str, Any]]) -> list[tuple[str, str, str]]:
    rows = [
        ("", "Listed", each["signature"] or "")
        if wording.is_from_list(each["signature_id"])
        else ("", "Suricata", f"also alerted: {_signature(each)}")
        for each in alerts
    ]
    return rows or [("", "Suricata", "no alert that teaches")]


def _signature(alert: dict[str, Any]) -> str:
    id = alert["signature_id"] if alert["signature_id"] > 0 else ""  # An analyst's label has none.
    return f"{id} {(alert['signature'] or '')[:WIDTH]}".strip()

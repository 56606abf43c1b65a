"""The commands that take late labels from the sensors, and give confirmed incidents back."""

import gc
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from zeek_bridge.cli.options import Config, Json, Since, State, Until, moment, settings_from
from zeek_bridge.cli.terminal import reading_progress, show, show_json, show_table, tell, utc
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.wording import plural
from zeek_bridge.wording import span

app = typer.Typer()

SHOWN_ATTACKS = 20


def _repeating(text: str) -> Any:
    return Option(metavar="PATH", help=f"{text} Repeats.")


Rules = Annotated[list[Path] | None, _repeating("Suricata rules, in place of the site's.")]
SuricataConfig = Annotated[Path | None, Option(metavar="FILE", help="The site's suricata.yaml.")]


@app.command()
def rescan(
    pcap: Annotated[list[Path] | None, _repeating("A capture, or a folder of them, for Suricata.")] = None,
    rules: Rules = None,
    suricata_config: SuricataConfig = None,
    eve: Annotated[list[str] | None, _repeating("An EVE log that was made elsewhere.")] = None,
    addresses: Annotated[list[Path] | None, _repeating("A CSV of hostile addresses or names.")] = None,
    zeek: Annotated[list[str] | None, _repeating("Zeek's archived logs, if not the settings'.")] = None,
    since: Since = None,
    until: Until = None,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Find the hosts that today's rules or lists would have caught, and learn from them."""
    if not (pcap or eve or addresses or zeek):
        raise UserError(
            "say where the labels come from, with --pcap, --eve or --addresses, or --zeek for an intel log"
        )
    if (rules or suricata_config) and not pcap:
        raise UserError("name the captures for Suricata to read, with --pcap")
    settings, period = settings_from(config, state=state), (moment(since), moment(until))
    from zeek_bridge.service import rescan as driver

    sources = driver.Sources(
        pcap or (), rules or (), suricata_config, eve or (), addresses or (), zeek or (), *period
    )
    with reading_progress("Searching the archives") as bar:
        report = driver.rescan(settings, sources, bar)
    (show_json if json else _show_rescan)(report)


@app.command()
def export(
    to: Annotated[Path, Option(metavar="DIR", help="The folder for the rules and the Intel file.")],
    since: Since = None,
    state: State = None,
    config: Config = None,
    json: Json = False,
) -> None:
    """Write the incidents and leads labelled attack as Suricata rules and a Zeek Intel file."""
    gc.set_threshold(200_000)  # Reading incidents makes many objects and no garbage.
    from zeek_bridge.service import export as driver

    report = driver.export(settings_from(config, state=state), to, moment(since))
    if json:
        show_json(report)
        return
    show_table(
        [
            ("Confirmed incidents", f"{report['incidents']:,}", ""),
            ("Suricata rules", f"{report['rules']:,}", report["rules_file"]),
            ("Hostile addresses", f"{report['addresses']:,}", report["intel_file"]),
            ("Hostile names", f"{report['names']:,}", report["intel_file"]),
        ],
        right=(1,),
    )
    if not report["incidents"]:
        tell("Confirm an incident with `label` first.")
    if without := report["incidents_without_indicator"]:
        tell(f"No rule for {', '.join(without)}: it would fire on ordinary traffic too.")
    if report["rules_left_out"]:
        tell(f"The {report['rules_left_out']:,} oldest rules did not fit.")


def _show_rescan(report: dict[str, Any]) -> None:
    show(
        "Read {alerts_read:,} alerts ({alerts_teaching:,} teach), {addresses_listed:,} listed addresses,"
        " {names_listed:,} names and {archived_flows_read:,} archived flows.".format_map(report)
    )
    if attacks := report["attacks"][:SHOWN_ATTACKS]:
        show()
        titles = (
            "First seen (UTC)",
            "Last seen",
            "Host",
            "To",
            "Signature",
            "Incident",
            "Flagged by the model",
        )
        show_table([titles, *map(_attack_row, attacks)])
        if more := report["attacks_found"] - len(attacks):
            show(f"... and {more:,} more.")
        show()
        show(f"Stored {plural(report['incidents_new'], 'new incident')}, and sent none.")
        show(
            f"Took {plural(report['labels_new'], 'new label')}"
            f" and {plural(report['lessons_new'], 'new lesson')};"
            f" {report['labels_known']:,} labels were known already."
        )
    else:
        show("No flow that was searched matches.")
    if report["labels_new"] or report["lessons_new"]:
        tell("The next update weighs them. `update` runs it now, and says what they have taught.")
    if report["bad_lines"]:
        tell(f"Skipped {plural(report['bad_lines'], 'bad line')}.")
    for signature_id, share in report["sampled_signatures"].items():
        tell(f"Signature {signature_id} hit so much that one episode in {1 / share:,.0f} was taken.")
    if report["names_listed"] and not report["details_read"]:
        tell("No name could match, since no dns, ssl or http log was found beside the conn logs.")
    if not report["archived_flows_read"]:
        tell("Only the flows kept in the state were searched. Name Zeek's archives with --zeek to find all.")
    elif report["alerts_unmatched"]:
        tell(f"{report['alerts_unmatched']:,} alerts match no flow. Do the archives cover their time?")


def _attack_row(attack: dict[str, Any]) -> tuple[str, ...]:
    hosts = attack["resp_h"] if attack["responders"] == 1 else f"{attack['responders']:,} hosts"
    if names := attack["names"]:
        hosts = names[0] + f" and {len(names) - 1:,} more" * (len(names) > 1)
    ports = f"port {attack['resp_p']}" if attack["ports"] == 1 else f"{attack['ports']:,} ports"
    flagged = "no"
    if attack["incident"]:
        flagged = f"{span(attack['flagged_early_s'])} earlier"
    signature = f"{attack['signature_id']} {attack['signature'][:60]}"
    return (
        utc(attack["first_seen"]),
        utc(attack["last_seen"]),
        attack["orig_h"],
        hosts if names else f"{hosts}, {ports}",
        signature,
        attack["stored_as"] or "",
        flagged,
    )

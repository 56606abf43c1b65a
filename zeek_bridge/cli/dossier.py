"""Prints an incident, or a finding, so that an analyst can decide on it."""

from textwrap import wrap
from typing import Any

from zeek_bridge.channels.findings import Alert, Finding
from zeek_bridge.cli.terminal import show, show_table, utc
from zeek_bridge.incidents import wording
from zeek_bridge.incidents.wording import plural, shortened, volume
from zeek_bridge.wording import span

WIDTH = 100
DETAILED = 5  # Destinations. Further ones get a line each.


def show_incident(incident: dict[str, Any], alert_rows: list[tuple[str, str, str]], like: str | None) -> None:
    """Takes what `triage.dossier` describes. `like` stands in if the incident names no likeness itself."""
    summary = incident["summary"]
    show(f"Incident {incident['id']} is {incident['level']}: {summary[0].lower()}{summary[1:]}.")
    sensor = f", seen by {incident['sensor']}" if incident["sensor"] else ""
    like = incident["looks_like"] or like or "nothing that was taught"
    show_table(
        [
            ("", "Host", incident["orig_h"] + sensor),
            ("", "Looks like", shortened(like.removeprefix("like "), 2 * WIDTH)),
            (
                "",
                "Activity",
                f"{plural(incident['flows'], 'flow')} ({incident['pattern']}), {_period(incident)}",
            ),
            *alert_rows,
            ("", "Standing", incident["standing"]),
        ]
    )
    destinations = incident["destinations"]
    is_scan = incident["pattern"].startswith("many") and not destinations[0]["finding"]
    _show_destinations(destinations, 1 if is_scan else DETAILED)
    if unlisted := incident["flows"] - sum(each["flows"] for each in destinations):
        show(f"  and {plural(unlisted, 'flow')} to others")


def show_entry(entry: dict[str, Any]) -> None:
    """Of `review` or `hunt`."""
    show(f"Entry {entry['id']} has a suspicion of {entry['suspicion']:.2f}.")
    like = entry["looks_like"] or "nothing that was taught"
    show_table(
        [
            ("", "Host", entry["orig_h"] + f", seen by {entry['sensor']}" * bool(entry["sensor"])),
            ("", "Looks like", shortened(like.removeprefix("like "), 2 * WIDTH)),
            ("", "Activity", f"{plural(entry['flows'], 'flow')}, {_period(entry)}"),
            ("", "Incidents", " ".join(entry["incidents"]) or "none"),
        ]
    )
    _show_destinations(entry["destinations"], DETAILED)


def _show_destinations(destinations: list[dict[str, Any]], detailed: int) -> None:
    if finding := destinations[0]["finding"]:
        show_finding(Finding.from_json(finding))
    heading("Destinations, the most suspicious first")
    for at, each in enumerate(destinations):
        name = f"{shortened(each['name'], WIDTH)} at " if each["name"] else ""
        traffic = f"{volume(each['sent_bytes'])} sent, {volume(each['received_bytes'])} received"
        traffic += ", dismissed" * each["covered"]
        show(f"  {name}{each['target']}: {plural(each['flows'], 'flow')}, {traffic}")
        if at < detailed:
            show_table(("   ", *row) for row in _particulars(each, with_reasons=at > 0))


def show_finding(finding: Finding) -> None:
    if finding.reasons:
        heading("Why")
        for reason in finding.reasons:
            show(f"  - {shortened(reason, 2 * WIDTH)}")
    if finding.like:
        like = finding.like
        heading(f"Beside the taught example, {shortened(like.signature, WIDTH)}")
        taught = f"Taught ({shortened(like.destination, 40)})" if like.destination else "Taught"
        rows = [
            (kind, shortened(ours, 60), shortened(theirs, 50))
            for kind, ours, theirs in wording.side_by_side(finding)
        ]
        show_table(("", *row) for row in [("", "Here", taught), *rows])
    if finding.before:
        heading("What the host did just before")
        for each in finding.before:
            show(f"  {shortened(wording.step(each, finding.channel.first_seen), 2 * WIDTH)}")


def heading(text: str) -> None:
    show()
    show(f"{text}:")


def paragraph(text: str) -> None:
    for line in wrap(text, WIDTH, replace_whitespace=False):
        show(f"  {line}")


def _particulars(destination: dict[str, Any], *, with_reasons: bool) -> list[tuple[str, str]]:
    finding = destination["finding"] and Finding.from_json(destination["finding"])
    rows: list[tuple[str, object]] = [("Seen", _period(destination)), ("Used by", _users(destination))]
    if finding:
        channel = finding.channel
        rows += [
            (
                "Known here",
                channel.destination_since is not None and f"since {utc(channel.destination_since)}",
            ),
            ("Repeats", channel.interval_s and f"every {span(channel.interval_s)}"),
            ("Request", destination["request"]),
            ("User agent", channel.http.get("http_user_agent")),
            (
                "TLS",
                ", ".join(str(channel.tls[key]) for key in ("version", "subject") if channel.tls.get(key)),
            ),
            ("Why", with_reasons and "; ".join(finding.reasons[:3])),
        ]
    alerts = (Alert(**{name: each[name] for name in Alert.__annotations__}) for each in destination["alerts"])
    rows += [("Alert", wording.alert(each)) for each in alerts]
    return [(name, shortened(str(text), 2 * WIDTH)) for name, text in rows if text]


def _users(destination: dict[str, Any]) -> str:
    count, named = destination["other_hosts"], ", ".join(destination["also_used_by"])
    if not (count or named):
        return "no other host" + " among the flows that are kept" * (not destination["finding"])
    count = max(count, len(destination["also_used_by"]))
    return f"at least {plural(count, 'other host')}" + f": {named}" * bool(named)


def _period(seen: dict[str, Any]) -> str:
    return f"{utc(seen['first_seen'])} UTC, for {span(seen['last_seen'] - seen['first_seen'])}"

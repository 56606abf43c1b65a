"""What can be found on a site, going by the logs that it has given and the lessons that it has had."""

from collections.abc import Iterator

from zeek_bridge.incidents.wording import plural
from zeek_bridge.summary import Abilities, Summary

_BY_LOG = {
    "conn": "beacons, long-lived connections and bursts of failed connections",
    "dns": "DNS tunnels and bursts of failed look-ups",
    "ssl": "odd TLS handshakes",
    "http": "odd web requests and downloads",
}
_SOURCES = {"alerts": "from alerts here", "captures": "from captures", "labels": "from labels"}


def abilities(summary: Summary, teachers: int) -> Abilities:
    """`teachers` is the number of signatures that the flow model has learned from."""
    said = (
        [*_of_channels(summary)]
        if summary["judges_channels"]
        else [(False, "odd channels: the chosen method judges single flows only")]
    )
    if teachers:
        said.append((True, f"flows like those that {plural(teachers, 'signature')} hit"))
    else:
        said.append(
            (False, "scans and floods like those that Suricata alerts on: no signature has taught that")
        )
    return {
        "can_find": [words for can, words in said if can],
        "cannot_find": [words for can, words in said if not can],
    }


def _of_channels(summary: Summary) -> Iterator[tuple[bool, str]]:
    for log, words in _BY_LOG.items():
        has_log = log in summary["records_read"]
        yield has_log, words if has_log else f"{words}: no {log} log has been read"
    lessons = summary["lessons"]
    if sources := [f"{lessons[name]:,} {words}" for name, words in _SOURCES.items() if lessons.get(name)]:
        yield True, f"variants of {plural(sum(lessons.values()), 'lesson')}: {', '.join(sources)}"
    else:
        yield False, "variants of known malware: no alert, label or capture has given a lesson"

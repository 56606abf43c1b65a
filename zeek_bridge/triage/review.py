"""Ranks the stored leads for `review`. Imports nothing heavy.

An entry is one host's most suspicious channel, with those of its others that are related to that one.
"""

import hashlib
import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Set

from zeek_bridge.channels.findings import Finding
from zeek_bridge.incidents.coverage import Coverage
from zeek_bridge.incidents.grouping import TOGETHER_S
from zeek_bridge.incidents.records import ChannelId, Destination
from zeek_bridge.store import labels
from zeek_bridge.store import leads as stored
from zeek_bridge.triage.entries import Entry, digest

FURTHER_SHARE = 0.5  # Each further destination of an entry counts this much of the one before it.

_ID = re.compile("[gh][0-9a-f]{12}")
# A trait ties two channels together if both have the sign which says that it is rare here.
_TYING = {
    "rare_agent": "user agent",
    "rare_exchange": "exchange",
    "rare_port": "port",
    "spray": "port",
    "self_signed": "certificate form",
}


def review(db: sqlite3.Connection) -> list[Entry]:
    """The most suspicious first. A destination's further hosts come after every other destination."""
    by_host = defaultdict(list)
    for lead in _open(stored.leads(db), labels.coverage(db), labels.labelled_channels(db)):
        by_host[lead.channel.host].append(lead)
    entries = [entry for own in by_host.values() for entry in _grouped(own)]
    alike: defaultdict[str, list[Entry]] = defaultdict(list)
    firsts: list[Entry] = []
    repeats: list[Entry] = []
    for entry in sorted(entries, key=lambda each: (-each.suspicion, each.id)):
        same = alike[entry.channel.destination]
        (repeats if same else firsts).append(entry)
        same.append(entry)
    for entry in entries:
        entry.also_on = [each.channel.host for each in alike[entry.channel.destination] if each is not entry]
    return firsts + repeats


def find(db: sqlite3.Connection, id: str) -> Entry | None:
    """The entry of `review` or `hunt` as it was listed, even if it has been labelled since.

    An id names a set of channels. So a label never covers one that joined after the analyst had looked.
    """
    if not _ID.fullmatch(id):
        return None
    if findings := stored.hunted(db, id):
        return Entry(id, findings, findings[0].suspicion)
    labelled = labels.labelled_channels(db) - set(labels.channels_of(db, [id]))
    for host in (each for each in stored.hosts(db) if id.startswith(_prefix(each))):
        leads = _open(stored.leads(db, host), labels.coverage(db), labelled)
        for count in range(len(leads), 0, -1):
            if entry := next((each for each in _grouped(leads[:count]) if each.id == id), None):
                return entry
    return None


def _open(leads: Iterable[Finding], coverage: Coverage, labelled: Set[ChannelId]) -> list[Finding]:
    """Those that are neither allowed nor labelled."""
    return [
        lead
        for lead in leads
        if ChannelId.of_finding(lead) not in labelled
        and not coverage.allowed_by(Destination.of_finding(lead))
    ]


def _grouped(leads: list[Finding]) -> list[Entry]:
    """Takes one host's. Each is compared with the first of a group only, so a busy day is not one chain."""
    groups: list[tuple[set[object], list[Finding]]] = []
    for lead in sorted(leads, key=lambda each: -each.suspicion):
        channel, ties = lead.channel, _ties(lead)
        for theirs, group in groups:
            first = group[0].channel
            is_near = abs(first.first_seen - channel.first_seen) <= TOGETHER_S
            if first.sensor == channel.sensor and (is_near or ties & theirs):
                group.append(lead)
                break
        else:
            groups.append((ties, [lead]))
    prefix = _prefix(leads[0].channel.host)
    return [Entry(prefix + digest(group)[:8], group, _sum(group)) for _, group in groups]


def _ties(lead: Finding) -> set[object]:
    channel = lead.channel
    kinds = (kind for sign, kind in _TYING.items() if sign in channel.signs and kind in channel.keys)
    return {channel.destination, *((kind, channel.keys[kind]) for kind in kinds)}


def _sum(group: list[Finding]) -> float:
    """The chance that any destination is hostile. One program opens many, so they are not independent."""
    strongest = {each.channel.destination: each.suspicion for each in reversed(group)}
    ranked = enumerate(sorted(strongest.values(), reverse=True))
    return 1 - math.prod(1 - suspicion * FURTHER_SHARE**place for place, suspicion in ranked)


def _prefix(host: str) -> str:
    return "g" + hashlib.sha256(host.encode()).hexdigest()[:4]

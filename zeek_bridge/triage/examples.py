"""Turns what `hunt` is told to look for into examples, as far as the state knows it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Self

import polars as pl

from zeek_bridge.channels.descriptions import lesson_of
from zeek_bridge.channels.findings import Channel
from zeek_bridge.errors import UserError
from zeek_bridge.features.table import INDEX
from zeek_bridge.incidents.records import Incident
from zeek_bridge.model.lessons import Lesson
from zeek_bridge.store import incidents, leads
from zeek_bridge.triage import review
from zeek_bridge.triage.casefile import Casefile
from zeek_bridge.triage.entries import GIVEN

MAX_HITS = 200  # Of one host or signature, to be looked up in the archives.
ENOUGH_LESSONS = 10  # With so many, its other hits are not worth a second pass over them.


@dataclass
class Examples:
    lessons: list[Lesson] = field(default_factory=list)
    uids: set[str] = field(default_factory=set)  # Of flows whose channels only the archives can show.

    @classmethod
    def named(cls, case: Casefile, subjects: Sequence[str], signatures: Sequence[int]) -> Self:
        """Each subject is a host, an incident, an entry of `review` or `hunt`, or else a uid."""
        examples, db = cls(), case.folder.db
        for subject in map(str.strip, subjects):
            if host := _as_host(subject):
                examples._add_host(case, host)
            elif incident := incidents.find_incident(db, subject):
                examples._add_incident(incident)
            elif entry := review.find(db, subject):
                examples.add(each.channel for each in entry.findings)
            elif subject.isalnum():
                examples.uids.add(subject)
            else:
                raise UserError(
                    f"--like takes a Zeek uid, an incident, an entry or a host, not {subject[:40]!r}"
                )
        for id in signatures:
            if not examples._add_hits(case, "signature_id", id):
                raise UserError(f"this state holds no hits of signature {id} on a local host's flows")
        known = leads.findings_of_flows(db, list(examples.uids))
        examples.add(each.channel for each in known.values())
        examples.uids -= known.keys()
        return examples

    def add(self, channels: Iterable[Channel]) -> None:
        self.lessons += [
            lesson_of(each, GIVEN, f"the traffic of {each.host} to {each.name or each.destination}")
            for each in channels
        ]

    def _add_host(self, case: Casefile, host: str) -> None:
        own = [
            each for each in incidents.incidents_of(case.folder.db, host) if each.local and not each.covered
        ]
        for incident in own:
            self._add_incident(incident)
        if not (self._add_hits(case, "orig_h", host) or own):
            raise UserError(
                f"this state holds no attacks by a local host {host}; name one of its flows instead"
            )

    def _add_incident(self, incident: Incident) -> None:
        shown = [each for each in incident.destinations if incident.covered or not each.covered]
        self.add(each.finding.channel for each in shown if each.finding)
        self.uids |= {each.flow["uid"] for each in shown if not each.finding}

    def _add_hits(self, case: Casefile, column: str, value: object) -> bool:
        """Takes the lessons that they became, or else their flows. Returns whether there were any."""
        model = case.model()
        taught = [
            each
            for each in (model.lessons.examples if model else ())
            if {"orig_h": each.host, "signature_id": each.signature_id}[column] == value
        ]
        self.lessons += taught
        if len(taught) >= ENOUGH_LESSONS:
            return True
        hits = case.hits().filter(
            pl.col(column) == value, pl.col("features").arr.get(INDEX["local_orig"]) > 0
        )
        hosts = pl.Series([each.host for each in taught], dtype=pl.String)
        hits = hits.remove(pl.col("orig_h").is_in(hosts.implode())).sort("end")
        # The earliest, since the archives are read up to the last of them.
        uids = hits.unique(["orig_h", "resp_h", "resp_p"], keep="first", maintain_order=True)["uid"]
        self.uids.update(uids.head(MAX_HITS))
        return bool(taught or len(uids))


def _as_host(text: str) -> str | None:
    try:
        return str(ip_address(text))
    except ValueError:
        return None

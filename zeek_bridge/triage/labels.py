"""Analysts' labels: reading a sheet of them, what each covers, and what they tell trainer and tracker."""

import hashlib
import sqlite3
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import polars as pl

from zeek_bridge.channels.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.incidents.flow_filters import unlearned
from zeek_bridge.incidents.records import ChannelId, Destination, Incident
from zeek_bridge.labels.sheets import sheet_rows
from zeek_bridge.store import allowlist
from zeek_bridge.store.labels import MAX_LABELS, labels
from zeek_bridge.store.samples import from_json
from zeek_bridge.training.method import ANALYST_LABELS, Guidance

_COLUMNS = {
    "uid": "(zeek|flow|conn)?uid|incident(id)?|id|subject",
    "label": "label",
    "reason": "reason|comment|note",
}
WORDS = {"attack": "attack", "malicious": "attack", "normal": "normal", "benign": "normal"}


class Label(NamedTuple):
    subject: str  # An incident's id, an entry's or a Zeek uid.
    label: str  # "attack" or "normal".
    reason: str = ""


@dataclass
class Subject:
    """What a label is about. Anything that can be labelled resolves to flows, findings or both."""

    flows: list[str] = field(default_factory=list)  # OBSERVED rows, as JSON.
    findings: list[Finding] = field(default_factory=list)
    channels: dict[ChannelId, None] = field(default_factory=dict)
    left_out: list[ChannelId] = field(default_factory=list)

    @classmethod
    def of_incident(cls, incident: Incident, label: str) -> Self:
        """A destination that is still waiting for its event cannot have been seen, so is not dismissed."""
        subject = cls()
        for each in incident.destinations:
            if label == "normal" and incident.sent_level >= 0 and incident.is_unreported(each):
                subject.left_out.append(each.channel)
            else:
                subject.add(each)
        return subject

    def add(self, destination: Destination) -> None:
        self.channels[ChannelId.of_flow(destination.flow)] = None
        if destination.finding:
            self.add_finding(destination.finding)

    def add_finding(self, finding: Finding) -> None:
        """By its name, and by its address for the verdicts, which know no names."""
        self.findings.append(finding)
        self.channels |= dict.fromkeys(
            [ChannelId.of_finding(finding), ChannelId.of_flow(finding.channel.flow)]
        )


def as_label(word: str) -> str:
    if word.lower() not in WORDS:
        raise UserError(f"a label is attack or normal, not {word[:40]!r}")
    return WORDS[word.lower()]


def read_labels(file: Path, default: str | None) -> list[Label]:
    """From CSV with a `uid` or `incident` column. Rows without a `label` take the default, or are skipped."""
    read: dict[str, Label] = {}
    for line, row in sheet_rows(file, _COLUMNS):
        subject, word = row.get("uid", ""), row.get("label") or default
        if not word or word.lower() == "unknown":
            continue
        try:
            if not subject.isalnum():
                raise UserError(f"{subject[:40]!r} is no uid or incident id; name the columns uid and label")
            label = Label(subject, as_label(word), row.get("reason", ""))
            if read.setdefault(subject, label).label != label.label:
                raise UserError(f"{subject[:40]} is labelled both attack and normal")
        except UserError as error:
            raise UserError(f"{file}, line {line}: {error}") from error
        if len(read) > MAX_LABELS:
            raise UserError(f"{file} has over {MAX_LABELS:,} labels, which is more than a state holds")
    if not read:
        raise UserError(f"{file} has no labels; it needs the columns uid and label")
    return list(read.values())


def guidance(db: sqlite3.Connection) -> Guidance:
    """The labels and the do-not-learn entries. Ids are never reused, so they make a revision."""
    stored, entries = list(labels(db)), [entry for entry in allowlist.entries(db) if entry.no_learn]
    if not (stored or entries):
        return Guidance()
    with_flows = [each for each in stored if each.flows]
    attack = [each.label == "attack" for each in with_flows for _ in range(each.flows.count("\n") + 1)]
    flows = from_json(db, (each.flows for each in with_flows), OBSERVED)
    flows = flows.with_columns(pl.Series("attack", attack, ANALYST_LABELS["attack"]))
    channels = {
        ChannelId.of_finding(finding): (finding.channel, each.label == "attack")
        for each in reversed(stored)
        for finding in each.findings
    }
    ids = [each.id for each in stored], [entry.id for entry in entries]
    return Guidance(
        flows.unique("uid", keep="first", maintain_order=True),
        *unlearned(entries),
        revision=hashlib.sha256(repr(ids).encode()).hexdigest()[:16],
        channels=tuple(reversed(channels.values())),
    )

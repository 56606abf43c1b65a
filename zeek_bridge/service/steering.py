"""The actions by which an analyst steers a session: labels and the allowlist."""

import sqlite3
from collections.abc import Iterable
from typing import Any

import polars as pl

from zeek_bridge.channels.findings import Finding
from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.incidents.allowlist import MAX_REASON, Entry
from zeek_bridge.incidents.records import ChannelId
from zeek_bridge.service.held import flows_held
from zeek_bridge.service.session import Session
from zeek_bridge.store import allowlist, incidents, leads
from zeek_bridge.store import labels as stored
from zeek_bridge.store.samples import as_json, flows_named
from zeek_bridge.triage import review
from zeek_bridge.triage.labels import Label, Subject

MAX_TOLD = 1000  # Channels in one reply.


def label(session: Session, labels: list[list[str]]) -> dict[str, Any]:
    wanted = [Label(*label) for label in labels]
    session.publish()
    subjects = _resolved(session, {each.subject: each.label for each in wanted})
    known = [(each, subjects[each.subject]) for each in wanted if each.subject in subjects]
    covers = [channel for _, subject in known for channel in subject.channels]
    with session.folder.transaction() as db:
        hosts = _hosts_covered(db, subjects) | {channel.host for channel in covers}
        stored.record(db, (_as_stored(*pair) for pair in known))
        _cover(db, hosts)
    session.take_guidance()
    return {
        "changed": len(known),
        "flows": sum(len(subject.flows) for _, subject in known),
        "unknown": [each.subject for each in wanted if each.subject not in subjects],
        "covers": _told(covers),
        "not_covered": _told(channel for _, subject in known for channel in subject.left_out),
    }


def undo_labels(session: Session, subjects: list[str]) -> dict[str, Any]:
    session.publish()
    with session.folder.transaction() as db:
        hosts = _hosts_covered(db, subjects)
        unknown = stored.undo(db, subjects)
        _cover(db, hosts)
    session.take_guidance()
    return {"changed": len(set(subjects)) - len(unknown), "unknown": unknown}


def allow(session: Session, **conditions: Any) -> dict[str, Any]:
    session.publish()
    with session.folder.transaction() as db:
        entry = allowlist.add(db, Entry(**conditions))
        _cover(db)
    session.take_guidance()
    return {
        "id": entry.id,
        "incidents": incidents.hidden_counts(db).get(entry.id or 0, 0),
        "covers": entry.scope(),
    }


def disallow(session: Session, id: int) -> dict[str, Any]:
    session.publish()
    with session.folder.transaction() as db:
        allowlist.remove(db, id)
        _cover(db)
    session.take_guidance()
    return {"removed": id}


ACTIONS = (label, undo_labels, allow, disallow)


def _cover(db: sqlite3.Connection, hosts: Iterable[str] | None = None) -> None:
    incidents.revise(db, stored.coverage(db).mark_all, hosts)


def _hosts_covered(db: sqlite3.Connection, subjects: Iterable[str]) -> set[str]:
    return {channel.host for channel in stored.channels_of(db, list(subjects))}


def _told(channels: Iterable[ChannelId]) -> list[dict[str, Any]]:
    return [channel._asdict() for channel in list(dict.fromkeys(channels))[:MAX_TOLD]]


def _as_stored(label: Label, subject: Subject) -> stored.StoredLabel:
    about = list(subject.channels), subject.findings, "\n".join(subject.flows)
    return stored.StoredLabel(label.subject, label.label, label.reason[:MAX_REASON], *about)


def _resolved(session: Session, labels: dict[str, str]) -> dict[str, Subject]:
    """Takes each subject's label, and leaves out the subjects that this state does not know."""
    db, named = session.folder.db, list(labels)
    subjects = {
        each.id: Subject.of_incident(each, labels[each.id]) for each in incidents.incidents_named(db, named)
    }
    whole = set(subjects)
    for name, finding in _findings_of(session, [name for name in named if name not in whole]):
        subjects.setdefault(name, Subject()).add_finding(finding)
    flows = _flows_of(session, named)
    channels = map(ChannelId._make, flows[["sensor", "orig_h", "resp_h", "resp_p"]].iter_rows())
    for name, channel, line in zip(flows["subject"], channels, as_json(db, flows, OBSERVED), strict=True):
        subject = subjects.setdefault(name, Subject())
        if name not in whole:
            subject.channels[channel] = None
        if channel in subject.channels:
            subject.flows.append(line)
    return subjects


def _findings_of(session: Session, subjects: list[str]) -> list[tuple[str, Finding]]:
    """Each with the subject that names it: the uid of its flow, or an entry of `review` or `hunt`."""
    db = session.folder.db
    destinations = incidents.destinations_of_flows(db, subjects)
    by_uid = leads.findings_of_flows(db, subjects)
    by_uid |= {uid: each.finding for uid, (_, each) in destinations.items() if each.finding}
    entries = filter(None, (review.find(db, subject) for subject in subjects))
    return [*by_uid.items(), *((entry.id, finding) for entry in entries for finding in entry.findings)]


def _flows_of(session: Session, subjects: list[str]) -> pl.DataFrame:
    """OBSERVED rows, each with the `subject` that it is, or belongs to."""
    named = pl.col("uid").is_in(subjects)
    held = flows_held(session.engine, named), session.engine.trainer.guidance.analyst_labels.filter(named)
    found = [
        flows_named(session.folder.db, subjects),
        *(rows.select(*OBSERVED, subject="uid") for rows in held),
    ]
    return pl.concat(found).unique(["subject", "uid"], keep="first", maintain_order=True)

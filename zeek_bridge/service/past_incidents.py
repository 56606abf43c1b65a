"""Stores the local hosts that a re-scan has found as incidents, and ties its attacks to the incidents."""

import sqlite3
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.channels.findings import Alert, Finding
from zeek_bridge.features.observer import Observations, feature_codes
from zeek_bridge.features.table import INDEX
from zeek_bridge.incidents.records import DAY_S, Incident
from zeek_bridge.incidents.tracker import ALERTED, Tracker
from zeek_bridge.model.verdicts import ATTACK, Scores
from zeek_bridge.store import incidents, samples
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.labels import coverage

MAX_VICTIMS = 1000  # Of one re-scan, so that a rule that fires on everything displaces no other incidents.
_CHANNEL = ("sensor", "orig_h", "resp_h", "resp_p")


def store_victims(folder: StateFolder, hits: pl.DataFrame, channels: Sequence[Labelled]) -> int:
    """Takes HITS, and stores what no incident has yet. Nothing is sent. Returns how many incidents are new.

    The daemon's own tracker is left out of it, so that it still reports a channel that is active again.
    """
    hits, channels = _of_victims(hits), [each for each in channels if each.is_alerted]
    known = {host: incidents.incidents_of(folder.db, host) for host in hits["orig_h"].unique()}
    channels = [each for each in channels if each.channel.host in known]
    hits = _without_questions(hits, channels)
    spans = hits.group_by(_CHANNEL).agg(first_seen=pl.col("ts").min(), last_seen=pl.col("end").max())
    is_new = [not _holders(known[span["orig_h"]], span) for span in spans.iter_rows(named=True)]
    hits = hits.join(spans.filter(pl.Series(is_new, dtype=pl.Boolean)), on=_CHANNEL, how="semi")

    tracker = Tracker()
    tracker.cover(coverage(folder.db))
    tracker.sending = False
    for own in hits.sort("end").partition_by("sensor"):
        flows = Observations.of(own.unique("uid", maintain_order=True))
        certain = np.full(len(flows), ATTACK, np.uint8), np.ones(len(flows), np.float32)
        tracker.add_flows(flows, Scores(*certain, np.zeros(len(flows), np.bool_)), 0, flows.end)
        tracker.add_alerts(own[ALERTED])
    tracker.add_findings(
        [_as_finding(each) for each in channels if not _holders(known[each.channel.host], _span(each))]
    )
    if not (news := tracker.news()):
        return 0
    for incident in news.incidents:
        incident.by_rescan = True
    with folder.transaction() as db:
        incidents.save(db, news.incidents)
        if len(news.samples):
            samples.save(db, news.samples)
        incidents.prune(db)
    return len(news.incidents)


def with_incidents(attack: dict[str, Any], db: sqlite3.Connection, now: float) -> dict[str, Any]:
    """Adds the incident that it is `stored_as`, and the `incident`, if any, that the model raised by then."""
    behaviours = pl.Series(attack.pop("behaviours"), dtype=pl.UInt64)
    stored = incidents.incidents_of(db, attack["orig_h"])
    holders = _holders(stored, attack)
    warnings = [
        (to.finding.at, each.id)
        for each in holders
        for to in each.destinations
        if to.finding
        and not each.by_rescan
        and to.channel.destination in (attack["resp_h"], *attack["names"])
    ]
    if raised := [each.id for each in stored if not each.by_rescan and _overlaps(each, attack, 0)]:
        flagged = samples.flows_named(db, raised).filter(
            pl.col("behaviour").is_in(behaviours.implode()), pl.col("end") <= attack["last_seen"]
        )
        warnings += flagged[["end", "subject"]].rows()
    at, incident = min(warnings, default=(None, None))
    return attack | {
        "stored_as": incident or next((each.id for each in holders), None),
        "incident": incident,
        "flagged_at": at,
        "flagged_early_s": at and max(now - at, 0.0),
    }


def _of_victims(hits: pl.DataFrame) -> pl.DataFrame:
    hits = hits.filter(feature_codes(hits)[:, INDEX["local_orig"]] > 0)
    hosts = hits["orig_h"].value_counts().sort("count", "orig_h", descending=True).head(MAX_VICTIMS)
    return hits.join(hosts, on="orig_h", how="semi")


def _without_questions(hits: pl.DataFrame, channels: Sequence[Labelled]) -> pl.DataFrame:
    """A look-up's flow goes to the resolver. The attack is the connection that followed, if it is known."""
    followed = pl.Series([f"{each.channel.host} {each.signature_id}" for each in channels], dtype=pl.String)
    is_lookup = pl.Series(feature_codes(hits)[:, INDEX["dns"]] > 0)
    return hits.remove(is_lookup & pl.format("{} {}", "orig_h", "signature_id").is_in(followed.implode()))


def _span(labelled: Labelled) -> dict[str, Any]:
    channel = labelled.channel
    times = {"first_seen": channel.first_seen, "last_seen": channel.last_seen}
    return channel.flow | times | {"names": [channel.destination]}


def _holders(stored: Sequence[Incident], span: dict[str, Any]) -> list[Incident]:
    """Those with the flows to an address or its names at about this time. A scan lists only a few."""
    places = {span["resp_h"], *span.get("names", ())}
    return [
        each
        for each in stored
        if _overlaps(each, span, DAY_S)
        and (
            any({to.address, to.channel.destination} & places for to in each.destinations)
            or (each.scan == "many hosts" and any(to.port == span["resp_p"] for to in each.destinations))
        )
    ]


def _overlaps(incident: Incident, span: dict[str, Any], slack_s: float) -> bool:
    return bool(
        incident.sensor == span["sensor"]
        and incident.first_seen - slack_s <= span["last_seen"]
        and span["first_seen"] <= incident.last_seen + slack_s
    )


def _as_finding(labelled: Labelled) -> Finding:
    channel, signature_id, signature = labelled[:3]
    alert = Alert(signature_id=signature_id, signature=signature, ts=channel.first_seen, host=channel.host)
    reasons = ["a re-scan of the archives found it"]
    return Finding(channel=channel, at=channel.first_seen, suspicion=1.0, reasons=reasons, alerts=[alert])

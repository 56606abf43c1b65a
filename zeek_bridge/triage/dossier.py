"""What the kept flows and alerts add to an incident."""

from typing import Any

import polars as pl

from zeek_bridge.incidents import views
from zeek_bridge.incidents.records import Destination, Incident
from zeek_bridge.triage.casefile import Casefile

MAX_NAMED = 5  # Other hosts, and earlier alerts, for each destination.


def described(case: Casefile, incident: Incident) -> dict[str, Any]:
    """As in the list, with what the kept flows add: who else uses each destination, and the alerts on it."""
    told = views.as_json(incident)
    addresses = [each.address for each in incident.destinations]
    flows = (
        case.sample(["orig_h", "resp_h"])
        .filter(pl.col("resp_h").is_in(addresses))
        .remove(orig_h=incident.orig_h)
    )
    hits = case.hits().filter(pl.col("resp_h").is_in(addresses))
    for entry, each in zip(told["destinations"], incident.ranked, strict=True):
        others = flows.filter(resp_h=each.address)["orig_h"].unique().sort()
        # An address may serve many names, so its users say nothing about a name's.
        entry["also_used_by"] = [] if each.name else others.head(MAX_NAMED).to_list()
        if not each.finding:
            entry["other_hosts"] = len(others)
        entry["alerts"] = _alerts_on(each, hits) if incident.local else []
    return told


def alerts_of(hits: pl.DataFrame) -> list[dict[str, Any]]:
    """One for each host and signature, the latest first."""
    alerts = hits.group_by("orig_h", "signature_id").agg(
        pl.col("signature").last(), ts=pl.col("ts").min(), last_seen=pl.col("end").max()
    )
    return alerts.rename({"orig_h": "host"}).sort("ts", "host", "signature_id", descending=True).to_dicts()


def _alerts_on(destination: Destination, hits: pl.DataFrame) -> list[dict[str, Any]]:
    if destination.finding:
        return [vars(each) for each in destination.finding.alerts[:MAX_NAMED]]
    return alerts_of(hits.filter(resp_h=destination.address, resp_p=destination.port))[:MAX_NAMED]

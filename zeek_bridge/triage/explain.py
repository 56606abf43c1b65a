"""Why an incident was raised, or a flow got its verdict."""

from ipaddress import ip_address
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.channels.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.evidence.tables import IS_DUE
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import Codes
from zeek_bridge.incidents.places import as_network
from zeek_bridge.incidents.records import Destination, Incident
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.model.distance import UNIT, distances
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED, VERDICT
from zeek_bridge.model.version import Model
from zeek_bridge.store import incidents, leads
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.samples import flow_of_incident, uids_of
from zeek_bridge.training.method import BY_ANALYST
from zeek_bridge.triage import reasons, review
from zeek_bridge.triage.casefile import Casefile, scores_of
from zeek_bridge.triage.dossier import alerts_of, described
from zeek_bridge.triage.entries import Entry, listed

COMPARED_FLOWS = 3000
MAX_TEACHERS = 3
MAX_EXPLAINED = 5  # Incidents of one host.
ALIKE, RELATED = 1.5 * UNIT, 4 * UNIT  # Distances from the flow to a hit.
_VERDICTS = VERDICT.categories.to_list()


def explain(folder: StateFolder, subject: str) -> dict[str, Any]:
    """Takes the id of an incident or of an entry, a Zeek uid or a host's address."""
    case = Casefile(folder)
    if incident := incidents.find_incident(folder.db, subject):
        return _explain_incident(case, incident)
    if entry := review.find(folder.db, subject):
        return _explain_entry(case, entry)
    try:
        host = ip_address(subject.strip())
    except ValueError:
        return _explain_uid(case, subject)
    return _explain_host(case, str(host))


def _explain_host(case: Casefile, host: str) -> dict[str, Any]:
    own = incidents.incidents_of(case.folder.db, host)
    of_host = [each for each in review.review(case.folder.db) if each.channel.host == host]
    to_it = incidents.Filter(destination=as_network(host), dismissed=True)
    targeting, _ = incidents.top_of_each_kind(case.folder.db, 0, None, to_it, MAX_EXPLAINED)
    return {
        "host": host,
        "destination_of": [{"id": each.id, "orig_h": each.orig_h} for each in targeting],
        "incidents": [_explain_incident(case, each) for each in own[:MAX_EXPLAINED]],
        "more_incidents": [each.id for each in own[MAX_EXPLAINED:]],
        "alerts": alerts_of(case.hits().filter(orig_h=host)),
        "leads": listed(case.folder.db, of_host[:MAX_EXPLAINED]),
    }


def _explain_incident(case: Casefile, incident: Incident) -> dict[str, Any]:
    uids = [*(each.flow["uid"] for each in incident.ranked), *uids_of(case.folder.db, incident.id)]
    return _explain_destination(case, incident, incident.lead) | {
        "incident": described(case, incident),
        "alerts": [
            {"signature_id": id, "signature": text or None} for id, text in incident.signatures.items()
        ],
        "uids": list(dict.fromkeys(uids)),
    }


def _explain_entry(case: Casefile, entry: Entry) -> dict[str, Any]:
    [told] = listed(case.folder.db, [entry])
    for each, finding in zip(told["destinations"], entry.findings, strict=True):
        each.update(also_used_by=[], alerts=list(map(vars, finding.alerts)))
    uids = [each.channel.flow["uid"] for each in entry.findings]
    return _explain_lead(case, entry.findings[0], next(iter(told["incidents"]), None)) | {
        "entry": told,
        "uids": uids,
    }


def _explain_lead(case: Casefile, lead: Finding, incident_id: str | None = None) -> dict[str, Any]:
    told = _explain_finding(case, Destination.of_finding(lead), lead.model_version, incident_id)
    return told if incident_id else told | {"verdict": _VERDICTS[REJECTED]}


def _explain_uid(case: Casefile, uid: str) -> dict[str, Any]:
    if found := incidents.destinations_of_flows(case.folder.db, [uid]).get(uid):
        return _explain_destination(case, *found)
    if lead := leads.findings_of_flows(case.folder.db, [uid]).get(uid):
        return _explain_lead(case, lead)
    incident_id, flow = flow_of_incident(case.folder.db, uid) or (None, case.flow(uid))
    if flow.is_empty() and "." in uid:
        raise UserError(f"{uid[:80]} is no id, uid or address; for a name, use `incidents --to NAME`")
    if flow.is_empty():
        raise UserError(
            f"{uid[:40]} is no stored incident or entry, and no flow that was kept; give the whole id, or"
            " use `hunt --like` for a uid that only the logs have"
        )
    return _explain_flow(case, flow, incident_id)


def _explain_destination(case: Casefile, incident: Incident, shown: Destination) -> dict[str, Any]:
    """A finding gives its own reasons. The flow model's are worked out from the sample flow."""
    if not shown.finding and (sampled := flow_of_incident(case.folder.db, shown.flow["uid"])):
        told = _explain_flow(case, sampled[1], incident.id)
    else:
        version = shown.finding.model_version if shown.finding else incident.model_version
        told = _explain_finding(case, shown, version, incident.id)
    return told | {"label": "normal"} if shown.dismissed else told


def _explain_finding(
    case: Casefile, shown: Destination, version: int, incident_id: str | None
) -> dict[str, Any]:
    return _about(case, shown.flow, incident_id) | {
        "judged_by": version,
        "model_version": version,
        "verdict": "attack",
        "suspicion": round(shown.suspicion, 3),
        "decided_by": "channel" if shown.finding else None,
        "finding": shown.finding and shown.finding.as_json(),
        **{name: [] for name in ("features", "votes", "teachers")},
    }


def _explain_flow(case: Casefile, flow: pl.DataFrame, incident_id: str | None) -> dict[str, Any]:
    judged_by = flow.item(0, "model_version") if incident_id else None
    model = case.model(judged_by)
    return {
        **_about(case, flow.select(*FLOWS, "end").row(0, named=True), incident_id),
        "judged_by": judged_by,
        "model_version": model.version if model else 0,
        "finding": None,
        **_judgement(case, model, flow, case.hits(), as_it_was=bool(model and model.version == judged_by)),
    }


def _about(case: Casefile, flow: dict[str, Any], incident_id: str | None) -> dict[str, Any]:
    uid = flow["uid"]
    labelled = case.guidance.analyst_labels.filter(uid=uid)["attack"]
    hits = case.hits().filter(uid=uid)
    return {
        "incident": None,
        "part_of": incident_id,
        "flow": flow,
        "alerts": hits[["signature_id", "signature"]].unique("signature_id").sort("signature_id").to_dicts(),
        "label": _VERDICTS[labelled[0]] if len(labelled) else None,
        "uids": uids_of(case.folder.db, incident_id or "") or [uid],
    }


def _judgement(
    case: Casefile, model: Model | None, flow: pl.DataFrame, hits: pl.DataFrame, *, as_it_was: bool
) -> dict[str, Any]:
    codes, scores = feature_codes(flow), scores_of(model, flow)
    verdict, normal = int(scores.verdicts[0]), _normal_flows(case, model)
    taught = _taught(case, hits, flow.item(0, "end") if as_it_was else np.inf)
    taught = taught.filter(scores_of(model, taught).verdicts == ATTACK)
    if model and (teachers := case.teachers(model.version)):
        taught = taught.filter(pl.col("signature_id").is_in(teachers))
    features = []
    if model and verdict != REJECTED:
        others = normal if verdict == ATTACK else _drawn(feature_codes(taught), None, reasons.DRAWS)
        if len(others):
            pushes = reasons.weights(model, codes[0], others[: reasons.DRAWS])
            features = reasons.deciding(codes[0], pushes if verdict == ATTACK else -pushes, normal)
    features = features or reasons.unusual(codes[0], normal)
    for feature in features:
        if feature["name"] == "port" and feature["value"]:  # Its code is only near the number.
            feature["value"] = flow.item(0, "resp_p")
    votes = _votes(model, codes) if model else []
    return {
        "verdict": _VERDICTS[verdict],
        "suspicion": round(float(scores.suspicion[0]), 3),
        "decided_by": model.decided_by(codes, flow["behaviour"].to_numpy())[0] if model else "no model",
        "features": features,
        "votes": votes,
        "teachers": _teachers(taught, codes),
    }


def _normal_flows(case: Casefile, model: Model | None) -> Codes:
    """A fair draw, by episode, of the traffic that the model calls normal, or of all if there is no model."""
    sample = case.sample(["features", "behaviour", "episode", "chance"])
    rows = sample.with_columns(weight=1 / pl.col("chance") / pl.len().over("episode"))
    if model:
        rows = rows.filter(scores_of(model, rows).verdicts == NORMAL)
    return _drawn(feature_codes(rows), rows["weight"].to_numpy(), COMPARED_FLOWS)


def _drawn(codes: Codes, weights: np.ndarray | None, count: int) -> Codes:
    if not len(codes):
        return codes
    chances = None if weights is None else weights / weights.sum()
    return codes[np.random.default_rng(0).choice(len(codes), count, p=chances)]


def _taught(case: Casefile, hits: pl.DataFrame, until: float) -> pl.DataFrame:
    """The labels of attack that the model can have learned from."""
    guidance, columns = case.guidance, ("features", "behaviour", "orig_h", "end", "signature_id", "signature")
    alerted = hits.filter(IS_DUE).remove(guidance.ignored_flows | guidance.ignored_hits)
    confirmed = guidance.analyst_labels.filter("attack").with_columns(**BY_ANALYST)
    return pl.concat(rows.filter(pl.col("end") < until).select(columns) for rows in (alerted, confirmed))


def _teachers(taught: pl.DataFrame, codes: Codes) -> list[dict[str, Any]]:
    """The signatures whose hits are most like the flow."""
    apart = distances(feature_codes(taught), codes, 0)
    reach = min(max(ALIKE, 1.5 * apart.min(initial=int(RELATED))), RELATED)
    teachers = (
        taught.filter(apart <= reach)
        .group_by("signature_id")
        .agg(
            pl.col("signature").last(),
            hits=pl.len(),
            hosts=pl.col("orig_h").n_unique(),
            host=pl.col("orig_h").sort_by("end").first(),
            seen_at=pl.col("end").min(),
        )
    )
    return teachers.sort("hits", "signature_id", descending=True).head(MAX_TEACHERS).to_dicts()


def _votes(model: Model, codes: Codes) -> list[dict[str, Any]]:
    return [
        {"member": member, "vote": _VERDICTS[votes[0]], "say": round(share, 2)}
        for member, votes, share in model.ballots(codes)
    ]

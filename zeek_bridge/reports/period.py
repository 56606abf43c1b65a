"""What a state's history and incidents say about a period."""

import sqlite3
from collections import Counter, defaultdict
from typing import Any

from zeek_bridge.channels.findings import Finding
from zeek_bridge.errors import UserError
from zeek_bridge.incidents import views, wording
from zeek_bridge.reports import charts
from zeek_bridge.reports.page import render
from zeek_bridge.reports.status import read_status
from zeek_bridge.reports.timeline import DAY_S, Timeline, period_length
from zeek_bridge.store import history
from zeek_bridge.store import incidents as store
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.triage.entries import listed
from zeek_bridge.triage.review import review

FORMAT = 1
DEFAULT_DAYS = 30
MAX_INCIDENTS = 100  # Listed, of each kind.
MAX_LEADS = 5
MAX_UPDATES = 200

_COUNTERS = ("flows_read", "flows_attack", "flows_rejected", "flows_novel", "labels", "labels_agreed")


def read_period(folder: StateFolder, since: float | None, until: float | None) -> dict[str, Any]:
    """Ready for JSON. The history is that of the last checkpoint."""
    db, summary = folder.db, folder.get("summary", {})
    if (log_time := summary.get("log_time")) is None:
        raise UserError(f"the state in {folder.path} has saved no flows yet, so there is nothing to report")
    end = log_time + 1 if until is None else until
    start = max(0, end - DEFAULT_DAYS * DAY_S) if since is None else since
    if start >= end:
        raise UserError("--since must be before --until, and before the latest flow")
    length_s, periods = _periods(db, summary, start, end)
    updates = [update for update in _updates(db) if start <= update["at"] < end]
    top, _ = store.top_of_each_kind(db, start, until, store.Filter(), MAX_INCIDENTS)
    incidents = list(map(views.as_json, top))
    status = read_status(folder)
    leads = [each for each in review(db) if any(_is_active(lead, start, end) for lead in each.findings)]
    return {
        "format": FORMAT,
        "since": max(start, periods[0]["start"]) if periods and since is None else start,
        "until": end,
        "totals": {name: sum(period[name] for period in periods) for name in _COUNTERS},
        "period_s": length_s,
        "periods": periods,
        "incident_counts": store.incident_counts(db, start, until),
        "model_only": [incident for incident in incidents if not incident["suricata_alerted"]],
        "also_alerted": [incident for incident in incidents if incident["suricata_alerted"]],
        "alerted_hosts": _alerted_hosts(folder, start, end),
        "leads": listed(db, leads[:MAX_LEADS]),
        "can_find": status["can_find"],
        "cannot_find": status["cannot_find"],
        "update_count": len(updates),
        "version_count": sum(update["changed"] for update in updates),
        "turning_points": [update for update in updates if _is_turning_point(update)][::-1][:MAX_UPDATES],
        "updates": updates[::-1][:MAX_UPDATES],
    }


def period_page(period: dict[str, Any]) -> str:
    over_time = _over_time(period) if period["periods"] else []
    return render(
        "period.html",
        **period,
        over_time=over_time,
        say=wording,
        plural=wording.plural,
        as_finding=Finding.from_json,
    )


def _is_active(lead: Finding, since: float, until: float) -> bool:
    return lead.channel.last_seen >= since and lead.channel.first_seen < until


def _alerted_hosts(folder: StateFolder, since: float, until: float) -> list[dict[str, Any]]:
    """The local hosts whose flows drew alerts that teach, whatever the model made of them."""
    import polars as pl

    from zeek_bridge.features.table import INDEX
    from zeek_bridge.triage.casefile import Casefile
    from zeek_bridge.triage.dossier import alerts_of

    is_local = pl.col("features").arr.get(INDEX["local_orig"]) > 0
    hits = Casefile(folder).hits().filter(is_local, pl.col("end") >= since, pl.col("ts") < until)
    hosts: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
    for alert in alerts_of(hits):
        hosts[alert.pop("host")].append(alert)
    return [{"host": host, "alerts": alerts} for host, alerts in hosts.items()][:MAX_INCIDENTS]


def _periods(
    db: sqlite3.Connection, summary: dict[str, Any], since: float, until: float
) -> tuple[int, list[dict[str, Any]]]:
    recorded = history.periods(db)
    latest = {"end": summary["log_time"] + 1, **summary["this_period"]}
    within = [period for period in [*recorded, latest] if since < period["end"] <= until]
    length_s = period_length([period["end"] - 1 for period in within])
    merged: defaultdict[float, Counter[str]] = defaultdict(Counter)
    for period in within:
        merged[(period["end"] - 1) // length_s * length_s].update({n: period.get(n, 0) for n in _COUNTERS})
    return length_s, [{"start": start, **counts} for start, counts in sorted(merged.items())]


def _updates(db: sqlite3.Connection) -> list[dict[str, Any]]:
    """Each with the signatures that it began and ceased to be taught by."""
    updates, before = history.updates(db), dict[str, str]()
    for update in updates:
        after = update["teachers"] if update["changed"] else before
        update["gained"] = {id: name for id, name in after.items() if id not in before}
        update["lost"] = {id: name for id, name in before.items() if id not in after}
        before = after
    return updates


def _is_turning_point(update: dict[str, Any]) -> bool:
    return any(update[name] for name in ("gained", "lost", "noisy_signatures", "failed"))


def _over_time(period: dict[str, Any]) -> list[charts.Chart]:
    rows = {
        row["start"]: row | {"doubted": row["flows_rejected"] - row["flows_novel"]}
        for row in period["periods"]
    }
    timeline = Timeline(rows, period["period_s"])
    labels, per = timeline.labels, f"per {timeline.unit}"

    def counts(name: str) -> list[float | None]:
        return timeline.along({start: row[name] for start, row in rows.items()})

    def shares(part: str, whole: str) -> list[float | None]:
        return timeline.along({start: row[part] / row[whole] for start, row in rows.items() if row[whole]})

    doubts = {"novel": shares("flows_novel", "flows_read"), "in doubt": shares("doubted", "flows_read")}
    return [
        charts.lines(
            "Attack flows",
            f"Flows {per} that the model called attacks, and Suricata's alerts on flows",
            labels,
            {"model": counts("flows_attack"), "alerts": counts("labels")},
            charts.count,
        ),
        charts.bars(
            "Unsure", f"Share of flows {per}. A lasting rise is drift.", labels, doubts, charts.percent
        ),
        charts.lines(
            "Agreement with Suricata",
            f"Share of Suricata's hits {per} that the model also called attacks",
            labels,
            {"agreement": shares("labels_agreed", "labels")},
        ),
        charts.bars("Traffic", f"Flows {per}", labels, {"flows": counts("flows_read")}),
    ]

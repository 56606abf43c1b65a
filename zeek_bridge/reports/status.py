"""What a state folder can tell about itself, without loading the pipeline."""

import shutil
import time
from typing import Any, cast

from zeek_bridge.reports import health
from zeek_bridge.reports.abilities import abilities
from zeek_bridge.store import history
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import incident_counts
from zeek_bridge.summary import Status, Summary
from zeek_bridge.triage.entries import listed
from zeek_bridge.triage.review import review

DRIFT_DAYS = 7
# Totals since the state was made.
COUNTERS = {
    "flows_read": "Flows read",
    "flows_attack": "Flows judged to be attacks",
    "flows_rejected": "Flows that the model was unsure of",
    "flows_novel": "Flows unlike any known behaviour",
    "alerts_read": "Suricata's alerts read",
    "alerts_teaching": "Alerts that the policy lets teach",
    "labels": "Matches of a teaching alert to a flow, corrections included",
    "labels_agreed": "Labels on flows that the model also calls attacks",
    "bad_lines": "Log lines skipped",
    "gaps": "Stretches of a log that were lost before they could be read",
    "updates_failed": "Updates that failed",
    "saves_failed": "Times that the state's disk refused to be written",
    "files_damaged": "State files found damaged",
    "models_evicted": "Earlier model versions deleted to stay within max_disk",
    "incident_files_evicted": "Rotated incident files deleted to stay within max_disk",
    "incident_flows_evicted": "Sample flows of incidents deleted to stay within max_disk",
    "tables_unsaved": "Tables of recent traffic left out of checkpoints to stay within max_disk",
}
# What a summary lacks before its first flow, or if an earlier release wrote it.
_BLANK_SUMMARY: dict[str, Any] = {
    **dict.fromkeys((*COUNTERS, "model_version", "backlog_bytes", "outages", "outage_s", "label_delay_s"), 0),
    **dict.fromkeys(("alerts_matched", "hits_due", "hits_waiting", "sample_due", "sample_waiting"), 0),
    **dict.fromkeys(("suricata_silent", "rolled_back"), False),
    **dict.fromkeys(("log_time", "last_outage_end")),
    "judges_channels": True,
    "lessons": {},
    "sensors": [],
    "local_nets": [],
}


def read_status(folder: StateFolder, leads: int = 0) -> Status:
    """A running daemon's own latest figures, or else those of the last checkpoint. With so many `leads`."""
    running, now = folder.is_locked(), time.time()
    live = folder.get("live_summary") if running else None
    stored = _BLANK_SUMMARY | (live or folder.get("summary", {}))
    stored.setdefault("records_read", {"conn": stored["flows_read"]} if stored["flows_read"] else {})
    summary = cast(Summary, stored)
    log_time, disk = summary["log_time"], shutil.disk_usage(folder.path)
    made = history.update_that_made(folder.db, summary["model_version"])
    latest = history.latest_update(folder.db)
    status: Status = {
        **summary,
        **abilities(summary, len(made["teachers"]) if made else 0),
        "running": running,
        "unheard_s": max(0.0, now - live["written_at"]) if live else None,
        "lag_s": None if log_time is None else max(0.0, now - log_time),
        "model_age_s": max(0.0, log_time - made["at"]) if made and log_time is not None else None,
        "model_teachers": len(made["teachers"]) if made else None,
        "update_error": latest["note"] if latest and latest.get("failed") else None,
        "disk_bytes": folder.disk_bytes(),
        "disk_free_bytes": disk.free,
        "disk_wanted_bytes": health.wanted_free_bytes(disk.total),
        "waiting_for": None if summary["model_version"] else _waiting_for(summary),
        "incidents": incident_counts(folder.db),
        "incidents_last_day": incident_counts(folder.db, (log_time or 0) - 86400),
        "leads": listed(folder.db, review(folder.db)[:leads]) if leads else [],
        "drift": history.drift(folder.db, (log_time or 0) - DRIFT_DAYS * 86400),
        "healthy": True,
        "problems": [],
    }
    status["problems"] = list(health.problems(status))
    status["healthy"] = not status["problems"]
    return status


def _waiting_for(status: Summary) -> str:
    flows, alerts, teaching = status["flows_read"], status["alerts_read"], status["alerts_teaching"]
    if not flows:
        return "flows: 0 have been read from Zeek's conn log"
    if not teaching:
        return (
            f"an alert that teaches: {flows:,} flows and {alerts:,} alerts have been read,"
            " and 0 of the alerts teach"
        )
    waiting, due, matched = status["hits_waiting"], status["hits_due"], status["alerts_matched"]
    if not waiting + due:
        return f"a label: 0 are held, and {matched:,} of {teaching:,} teaching alerts have matched a flow"
    if not due:
        minutes = status["label_delay_s"] / 60
        return f"labels to fall due: {waiting:,} are waiting out their delay of {minutes:,.0f} minutes"
    return f"the next update: {due:,} labels are due, beside {status['sample_due']:,} sampled flows"

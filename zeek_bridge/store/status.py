"""What a state folder can tell about itself, without loading the pipeline."""

from typing import Any

from zeek_bridge.store import history
from zeek_bridge.store.folder import StateFolder

DRIFT_DAYS = 7
# Totals since the state was made.
COUNTERS = (
    "flows_read",
    "flows_attack",
    "flows_rejected",
    "flows_novel",
    "alerts_read",
    "alerts_teaching",
    "labels",
    "labels_agreed",
    "bad_lines",
    "gaps",
    "updates_failed",
    "saves_failed",
    "files_damaged",
)


def read_status(folder: StateFolder) -> dict[str, Any]:
    """A running daemon's own latest figures, or else those of the last checkpoint."""
    running = folder.is_locked()
    summary = (running and folder.get("live_summary")) or folder.get("summary", {})
    status = dict.fromkeys((*COUNTERS, "model_version"), 0) | {"log_time": None} | summary
    return status | {
        "running": running,
        "disk_bytes": folder.disk_bytes(),
        "waiting_for": None if status["model_version"] else _waiting_for(status),
        "drift": history.drift(folder.db, (status["log_time"] or 0) - DRIFT_DAYS * 86400),
    }


def _waiting_for(status: dict[str, Any]) -> str:
    flows, alerts, teaching = status["flows_read"], status["alerts_read"], status["alerts_teaching"]
    if not flows:
        return "flows: 0 have been read from Zeek's conn log"
    if not teaching:
        return f"an alert that teaches: {flows:,} flows and {alerts:,} alerts have been read, and 0 of the alerts teach"
    if not status["hits_waiting"] + status["hits_due"]:
        return f"a label: 0 are held, and {status['alerts_matched']:,} of {teaching:,} teaching alerts have matched a flow"
    if not status["hits_due"]:
        minutes = status["label_delay_s"] / 60
        return f"labels to fall due: {status['hits_waiting']:,} are waiting out their delay of {minutes:,.0f} minutes"
    return f"the next update: {status['hits_due']:,} labels are due, beside {status['sample_due']:,} sampled flows"

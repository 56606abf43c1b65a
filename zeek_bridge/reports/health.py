"""Whether a state is being kept up, judged from its status alone."""

from collections.abc import Iterator

from zeek_bridge.store.disk import reserve_bytes
from zeek_bridge.summary import SensorSummary, Status
from zeek_bridge.wording import size, span

MAX_LAG_S = 900
MIN_UNMATCHED = 10  # Connections. Fewer may all be long flows that are still open.
MAX_UNHEARD_S = 600  # The daemon reports every few seconds, except while it waits for an update.


def wanted_free_bytes(disk_bytes: int) -> int:
    """Twice the reserve at which saving stops, so that the warning comes first."""
    return 2 * reserve_bytes(disk_bytes)


def problems(status: Status) -> Iterator[str]:
    """What needs attention now. Having no model yet is no fault, and nor is a fault that has passed."""
    if not status["running"]:
        yield "the daemon is not running"
    elif status["unheard_s"] is None:
        yield "the daemon is still starting"
    elif status["unheard_s"] > MAX_UNHEARD_S:
        yield f"the daemon has not reported for {span(status['unheard_s'])}"
    elif status["lag_s"] is None:
        yield "no flow has been read"
    elif status["lag_s"] > MAX_LAG_S:
        yield f"the latest flow is {span(status['lag_s'])} old, with {size(status['backlog_bytes'])} to go"
    for sensor in status["sensors"]:
        yield from _sensor_problems(sensor, status)
    if status["suricata_silent"]:
        yield "Suricata's log has fallen silent"
    if status["update_error"] is not None:
        yield status["update_error"]
    if status["disk_free_bytes"] < status["disk_wanted_bytes"]:
        yield f"the state's disk has only {size(status['disk_free_bytes'])} free"


def _sensor_problems(sensor: SensorSummary, status: Status) -> Iterator[str]:
    unmatched, matched = sensor["connections_unmatched_lately"], sensor["alerts_matched_lately"]
    is_catching_up = status["backlog_bytes"] and (status["lag_s"] or 0) > MAX_LAG_S
    if unmatched >= MIN_UNMATCHED and unmatched > matched and not is_catching_up:
        where = f" of sensor {sensor['name']}" if sensor["name"] else ""
        yield f"recent alerts{where} on {unmatched:,} connections match no flow; `doctor` looks for the cause"

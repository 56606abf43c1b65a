"""Serves a state's status to Prometheus. A scrape reads the state folder, so it never waits for scoring."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from zeek_bridge.errors import UserError
from zeek_bridge.reports.status import COUNTERS, read_status
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder

log = logging.getLogger(__name__)

# By their keys in the status. One that has no value yet is left out.
GAUGES = {
    "healthy": "1 if `status --check` would pass",
    "lag_s": "The age of the latest flow read",
    "backlog_bytes": "Log text that is written but not yet read",
    "alerts_matched": "Teaching alerts that have found their flow",
    "hits_due": "Labels held that are due",
    "hits_waiting": "Labels held that are waiting out their delay",
    "model_version": "The model version in use, or 0",
    "model_age_s": "Log time since that version was made",
    "rolled_back": "1 while a rollback holds scheduled updates off",
    "suricata_silent": "1 while Suricata's log is silent for far longer than usual",
    "outage_s": "The length of Suricata's remembered outages",
    "disk_bytes": "The size of the state",
    "disk_free_bytes": "Free space on the state's disk",
    "disk_wanted_bytes": "The least free space that is healthy",
}
INCIDENTS = "zeek_bridge_incidents_last_day"


def metric_name(key: str) -> str:
    return f"zeek_bridge_{key}econds" if key.endswith("_s") else f"zeek_bridge_{key}"


class StatusCollector(Collector):
    def __init__(self, state: Path) -> None:
        self._state = state

    def collect(self) -> Iterator[Metric]:
        try:
            with StateFolder(self._state) as folder:
                status: Mapping[str, Any] = read_status(folder)
        except UserError:  # The daemon has yet to make the state, or has lost it.
            status = {"healthy": False}
        for family, meanings in ((CounterMetricFamily, COUNTERS), (GaugeMetricFamily, GAUGES)):
            for key, meaning in meanings.items():
                if (value := status.get(key)) is not None:
                    yield family(metric_name(key), meaning, value=float(value))
        incidents = GaugeMetricFamily(INCIDENTS, "Incidents active in the latest day", labels=["kind"])
        for kind, count in status.get("incidents_last_day", {}).items():
            incidents.add_metric(["all" if kind == "incidents" else kind], count)
        yield incidents


@contextmanager
def serving_metrics(settings: Settings) -> Iterator[None]:
    """Does nothing unless the settings give a port."""
    host, port = settings.metrics_host, settings.metrics_port
    if port is None:
        yield
        return
    registry = CollectorRegistry()
    registry.register(StatusCollector(settings.state))
    ProcessCollector(registry=registry)
    try:
        server, _ = start_http_server(port, host, registry)
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot serve metrics on {host} port {port}: {error}") from error
    log.info("serving metrics on %s port %d", host, port)
    with server:
        try:
            yield
        finally:
            server.shutdown()

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from http.client import HTTPConnection

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from tests.service.processes import RunningDaemon, incidents_in, status_of, wait_for
from tests.service.worlds import replayed, small_world
from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import HOUR, START, append_flows, write_logs
from zeek_bridge.reports.status import COUNTERS
from zeek_bridge.service import metrics
from zeek_bridge.settings import Settings
from zeek_bridge.store import history
from zeek_bridge.store.folder import StateFolder


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """Eight hours, in one of which Suricata was down."""
    folder = tmp_path_factory.mktemp("learned")
    logs = write_logs(small_world(), folder)
    down = f'"timestamp":"{time.strftime("%Y-%m-%dT%H", time.gmtime(START + 3 * HOUR))}'
    logs.eve.write_text("".join(line for line in logs.eve.read_text().splitlines(True) if down not in line))
    replayed(logs, folder / "state")
    return folder / "state"


@pytest.fixture
def state(learned, tmp_path):
    return shutil.copytree(learned, tmp_path / "state")


def invoke(state, *words):
    return CliRunner().invoke(app, [*words, "--state", str(state)], catch_exceptions=False)


@contextmanager
def as_if_running(state, **changes):
    with StateFolder(state) as folder:
        folder.lock()
        fresh = {"written_at": time.time(), "log_time": time.time()}
        folder.put("live_summary", folder.get("summary") | fresh | changes)
        yield folder


def test_a_stopped_state_fails_only_the_check(state):
    assert invoke(state, "status").exit_code == invoke(state, "status", "--json").exit_code == 0
    checked = invoke(state, "status", "--check")
    assert (checked.exit_code, checked.stdout) == (1, "unhealthy: the daemon is not running\n")


def test_a_daemon_that_keeps_up_is_healthy_despite_past_faults(state):
    with as_if_running(state, saves_failed=2, updates_failed=1):
        checked, shown = invoke(state, "status", "--check"), invoke(state, "status").stdout
    assert (checked.exit_code, checked.stdout) == (0, "healthy\n")
    assert "1 failed updates, 2 failed saves" in shown


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"written_at": 0}, "has not reported for"),
        ({"log_time": START, "backlog_bytes": 5e6}, "old, with 5.0 MB to go"),
        ({"log_time": None}, "no flow has been read"),
        ({"suricata_silent": True}, "fallen silent"),
    ],
)
def test_the_check_names_what_is_wrong(state, changes, cause):
    with as_if_running(state, **changes):
        checked = invoke(state, "status", "--check")
    assert checked.exit_code == 1
    assert cause in checked.stdout


def test_a_failed_update_is_unhealthy_until_the_next_one(state):
    with as_if_running(state) as folder:
        report = {"version": 1, "changed": False, "note": "the update failed: MemoryError()"}
        history.record_update(folder.db, START, report | {"failed": True})
        assert status_of(state)["problems"] == [report["note"]]
        history.record_update(folder.db, START, report | {"failed": False})
        assert status_of(state)["healthy"]


def test_a_low_disk_is_unhealthy_before_saving_stops(state, monkeypatch):
    usage = shutil.disk_usage(state)._replace(total=10**12, free=15 * 10**8)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with as_if_running(state):
        assert status_of(state)["problems"] == ["the state's disk has only 1.5 GB free"]


def test_outages_and_rollbacks_show(state):
    before = status_of(state)
    assert (before["outages"], before["outage_s"]) == (1, pytest.approx(HOUR, abs=120))
    assert "rolled back" not in invoke(state, "status").stdout
    invoke(state, "models", "--roll-back", "1")
    shown = invoke(state, "status").stdout
    assert "1 outage(s)" in shown
    assert "rolled back" in shown


def test_a_model_ages_with_the_logs(state):
    before = status_of(state)
    with as_if_running(state, log_time=before["log_time"] + HOUR):
        assert status_of(state)["model_age_s"] == pytest.approx(before["model_age_s"] + HOUR)


def test_the_incidents_that_were_sent_are_counted(state):
    sent = {event["zeek_bridge"]["incident"] for event in incidents_in(state)}
    assert status_of(state)["incidents"]["sent"] == len(sent) > 0
    assert f" {len(sent)} sent" in invoke(state, "status").stdout


def test_watching_shows_changes_until_it_is_interrupted(state, monkeypatch):
    changes = [{"flows_read": 7}]

    def pass_time(_):
        if not changes:
            raise KeyboardInterrupt
        with StateFolder(state) as folder:
            folder.put("summary", folder.get("summary") | changes.pop())

    monkeypatch.setattr(time, "sleep", pass_time)
    first = status_of(state)["flows_read"]
    watched = invoke(state, "status", "--watch", "--json")
    assert watched.exit_code == 0
    assert [json.loads(line)["flows_read"] for line in watched.stdout.splitlines()] == [first, 7]


def test_status_imports_nothing_heavy(state):
    program = (
        "import sys; from zeek_bridge.cli.app import app; app(standalone_mode=False);"
        "sys.exit(', '.join({'polars', 'numpy', 'numba', 'river'} & set(sys.modules)) or None)"
    )
    ran = subprocess.run([sys.executable, "-c", program, "status", "--state", state], capture_output=True)
    assert ran.returncode == 0, ran.stderr


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def scrape(port):
    (connection := HTTPConnection("127.0.0.1", port, timeout=60)).request("GET", "/metrics")
    families = text_string_to_metric_families(connection.getresponse().read().decode())
    samples = [sample for family in families for sample in family.samples]
    return {(each.name, *each.labels.values()) if each.labels else each.name: each.value for each in samples}


def test_every_metric_has_the_value_that_status_gives(state, port):
    with metrics.serving_metrics(Settings(state=state, metrics_port=port)):
        scraped, status = scrape(port), status_of(state)
    for key in COUNTERS:
        assert scraped[f"zeek_bridge_{key}_total"] == status[key]
    for key in metrics.GAUGES:
        assert scraped[metrics.metric_name(key)] == pytest.approx(float(status[key]), rel=0.2), key
    assert scraped[metrics.INCIDENTS, "all"] == status["incidents_last_day"]["incidents"] > 0


def test_metrics_are_off_by_default_and_on_loopback_when_on(state, port, monkeypatch):
    start, addresses = metrics.start_http_server, []

    def start_and_note(*arguments):
        server, thread = start(*arguments)
        addresses.append(server.server_address)
        return server, thread

    monkeypatch.setattr(metrics, "start_http_server", start_and_note)
    for settings in (Settings(state=state), Settings(state=state, metrics_port=port)):
        with metrics.serving_metrics(settings):
            pass
    assert addresses == [("127.0.0.1", port)]


def test_a_port_in_use_is_refused_by_name(state, port):
    with (
        socket.create_server(("127.0.0.1", port)),
        pytest.raises(UserError, match=f"port {port}: .*in use"),
        metrics.serving_metrics(Settings(state=state, metrics_port=port)),
    ):
        pass


def test_the_daemon_serves_metrics_and_is_healthy_on_fresh_flows(tmp_path, port, monkeypatch):
    monkeypatch.setenv("ZEEK_BRIDGE_METRICS_PORT", str(port))
    flows = small_world(flows=500, hours=1).whole().flows
    with RunningDaemon(tmp_path) as daemon:
        assert scrape(port)["zeek_bridge_healthy"] == 0
        append_flows(daemon.zeek, flows.with_columns(pl.col("ts") - pl.max("ts") + time.time()))
        wait_for(lambda: scrape(port)["zeek_bridge_flows_read_total"] == len(flows))
        assert scrape(port)["zeek_bridge_healthy"] == 1
        assert invoke(daemon.state, "status", "--check").exit_code == 0
        daemon.stop()

import html
import json
import stat
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import HOUR, START
from zeek_bridge.reports.period import read_period
from zeek_bridge.reports.status import read_status
from zeek_bridge.store.folder import StateFolder


def report(site, *options):
    return (
        CliRunner()
        .invoke(app, ["report", "--state", str(site.state), *options], catch_exceptions=False)
        .stdout
    )


def test_totals_are_those_of_status_up_to_the_latest_flow(hostile_site):
    period = json.loads(report(hostile_site, "--json"))
    with StateFolder(hostile_site.state) as folder:
        status = read_status(folder)
    assert period["totals"] == {name: status[name] for name in period["totals"]}
    assert period["totals"]["flows_read"] == hostile_site.logs.flows


def test_what_only_the_model_found_is_set_apart(hostile_site):
    period = json.loads(report(hostile_site, "--json"))
    assert {incident["suricata_alerted"] for incident in period["model_only"]} == {False}
    assert {incident["suricata_alerted"] for incident in period["also_alerted"]} == {True}


def test_adjoining_periods_add_up(hostile_site):
    with StateFolder(hostile_site.state) as folder:
        noon = START + 4 * HOUR
        early, late, whole = (
            read_period(folder, *ends) for ends in ((None, noon), (noon, None), (None, None))
        )
    assert 0 < early["totals"]["flows_read"] == whole["totals"]["flows_read"] - late["totals"]["flows_read"]
    assert early["update_count"] > 0 and {update["at"] % HOUR for update in whole["updates"]} == {0}
    assert early["update_count"] + late["update_count"] == whole["update_count"]


def test_log_text_stays_text(hostile_site):
    page = report(hostile_site)
    assert hostile_site.markup in html.unescape(page)
    assert not any(danger in page for danger in ("<script", "<img", "\u202e"))


def test_a_period_without_traffic_gives_an_empty_page(hostile_site):
    assert "None in this period" in report(hostile_site, "--since", "2020-01-01", "--until", "2020-02-01")


def test_a_backward_period_and_an_empty_state_are_refused(hostile_site, tmp_path):
    with pytest.raises(UserError, match="--since must be before"):
        report(hostile_site, "--since", "2025-03-04", "--until", "2025-03-03")
    with StateFolder(tmp_path, create=True) as folder, pytest.raises(UserError, match="no flows yet"):
        read_period(folder, None, None)


def test_the_page_is_private_and_needs_no_learning_library(hostile_site, tmp_path):
    page = tmp_path / "report.html"
    program = (
        "import sys; sys.modules.update(dict.fromkeys(['sklearn', 'river']));"
        "from zeek_bridge.cli.app import main; main()"
    )
    subprocess.run(
        [sys.executable, "-c", program, "report", "--state", hostile_site.state, "--html", page], check=True
    )
    assert stat.S_IMODE(page.stat().st_mode) == 0o600
    assert "<svg" in page.read_text()

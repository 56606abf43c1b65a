import json
import shlex

import pytest
from typer.testing import CliRunner

from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import demo


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("demo") / "an office"


@pytest.fixture(scope="module")
def figures(folder):
    site = {"ZEEK_BRIDGE_INCIDENTS_FILE": str(folder.parent / "siem.json")}
    result = CliRunner().invoke(app, ["demo", "--json", "--keep", folder], env=site, catch_exceptions=False)
    return json.loads(result.stdout)


@pytest.fixture
def printed(figures, folder, monkeypatch):
    """The story as text, from the run that has been made already."""
    monkeypatch.setattr(demo, "run_demo", lambda *_: figures)
    return CliRunner().invoke(app, ["demo", "--keep", folder], catch_exceptions=False).stdout


def test_the_first_victim_is_a_lead_before_any_alert(figures):
    assert figures["review"]["rank"] <= 5 and figures["review"]["at"] < figures["signature"]["at"]


def test_the_second_victim_draws_no_alert_and_is_reported_as_alike(figures):
    second = figures["infections"]["second"]
    assert second["alerts"] == 0 and "Marshtit" in second["incident"]["looks_like"]
    assert 0 < second["incident"]["sent_after_s"] < 4 * 3600


def test_the_hunt_finds_the_earlier_victim(figures):
    assert figures["infections"]["earlier"]["alerts"] == 0 and figures["hunt"]["rank"] <= 2


def test_the_text_gives_the_measured_figures_and_the_mistakes(figures, printed):
    assert "Lead {rank} of {entries}".format_map(figures["review"]) in printed
    assert f"Incident {figures['infections']['second']['incident']['id']}" in printed
    assert f"of which {figures['incidents']['false']} false" in printed


def test_what_was_missed_is_told_too(figures, monkeypatch):
    infections = figures["infections"] | {"second": figures["infections"]["second"] | {"incident": None}}
    missed = figures | {"infections": infections, "hunt": {"entries": 3, "rank": None, "entry": None}}
    monkeypatch.setattr(demo, "run_demo", lambda *_: missed)
    printed = CliRunner().invoke(app, ["demo"], catch_exceptions=False).stdout
    assert "misses it too" in printed and "not among the 3 results" in printed


def test_the_commands_that_it_suggests_work(printed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line)[1:] for line in printed.split("Try:\n")[1].splitlines()]
    assert [command[0] for command in commands] == ["incidents", "explain", "review", "hunt", "report"]
    for command in commands:
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0


def test_a_sites_settings_do_not_send_its_incidents_anywhere(figures, folder):
    assert list(folder.parent.iterdir()) == [folder]
    assert figures["infections"]["second"]["incident"]["id"] in (folder / "state/incidents.json").read_text()


def test_a_folder_with_real_logs_is_left_alone(tmp_path):
    (tmp_path / "conn.log").write_text("real")
    with pytest.raises(UserError, match="new or empty"):
        demo.run_demo(tmp_path)
    assert (tmp_path / "conn.log").read_text() == "real"

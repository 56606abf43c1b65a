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


def share(figures, chapter, outcome):
    return figures["chapters"][chapter][outcome] / figures["chapters"][chapter]["flows"]


def test_every_flow_is_in_one_chapter(figures):
    assert sum(chapter["flows"] for chapter in figures["chapters"].values()) == figures["flows_read"]


def test_known_attacks_are_caught_more_often_than_signatures_hit_them(figures):
    assert share(figures, "known_attacks", "attack") > share(figures, "known_attacks", "alerted") > 0


def test_the_new_attack_is_rejected_at_first_and_not_caught_without_a_signature(figures):
    assert share(figures, "first_hours", "rejected") > 0.5
    assert share(figures, "without_signature", "alerted") < 0.01
    assert share(figures, "without_signature", "attack") < 0.05


@pytest.mark.parametrize("chapter", ["missed_hosts", "later_hosts"])
def test_then_it_is_caught_where_no_signature_reaches(figures, chapter):
    assert share(figures, chapter, "alerted") < 0.01
    assert share(figures, chapter, "attack") > 0.7


def test_each_uncovered_host_gets_an_incident_and_mistakes_are_the_exception(figures):
    incidents = figures["incidents"]
    assert len(incidents["uncovered_found"]) == incidents["uncovered_hosts"] > 0
    assert incidents["false"] < 0.02 * incidents["all"]
    assert 0 < figures["first_catch_after_alert_s"] < 86400
    assert share(figures, "normal_traffic", "attack") < 0.005


def test_the_text_gives_the_measured_figures_and_the_mistakes(figures, printed):
    assert f"{share(figures, 'later_hosts', 'attack'):.1%}" in printed
    assert f"{figures['incidents']['false']:,} false incident" in printed
    assert "{attack:,} of {flows:,} normal flows".format(**figures["chapters"]["normal_traffic"]) in printed


def test_the_commands_that_it_suggests_work(printed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    commands = [shlex.split(line)[1:] for line in printed.split("Try:\n")[1].splitlines()]
    assert [command[0] for command in commands] == ["incidents", "explain", "report"]
    for command in commands:
        assert CliRunner().invoke(app, command, catch_exceptions=False).exit_code == 0


def test_a_sites_settings_do_not_send_its_incidents_anywhere(figures, folder):
    assert list(folder.parent.iterdir()) == [folder]
    assert len((folder / "state/incidents.json").read_text().splitlines()) >= figures["incidents"]["sent"] > 0


def test_a_folder_with_real_logs_is_left_alone(tmp_path):
    (tmp_path / "conn.log").write_text("real")
    with pytest.raises(UserError, match="new or empty"):
        demo.run_demo(tmp_path)
    assert (tmp_path / "conn.log").read_text() == "real"

"""What a new user sees before there is anything to find."""

import os
import subprocess
import sys
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

from tests.service.worlds import replayed, small_world
from zeek_bridge.cli.app import app
from zeek_bridge.evaluation.traffic import write_logs

COMMAND = [sys.executable, "-c", "from zeek_bridge.cli.app import main; main()"]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    return write_logs(small_world(), tmp_path_factory.mktemp("logs"))


def said(*words):
    ran = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert ran.exit_code == 0
    return ran.output


def test_the_version_and_short_help():
    assert said("--version") == f"zeek-bridge {version('zeek-bridge')}\n"
    assert said("status", "-h") == said("status", "--help")


def test_without_alerts_the_lack_of_a_model_is_what_is_said(logs, tmp_path):
    replay = said("replay", "--zeek", logs.zeek, "--state", tmp_path)
    assert "No model yet" in replay
    assert "rejected" not in replay
    assert "waiting for an alert that teaches" in said("incidents", "--state", tmp_path)


def test_status_says_when_no_signature_has_taught_the_model(logs, tmp_path):
    replayed(logs, tmp_path / "taught")
    assert "no signature" not in said("status", "--state", tmp_path / "taught")
    assert "was rebuilt" in said("update", "--rebuild", "--state", tmp_path / "taught")

    alerts = [line for line in logs.eve.read_text().splitlines(True) if '"signature_id"' in line]
    (eve := tmp_path / "eve.json").write_text("".join(alerts[:2]))
    said("replay", "--zeek", logs.zeek, "--eve", eve, "--state", tmp_path / "untaught")
    assert "taught by no signature yet" in said("status", "--state", tmp_path / "untaught")


def test_match_ends_quietly_when_its_reader_has_gone(logs):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        words = [*COMMAND, "match", "--zeek", logs.zeek, "--eve", logs.eve]
        assert subprocess.run(words, stdout=pipe, stderr=subprocess.PIPE).stderr == b""


def test_a_report_is_not_poured_into_a_terminal(tmp_path):
    screen, terminal = os.openpty()
    with os.fdopen(screen, "rb"), os.fdopen(terminal, "wb") as out:
        ran = subprocess.run([*COMMAND, "report", "--state", tmp_path], stdout=out, stderr=subprocess.PIPE)
    assert b"--html" in ran.stderr

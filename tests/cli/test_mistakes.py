"""A mistake costs the user one line of reading, and leaves nothing behind."""

import logging
import signal
import sys

import pytest

from tests.service.worlds import small_world
from zeek_bridge.cli.app import main
from zeek_bridge.evaluation.traffic import write_logs


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    write_logs(small_world(flows=500, hours=1), folder)
    for name, line in {
        "range": "sensitivity = 9",
        "method": 'method = "guess"',
        "policy": 'policy = "no"',
    }.items():
        (folder / f"{name}.toml").write_text(line)
    return folder


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay --zeek absent.log", "no such file"),
        ("replay --zeek eve.json", "eve.json is not a Zeek conn log"),
        ("replay --zeek conn.log --eve conn.log", "conn.log is not a Suricata EVE log"),
        ("replay --zeek conn.log --config absent.toml", "cannot read the settings file"),
        ("replay --zeek conn.log --config range.toml", "range.toml: sensitivity"),
        ("replay --zeek conn.log --config method.toml", "'guess' is not one of"),
        ("replay --zeek conn.log --config policy.toml", "cannot read the policy"),
        ("replay --zeek conn.log --verdicts absent/verdicts.csv", "cannot write"),
        ("run --zeek absent/conn.log --eve eve.json", "there is no folder"),
        ("run --zeek conn.log", "name a log with --eve"),
        ("doctor --zeek conn.log --eve eve.json --write-settings absent/new.toml", "cannot write"),
        ("status", "there is no state"),
        ("status --wach", "No such option: --wach"),
        ("status --watch --check", "not both"),
        ("models --roll-back latest", "--roll-back"),
        ("incidents --since 2026-05-02 --until 2026-05-01", "must be before"),
        ("statsu", "No such command"),
    ],
)
def test_one_line_names_the_cause(command, cause, logs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(logs)
    monkeypatch.setattr(sys, "argv", ["zeek-bridge", *command.split(), "--state", str(tmp_path / "state")])
    for owner, name in ((signal, "signal"), (sys, "setswitchinterval"), (logging, "basicConfig")):
        monkeypatch.setattr(owner, name, lambda *_, **__: None)  # These would outlast the test.
    with pytest.raises(SystemExit) as exited:
        main()
    code, (out, err) = exited.value.code, capsys.readouterr()
    (line,) = (err + (code if isinstance(code, str) else "")).splitlines()
    assert code
    assert line.startswith("zeek-bridge: ")
    assert cause in line
    assert not out
    assert not list(tmp_path.iterdir())

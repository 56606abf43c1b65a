"""The README's commands, as written, on a sensor's folders."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from tests.service.processes import COMMAND, PATIENCE_S, status_of, wait_for
from zeek_bridge.evaluation.traffic import busy, write_logs

ROOT = Path(__file__).resolve().parents[1]


def test_the_commands_lead_from_archives_to_a_running_daemon(tmp_path):
    logs = write_logs(busy(40_000, 300, hours=8), tmp_path / "generated")
    for log, place in ((logs.zeek, "opt/zeek/logs/current"), (logs.eve, "var/log/suricata")):
        (tmp_path / place).mkdir(parents=True)
        log.rename(tmp_path / place / log.name)
    state, lines = (
        tmp_path / "state",
        re.findall(r"^zeek-bridge (.+)", (ROOT / "README.md").read_text(), re.M),
    )
    commands = {
        words[0]: words
        for words in (shlex.split(line.replace(" /", f" {tmp_path}/"), True) for line in lines)
    }
    environment = os.environ | {"ZEEK_BRIDGE_STATE": str(state)}

    def run(name):
        return subprocess.run(
            [*COMMAND, *commands.pop(name)], env=environment, capture_output=True, text=True
        )

    assert f"Zeek: {tmp_path}" in run("doctor").stdout
    assert run("replay").returncode == 0
    assert "Model only" in run("incidents").stdout
    with subprocess.Popen(
        [*COMMAND, *commands.pop("run")], env=environment, stderr=subprocess.PIPE
    ) as daemon:
        try:
            assert b"following" in daemon.stderr.readline()
            wait_for(lambda: status_of(state)["running"])
        finally:
            daemon.terminate()
        assert daemon.wait(PATIENCE_S) == 0
    assert status_of(state)["flows_read"] == logs.flows
    assert not commands


def test_every_link_in_the_manual_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), f"{page.name}: {target}"
            if anchor:
                headings = re.findall(r"^#+ (.+)", linked.read_text(), re.M)
                anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
                assert anchor in anchors, f"{page.name}: {target}#{anchor}"

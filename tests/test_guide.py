"""Types the commands of the guide and the README, and compares what they print with what the pages show.

`REWRITE=1 scripts/test tests/test_guide.py` puts the new output in the pages. Then reread the text around it.
An id that has changed must first be replaced by hand in the commands that use it.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

from typer.testing import CliRunner

from zeek_bridge.cli.app import app

ROOT = Path(__file__).resolve().parents[1]
PAGES = (ROOT / "docs/guide.md", ROOT / "README.md")  # The guide makes the folder that the README uses.
STEP = re.compile(r"^\$ (.+)\n((?:(?!\$ |```).*\n)*)", re.M)
VARYING = re.compile(r"[\d,]+ days ago|in [\d.]+ s\b|[\d.,]+ [MGT]B (used|free)")
ABOUT_THE_USER = re.compile(r"^\w+ +permissions .*\n( +Fix: .*\n)?", re.M)
CUT = "...\n"  # As the last line, it stands for the remaining paragraphs.


def typed(command, monkeypatch):
    program, *words = shlex.split(command)
    if program == "export":
        monkeypatch.setenv(*words[0].split("="))
        return ""
    if program != "zeek-bridge":
        return subprocess.run(command, shell=True, check=True, capture_output=True, text=True).stdout
    result = CliRunner().invoke(app, words, catch_exceptions=False)
    assert result.exit_code == 0, command
    return ABOUT_THE_USER.sub("", result.output).replace(str(Path.cwd()), "/home/you")


def cut_as(shown, printed):
    if not shown.endswith(CUT):
        return printed
    paragraphs = printed.split("\n\n")[: shown.count("\n\n")]
    return "".join(f"{each}\n\n" for each in paragraphs) + CUT


def test_the_pages_show_what_their_commands_print(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def brought_up_to_date(step):
        command, shown = step.groups()
        printed = cut_as(shown, typed(command, monkeypatch))
        return step[0] if VARYING.sub("", printed) == VARYING.sub("", shown) else f"$ {command}\n{printed}"

    for page in PAGES:
        true, steps = STEP.subn(brought_up_to_date, page.read_text())
        if os.environ.get("REWRITE"):
            page.write_text(true)
        assert steps and page.read_text() == true

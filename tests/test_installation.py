"""Installed as users install it: away from the checkout, with none of the extras."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def git_url(_folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this copy is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.slow
@pytest.mark.parametrize("source", [wheel, git_url])
def test_a_plain_install_runs_the_demo(source, tmp_path):
    programs, temporary = tmp_path / "venv/bin", tmp_path / "temporary"
    temporary.mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments, **variables):
        command, env = [programs / program, *arguments], environment | variables
        return subprocess.check_output(command, cwd=tmp_path, env=env, timeout=1200)

    venv.create(programs.parent, with_pip=True, symlinks=True)
    run("pip", "install", "--quiet", "--no-compile", source(tmp_path))
    figures = json.loads(run("zeek-bridge", "demo", "--json", TMPDIR=str(temporary)))

    assert figures["incidents"]["uncovered_found"]
    assert not list(temporary.iterdir())

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.programs import program
from tests.service.processes import COMMAND
from tests.service.worlds import small_world
from zeek_bridge.doctor.diagnosis import diagnose
from zeek_bridge.evaluation.traffic import HOUR, START, write_logs
from zeek_bridge.reports.status import COUNTERS
from zeek_bridge.service.metrics import GAUGES, INCIDENTS, metric_name
from zeek_bridge.settings import load_settings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
UNIT, RULES = DEPLOY / "zeek-bridge.service", DEPLOY / "prometheus-rules.yml"


def run(*words, **options):
    ran = subprocess.run(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert ran.returncode == 0, ran.stdout
    return ran.stdout


def test_the_rules_and_the_manual_name_the_metrics_that_are_served():
    served = {f"{metric_name(key)}_total" for key in COUNTERS} | {*map(metric_name, GAUGES), INCIDENTS}
    assert set(re.findall(r"zeek_bridge_\w+", RULES.read_text())) <= served
    manual = (ROOT / "docs" / "operating.md").read_text()
    assert [name for name in served if f"`{name.removeprefix('zeek_bridge_')}`" not in manual] == []


@pytest.mark.parametrize(
    ("recipe", "conn", "eve"),
    [
        ("zeek", "opt/zeek/logs/current/conn.log", "var/log/suricata/eve.json"),
        ("security-onion", "nsm/zeek/logs/current/conn.log", "nsm/suricata/eve-2025-03-03-00:00.json"),
        (
            "malcolm",
            "opt/malcolm/zeek-logs/live/spool/logger-1/conn.log",
            "opt/malcolm/suricata-logs/live/eve.json",
        ),
    ],
)
def test_a_recipe_finds_the_logs_in_its_platforms_layout(tmp_path, recipe, conn, eve):
    logs = write_logs(small_world(flows=500, hours=1), tmp_path, format="json")
    for written, place in ((logs.zeek, conn), (logs.eve, eve)):
        (tmp_path / place).parent.mkdir(parents=True)
        written.rename(tmp_path / place)
    text = (DEPLOY / "recipes" / f"{recipe}.toml").read_text()
    (file := tmp_path / "settings.toml").write_text(text.replace('"/', f'"{tmp_path}/'))
    levels = {each.check: each.level for each in diagnose(load_settings(file), START + HOUR)}
    assert levels["matching"] == "ok"


@pytest.mark.slow
def test_systemd_accepts_the_unit_without_a_word(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/zeek-bridge/bin", str(Path(sys.executable).parent)))
    assert UNIT.name not in run(
        program("systemd-analyze"), "verify", unit
    )  # Unknown keys only draw warnings.


@pytest.mark.slow
def test_systemd_rates_the_units_exposure_under_2_of_10():
    run(program("systemd-analyze"), "security", "--offline=true", "--threshold=20", UNIT)


@pytest.mark.slow
def test_prometheus_accepts_the_rules_and_they_fire_on_faults_only():
    run(program("promtool"), "check", "rules", RULES)
    run(program("promtool"), "test", "rules", Path(__file__).with_name("alerts.yml"))


@pytest.mark.slow
def test_logrotate_renames_the_incidents_then_packs_them(tmp_path):
    text = (DEPLOY / "logrotate.conf").read_text().replace("/var/lib/zeek-bridge", str(tmp_path))
    (config := tmp_path / "config").write_text(text.replace("su zeek-bridge zeek-bridge", ""))
    config.chmod(0o644)
    for _ in range(2):
        (tmp_path / "incidents.json").write_text("{}\n")
        run(program("logrotate"), "--force", "--state", tmp_path / "memory", config)
    assert {path.name for path in tmp_path.glob("incidents*")} == {"incidents.json.1", "incidents.json.2.gz"}


@pytest.fixture
def run_installed(tmp_path):
    """Runs `replay` from a copy of the package beside which nothing can be cached, even by root."""
    package = shutil.copytree(
        ROOT / "zeek_bridge", tmp_path / "zeek_bridge", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in list(package.rglob("__init__.py")):
        module.with_name("__pycache__").touch()
    logs = write_logs(small_world(), tmp_path / "logs")

    def replay(state, **variables):
        words = [*COMMAND, "replay", "--zeek", logs.zeek, "--eve", logs.eve, "--state", state]
        environment = {"PATH": os.environ["PATH"], "HOME": str(logs.zeek), **variables}
        return subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return replay


@pytest.mark.slow
def test_kernels_are_compiled_once_when_the_package_is_read_only(run_installed, tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    first, second = run_installed("first", **variables), run_installed("second", **variables)
    assert (first.returncode, second.returncode) == (0, 0), first.stderr + second.stderr
    assert f"data saved to '{tmp_path}/cache" in first.stdout
    assert "data loaded" in second.stdout
    assert "data saved" not in second.stdout


@pytest.mark.slow
def test_having_nowhere_to_cache_is_said_in_one_line(run_installed):
    (line,) = run_installed("state").stderr.splitlines()
    assert "set NUMBA_CACHE_DIR" in line

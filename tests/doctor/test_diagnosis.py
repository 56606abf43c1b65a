import json
import os
import pwd
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.logs.reading import append
from tests.logs.samples import detail_log, event, line
from tests.service.worlds import small_world
from zeek_bridge.cli.app import app
from zeek_bridge.doctor import diagnosis, places, sample
from zeek_bridge.evaluation.traffic import HOUR, START, append_eve, append_flows
from zeek_bridge.logs.tail.recognition import CONN
from zeek_bridge.settings import Settings, load_settings

NOW = START + 2 * HOUR


@pytest.fixture(scope="module")
def world():
    return small_world(flows=3000, hours=2).whole()


@pytest.fixture
def write(tmp_path, world):
    """Writes the world's logs, with any part replaced, and returns settings that name them."""

    def write(folder=tmp_path, flows=world.flows, alerts=world.alerts, activity=world.activity):
        append_flows(folder / "conn.log", flows)
        append_eve(folder / "eve.json", alerts, activity)
        return Settings(zeek=[f"{folder}/conn.log"], eve=[f"{folder}/eve.json"], state=folder / "state")

    return write


def faults(settings, now=NOW):
    """What is not well, less the warnings for root and for a site that has only a conn log."""
    findings = [each for each in diagnosis.diagnose(settings, now) if each.level != "ok"]
    assert all(each.fix for each in findings)
    lines = [f"{each.level} {each.check}: {each.summary}. {each.fix}" for each in findings]
    return "\n".join(
        line for line in lines if not line.startswith(("warning permissions", "warning details"))
    )


def test_sound_logs_pass_every_check_and_nothing_is_written(write, world):
    settings = write()
    assert faults(settings) == ""
    findings = {each.check: each for each in diagnosis.diagnose(settings, NOW)}
    assert list(findings) == [
        "logs",
        "permissions",
        "formats",
        "details",
        "direction",
        "clocks",
        "matching",
        "teaching",
        "disk",
    ]
    assert any("SIM " in line for line in findings["teaching"].details)
    assert not settings.state.exists()


@pytest.mark.parametrize(
    ("shift_s", "expected"),
    [(-300, "warning clocks: Suricata's clock is about 5 minutes behind"), (300, "ahead of Zeek's")],
)
def test_a_skewed_clock_is_measured(write, world, shift_s, expected):
    found = faults(write(alerts=world.alerts.with_columns(pl.col("ts") + shift_s)))
    assert expected in found and "matching" not in found


def test_xff_overwrite_mode_is_named(write, world, tmp_path):
    settings = write(alerts=world.alerts.with_columns(src_ip=pl.lit("192.0.2.9")))
    eve = tmp_path / "eve.json"
    eve.write_text(eve.read_text().replace('"alert":{', '"http":{"xff":"10.1.1.1, 192.0.2.9"},"alert":{'))
    assert "xff overwrite mode" in faults(settings)


def test_local_networks_that_fit_no_flow_are_noticed(write, world):
    public = pl.col("orig_h", "resp_h").str.replace(r"^10\.", "100.")
    settings = write(flows=world.flows.with_columns(public, local_orig=False, local_resp=False))
    assert "warning direction" in faults(
        settings.model_copy(update={"local_nets": [ip_network("9.0.0.0/8")]})
    )


@pytest.mark.parametrize(
    ("now", "expected"), [(NOW + 5 * HOUR, "5 hours ago"), (START, "ahead of this machine")]
)
def test_logs_that_are_not_of_this_moment_are_noticed(write, now, expected):
    assert expected in faults(write(), now)


def test_sensors_on_two_sides_of_a_nat_do_not_match(write, world):
    assert "problem matching: 0 of" in faults(
        write(flows=world.flows.with_columns(orig_h=pl.lit("192.0.2.9")))
    )


def test_alerts_from_before_the_sampled_flows_do_not_count_as_unmatched(write, monkeypatch):
    settings = write()
    monkeypatch.setattr(sample, "SAMPLE_BYTES", Path(settings.zeek[0]).stat().st_size // 2)
    assert faults(settings) == ""


def test_alerts_that_would_not_teach_are_explained(write, world):
    engine_events = world.alerts.with_columns(signature_id=2210044, signature=pl.lit("SURICATA STREAM odd"))
    assert "warning teaching: none of" in faults(write(alerts=engine_events))


def test_an_outage_is_noticed(write, world):
    outside = ~pl.col("ts").is_between(START + 0.6 * HOUR, START + 1.6 * HOUR)
    settings = write(alerts=world.alerts.filter(outside), activity=world.activity.filter(outside))
    assert "warning outages: Suricata was silent" in faults(settings)


def test_bad_lines_and_missing_fields_are_reported(write, world):
    settings = write(flows=world.flows.with_columns(history=pl.lit(None, pl.String)))
    with Path(settings.zeek[0]).open("a") as file:
        file.write("this is not a row of any conn log at all\n" * 200)
    assert "200 bad lines" in faults(settings)
    assert "do not have the 22 fields" in faults(settings)
    assert "no flow has `history`" in faults(settings)


def details(settings):
    return [each for each in diagnosis.diagnose(settings, NOW) if each.check == "details"]


def test_each_missing_log_has_its_cost(write, tmp_path):
    (tmp_path / "dns.log").write_bytes(detail_log("dns", 1))
    found, *missing = details(write())
    assert (found.level, "dns" in found.summary) == ("ok", True)
    assert [each.summary.partition(", so ")[0] for each in missing] == [
        f"found no {log} log" for log in ("ssl", "http", "x509")
    ]


def test_without_zeek_the_event_types_to_switch_on_are_named(write, tmp_path):
    settings = write().model_copy(update={"zeek": []})
    assert [(each.level, each.fix.split("`")[1]) for each in details(settings)] == [
        ("problem", "flow"),
        *(("warning", event_type) for event_type in ("dns", "tls", "http")),
    ]
    append(tmp_path / "eve.json", line(event(flow_id=1, flow={"start": event()["timestamp"]})))
    assert details(settings)[0].level == "ok"


def test_each_sensor_is_checked_by_its_own_logs(write, tmp_path):
    good = write()
    zeek = [f"{good.zeek[0]}?sensor=a", f"{tmp_path}/no/conn.log?sensor=b"]
    found = faults(
        Settings(zeek=zeek, eve=[f"{good.eve[0]}?sensor={name}" for name in "ab"], state=good.state)
    )
    assert found.startswith("problem logs: b: there is no file")


def test_swapped_missing_and_empty_logs_are_problems(write, tmp_path):
    good = write()
    swapped = faults(Settings(zeek=good.eve, eve=good.zeek, state=good.state))
    assert "eve.json is not a Zeek conn log" in swapped
    assert "conn.log is not a Suricata EVE log" in swapped
    (tmp_path / "empty.json").touch()
    lacking = faults(
        Settings(zeek=[f"{tmp_path}/no/conn.log"], eve=[f"{tmp_path}/empty.json"], state=good.state)
    )
    assert "problem logs: there is no file at" in lacking
    assert "problem logs: found no records of a Suricata EVE log" in lacking


@pytest.mark.parametrize(("free", "expected"), [(10**8, "problem disk"), (3 * 10**9, "warning disk")])
def test_a_tight_disk_is_reported(write, monkeypatch, free, expected):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: (10**12, 10**12 - free, free))
    assert faults(write()).startswith(expected)


def test_an_incidents_file_with_no_folder_is_a_problem(write, tmp_path):
    settings = write()
    assert faults(settings.model_copy(update={"incidents_file": tmp_path / "out.json"})) == ""
    assert "problem output" in faults(
        settings.model_copy(update={"incidents_file": tmp_path / "no" / "out.json"})
    )


@contextmanager
def unprivileged():
    user = os.geteuid()
    os.seteuid(user or pwd.getpwnam("nobody").pw_uid)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("closed", ["logs", "logs/conn.log"])
def test_the_path_that_is_closed_is_named_with_a_command_that_opens_it(write, closed):
    with tempfile.TemporaryDirectory() as name:  # Unlike tmp_path, others can reach it.
        (logs := Path(name, "logs")).mkdir()
        settings = write(logs)
        faults(settings)  # Loads what is loaded late, while that is allowed.
        Path(name).chmod(0o755)
        Path(name, closed).chmod(0)
        with unprivileged():
            found = faults(settings)
    assert f"may not read {name}/{closed}. sudo setfacl -m u:" in found


@pytest.mark.parametrize(
    ("name", "format"), [("conn.log", "tsv"), ("conn.log.gz", "tsv"), ("conn.log", "json")]
)
def test_only_the_end_of_a_long_log_is_read(tmp_path, world, monkeypatch, name, format):
    monkeypatch.setattr(sample, "SAMPLE_BYTES", 20_000)
    append_flows(tmp_path / name, world.flows, format)
    taken = sample.read_sample(CONN, [str(tmp_path / name)])
    batch = diagnosis.ConnParser().parse(*taken.blocks[0])
    assert 19_000 < taken.text_bytes <= 20_000
    assert batch.bad_lines == 0
    assert batch.flows["uid"].equals(world.flows["uid"].tail(len(batch.flows)))


def test_the_newest_usual_place_is_found_and_written_down(write, tmp_path, monkeypatch):
    for folder in ("old", "new"):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder)
    os.utime(tmp_path / "old" / "conn.log", (0, 0))
    (tmp_path / "new" / "eve.json").rename(tmp_path / "new" / "eve-2025-03-03-01:00.json")
    zeek = tuple(f"{tmp_path}/{folder}/conn.log" for folder in ("absent", "old", "new"))
    monkeypatch.setattr(diagnosis, "ZEEK", replace(places.ZEEK, usual_places=zeek))
    monkeypatch.setattr(
        diagnosis, "SURICATA", replace(places.SURICATA, usual_places=(f"{tmp_path}/new/eve.json",))
    )
    file = tmp_path / "settings.toml"
    result = CliRunner().invoke(
        app, ["doctor", f"--state={tmp_path}/state", f"--write-settings={file}", "--json"]
    )
    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["zeek"] == load_settings(file).zeek == [zeek[2]]


def test_a_problem_sets_the_exit_code_and_log_text_stays_text(write, world, tmp_path):
    settings = write(alerts=world.alerts.with_columns(pl.col("signature") + "\x1b[2J"))
    arguments = [
        "doctor",
        f"--zeek={tmp_path}/absent",
        f"--eve={settings.eve[0]}",
        f"--state={settings.state}",
    ]
    result = CliRunner().invoke(app, arguments, color=True)
    assert result.exit_code == 1
    assert "\\x1b[2J" in result.stdout
    assert "\x1b" not in result.stdout


def test_real_pairs_of_logs_have_no_problem(data, tmp_path):
    for pair in (data / "pairs").iterdir():
        found = faults(Settings(zeek=[f"{pair}/conn.log"], eve=[f"{pair}/eve.json"], state=tmp_path))
        assert not any(word in found for word in ("problem", "matching", "Suricata's clock")), (pair, found)

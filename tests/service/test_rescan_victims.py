"""Were we hit earlier? Three hosts were, and nothing has said so."""

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.service.infections import infection, office, signature_of
from zeek_bridge.cli.app import app
from zeek_bridge.evaluation.traffic import append_eve, write_logs
from zeek_bridge.labels.hostile import NAME_ID
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import list_incidents

FIRST, SECOND = "10.0.0.11", "10.0.0.12"
SERVER = "100.90.1.1"


@pytest.fixture(scope="module")
def drawn():
    signed = (signature_of("Slowcoach"),)
    return office(
        infection("Slowcoach", FIRST, SERVER, 10, signatures=signed),
        infection("Slowcoach", SECOND, SERVER, 15, signatures=signed),
    ).whole()


@pytest.fixture
def archives(tmp_path, drawn, command):
    """A state has read them, with no alert."""
    logs = write_logs([drawn._replace(alerts=drawn.alerts.clear())], tmp_path / "archives")
    command("replay", "--zeek", logs.zeek)
    assert not stored(tmp_path)
    return logs.zeek.parent


@pytest.fixture(scope="module")
def name(drawn):
    return drawn.details.ssl.filter(resp_h=SERVER)["server_name"][0]


def stored(tmp_path):
    with StateFolder(tmp_path / "state") as folder:
        return list_incidents(folder.db)


def test_victims_are_stored_once_listed_each_time_and_never_sent(tmp_path, drawn, archives, name, command):
    append_eve(tmp_path / "new.json", drawn.alerts)
    first, again = (command("rescan", "--eve", tmp_path / "new.json", "--zeek", archives) for _ in range(2))
    assert (first["incidents_new"], again["incidents_new"], again["lessons_new"]) == (2, 0, 0)
    incidents = {each.orig_h: each for each in stored(tmp_path)}
    for report in (first, again):
        assert {each["orig_h"]: each["stored_as"] for each in report["attacks"]} == {
            host: incidents[host].id for host in (FIRST, SECOND)
        }
        assert all(each["names"] == [name] and each["incident"] is None for each in report["attacks"])
    assert all(each.signatures and each.sent_at is None for each in incidents.values())
    assert not (tmp_path / "state/incidents.json").exists()
    explained = CliRunner().invoke(app, ["explain", incidents[FIRST].id, "--state", str(tmp_path / "state")])
    assert name in explained.stdout and "re-scan" in explained.stdout


def test_the_next_update_learns_the_lessons(tmp_path, drawn, archives, command):
    append_eve(tmp_path / "new.json", drawn.alerts)
    report = command("rescan", "--eve", tmp_path / "new.json", "--zeek", archives)
    update = command("update")
    assert update["changed"] and update["lessons"] == report["lessons_new"] > 0
    assert list(update["teachers"].values()) == ["SIM MALWARE Slowcoach check-in"]


@pytest.mark.parametrize(
    "text",
    [
        "{name}\n",
        "Domain,First seen\n*.{defanged}.,2025-01-01\n",
        "ip,domain,since\n192.0.2.9,{name},2025-01-01\n",
    ],
)
def test_a_listed_name_finds_the_connections_and_not_the_resolver(tmp_path, archives, name, command, text):
    (tmp_path / "list.csv").write_text(text.format(name=name, defanged=name.upper().replace(".", "[.]")))
    report = command("rescan", "--addresses", tmp_path / "list.csv", "--zeek", archives)
    assert {(each["orig_h"], each["signature_id"]) for each in report["attacks"]} == {
        (FIRST, NAME_ID),
        (SECOND, NAME_ID),
    }
    assert [[to.name for to in each.destinations] for each in stored(tmp_path)] == [[name], [name]]


def test_a_name_matches_those_below_it_and_only_for_its_dates(tmp_path, drawn, archives, name, command):
    requests = drawn.details.http
    below = requests.filter(pl.col("host").str.starts_with("cdn."), pl.len().over("resp_h") < 3).row(
        0, named=True
    )
    rows = [f"{below['host'].removeprefix('cdn.')},,", f"{name[1:]},,", f"{name},2024-01-01,2024-12-31"]
    (tmp_path / "list.csv").write_text("\n".join(["indicator,first_seen,last_seen", *rows]))
    attacks = command("rescan", "--addresses", tmp_path / "list.csv", "--zeek", archives)["attacks"]
    assert below["orig_h"] in {each["orig_h"] for each in attacks}
    assert not any(name in each["names"] for each in attacks)


def test_hits_in_an_archived_intel_log_are_labels(tmp_path, drawn, archives, name, command):
    hits = drawn.details.ssl.filter(resp_h=SERVER, orig_h=FIRST).select(
        "ts",
        "uid",
        pl.col("orig_h", "orig_p", "resp_h", "resp_p").name.prefix("id."),
        pl.col("server_name").alias("seen.indicator"),
        pl.lit("Intel::DOMAIN").alias("seen.indicator_type"),
        pl.lit("SSL::IN_SERVER_NAME").alias("seen.where"),
        sources=pl.lit(["a feed"]),
    )
    hits.write_ndjson(archives / "intel.log")
    [attack] = command("rescan", "--zeek", archives)["attacks"]
    assert (attack["orig_h"], attack["names"]) == (FIRST, [name]) and "a feed" in attack["signature"]


def test_alerts_that_name_no_sensor_match_the_flows_of_a_named_one(tmp_path, drawn, archives, command):
    append_eve(tmp_path / "new.json", drawn.alerts)
    report = command("rescan", "--eve", tmp_path / "new.json", "--zeek", f"{archives}?sensor=north")
    assert report["alerts_unmatched"] == 0
    assert {each.sensor for each in stored(tmp_path)} >= {"north"}

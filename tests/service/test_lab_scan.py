"""A real port scan that no rule caught: re-scanned with the real Suricata, learned, and exported again."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest

from tests.service.worlds import evidence_in
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import DAY, HOUR, append_flows
from zeek_bridge.incidents import views
from zeek_bridge.logs.parse.conn import ConnParser
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.logs.sources import conn_logs
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import list_incidents
from zeek_bridge.triage.export import as_rules
from zeek_bridge.triage.indicators import Indicator

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("suricata")]

LOCAL_RULES, LOCAL_SCAN = Path(__file__).parents[2] / "signatures/local.rules", 1000001
SCANNER, OTHER_SCANNER = "172.25.100.9", "192.168.1.77"


def write_conn_log(path, *parts):
    append_flows(path, pl.concat(parts).sort(pl.col("ts") + pl.col("duration").fill_null(0)))
    return path


def moved(flows, seconds, **columns):
    return flows.with_columns(pl.col("ts") + seconds, **columns)


@pytest.fixture(scope="module")
def lab(data):
    return data / "pairs/lab-scan"


@pytest.fixture(scope="module")
def days(data, lab, tmp_path_factory):
    """A benign day with the scan at its middle, and then half a day with the same scan from another host."""
    folder, office = tmp_path_factory.mktemp("days"), data / "scenarios/office"
    scan = ConnParser().parse((lab / "conn.log").read_bytes()).flows
    logs = conn_logs([str(office / "conn.log.gz")], {}, follow=False)
    flows = pl.concat(batch.flows for batch in iter(logs.read, None))
    benign = flows.join(pl.read_csv(office / "truth.csv.gz").filter(label="normal"), on="uid", how="semi")
    start = scan["ts"].min() - DAY / 2
    benign = moved(benign, start - benign["ts"].min())
    first_day = pl.col("ts") + pl.col("duration").fill_null(0) < start + DAY
    addresses = {SCANNER: OTHER_SCANNER, "8.8.8.8": "198.51.100.7"}
    again = {name: pl.col(name).replace(addresses) for name in ("orig_h", "resp_h")}
    return (
        write_conn_log(folder / "first.log", benign.filter(first_day), scan),
        write_conn_log(
            folder / "second.log",
            benign.remove(first_day),
            moved(scan, 15 * HOUR, uid=pl.col("uid") + "2", **again),
        ),
    )


def incidents_of(state):
    with StateFolder(state) as folder:
        return list(map(views.as_json, list_incidents(folder.db)))


def run_suricata(folder, *arguments):
    folder.mkdir()
    command = [
        "suricata",
        "--init-errors-fatal",
        "--set",
        "unix-command.enabled=no",
        "-l",
        folder,
        *arguments,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_new_rule_labels_an_old_scan_and_the_model_finds_the_next(tmp_path, lab, days, command):
    state = tmp_path / "state"
    command("replay", "--zeek", days[0], "--eve", lab / "eve.json")
    assert evidence_in(state).hits.filter(conn_state="S0").is_empty()
    assert all(incident["flows"] < 100 for incident in incidents_of(state))

    rescan = ("rescan", "--pcap", lab / "capture.pcap", "--rules", LOCAL_RULES, "--zeek", days[0])
    report = command(*rescan)
    [attack] = report["attacks"]
    assert (attack["orig_h"], attack["signature_id"], attack["incident"]) == (SCANNER, LOCAL_SCAN, None)
    assert attack["ports"] > 1800 and report["labels_new"] > 3900 and not report["alerts_unmatched"]

    update = command("update")
    assert update["changed"] and str(LOCAL_SCAN) in map(str, update["teachers"])
    repeat = command(*rescan)
    assert (repeat["labels_new"], repeat["labels_known"]) == (0, report["labels_new"])
    assert len(repeat["attacks"]) == 1 and not command("update")["changed"]

    before = incidents_of(state)
    command("replay", "--zeek", days[1])
    new = [each for each in incidents_of(state) if each not in before]
    [incident] = [each for each in new if each["orig_h"] == OTHER_SCANNER]
    assert incident["pattern"] == "many ports" and incident["flows"] > 3500
    false_flows = [each["flows"] for each in new if each is not incident]
    assert len(false_flows) <= 1 and sum(false_flows) < 10


def test_exported_rules_pass_suricatas_test_fire_and_teach_nothing(tmp_path, lab, days, command):
    command("replay", "--zeek", days[0])
    command("rescan", "--pcap", lab / "capture.pcap", "--rules", LOCAL_RULES, "--zeek", days[0])
    command("update")
    scan = ConnParser().parse((lab / "conn.log").read_bytes()).flows
    command(
        "replay",
        "--zeek",
        write_conn_log(tmp_path / "again.log", moved(scan, 13 * HOUR, uid=pl.col("uid") + "3")),
    )
    own = [each for each in incidents_of(tmp_path / "state") if each["orig_h"] == SCANNER]
    [incident] = [each for each in own if each["sent_at"]]  # The re-scan stored the earlier scan.
    command("label", "attack", incident["id"])

    exported = command("export", "--to", tmp_path / "sensors")
    rules = Path(exported["rules_file"])
    assert "8.8.8.8" not in rules.read_text() + Path(exported["intel_file"]).read_text()
    run_suricata(tmp_path / "test", "-T", "-S", rules)
    run_suricata(tmp_path / "run", "-r", lab / "capture.pcap", "-k", "none", "-S", rules)
    events = map(json.loads, (tmp_path / "run/eve.json").read_text().splitlines())
    fired = [event for event in events if event["event_type"] == "alert"]
    assert fired and {event["src_ip"] for event in fired} == {SCANNER}
    assert all(event["alert"]["signature_id"] in OWN_SIGNATURE_IDS for event in fired)
    assert (
        command("rescan", "--pcap", lab / "capture.pcap", "--rules", rules, "--zeek", days[0])["labels_new"]
        == 0
    )


def test_rules_for_addresses_fire_once_on_their_own_traffic(tmp_path, lab):
    indicators = {
        Indicator("attacker", SCANNER): "a1",
        Indicator("server", None, "8.8.8.8", 6, 443): "a2",
        Indicator("channel", SCANNER, "8.8.8.8", 1): "a3",
        Indicator("server", None, "198.51.100.7", 6, 443): "absent",
    }
    (rules := tmp_path / "exported.rules").write_text(as_rules(indicators))
    run_suricata(tmp_path / "run", "-r", lab / "capture.pcap", "-k", "none", "-S", rules)
    fired = re.findall(r"\(incident (\w+)\)", (tmp_path / "run/eve.json").read_text())
    assert sorted(fired) == ["a1", "a2", "a3"]


def test_the_sites_settings_give_the_rules_but_never_the_outputs(tmp_path, lab, state, command):
    live, captures = tmp_path / "live-eve.json", tmp_path / "captures"
    captures.mkdir()
    shutil.copy(lab / "capture.pcap", captures)
    (captures / "notes.txt").write_text("not a capture")
    (config := tmp_path / "suricata.yaml").write_text(
        f"%YAML 1.1\n---\nrule-files: [{LOCAL_RULES}]\npcap-file: {{delete-when-done: yes}}\n"
        f"outputs:\n  - eve-log: {{enabled: yes, filename: {live}, types: [alert]}}\n"
    )
    report = command("rescan", "--pcap", captures, "--suricata-config", config, "--zeek", lab / "conn.log")
    assert report["labels_new"] > 3900
    assert not live.exists() and (captures / "capture.pcap").exists()


@pytest.mark.parametrize(
    ("rules", "capture", "cause"),
    [
        ("# None yet.", "capture.pcap", "no rules"),
        ("alert tcp any any -> any any (nonsense; sid:1;)", "capture.pcap", "nonsense"),
        (LOCAL_RULES.read_text(), "matches.csv", "matches.csv is not a pcap"),
        (LOCAL_RULES.read_text(), "absent.pcap", "no such file"),
    ],
    ids=["no rules", "bad rule", "no capture", "missing"],
)
def test_a_scan_that_cannot_find_anything_is_an_error(tmp_path, lab, state, command, rules, capture, cause):
    (file := tmp_path / "my.rules").write_text(rules)
    with pytest.raises(UserError, match=cause):
        command("rescan", "--pcap", lab / capture, "--rules", file)

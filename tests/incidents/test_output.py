import json
import os
import re
import socket
from datetime import datetime

import pytest

from tests.incidents.desk import LOCAL, MIDNIGHT, finding, flow
from zeek_bridge.errors import UserError
from zeek_bridge.incidents import output
from zeek_bridge.incidents.events import community_id
from zeek_bridge.labels.hostile import ADDRESS_ID, NAME_ID
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.logs.schema import FIRST_INTEL_ID
from zeek_bridge.settings import Settings

HOSTILE = "x\n<13>forged\x1b[2J\u009b\u2028"


@pytest.fixture
def events(desk):
    return desk.add([flow(0.5, uid=HOSTILE, sensor=HOSTILE)]).publish().events


def test_an_event_is_an_eve_alert(events):
    (event,) = events
    assert datetime.fromisoformat(event["timestamp"]).timestamp() == MIDNIGHT + 0.5
    assert event["timestamp"].endswith(".500000+0000") and event["event_type"] == "alert"
    ends = [event[key] for key in ("src_ip", "src_port", "dest_ip", "dest_port", "proto")]
    assert ends == [LOCAL, 40000, "198.51.100.7", 4444, "TCP"]
    assert event["alert"]["signature_id"] in OWN_SIGNATURE_IDS
    assert event["alert"]["signature"] == "ZEEK-BRIDGE Local host may be infected (model only)"


def test_a_findings_event_has_eves_own_fields_and_says_what_it_looks_like(desk):
    details = {
        "http": {"hostname": "a.example", "url": "/x.php", "http_method": "POST"},
        "dns": {"rrname": "a.example"},
    }
    (event,) = desk.find(
        finding(0, name="a.example", family="Alpha", reasons=["no referrer"], **details)
    ).events
    assert event | details == event and "tls" not in event
    assert event["alert"]["signature"].endswith("may be infected, like Alpha (model only)")
    told = event["zeek_bridge"]
    assert told["looks_like"] == "like Alpha, which Suricata saw on 10.0.0.7 on 7 January"
    assert (told["reasons"], told["destinations"][0]["request"]) == (["no referrer"], "POST a.example/x.php")


@pytest.mark.parametrize(
    ("id", "by_list"), [(ADDRESS_ID, True), (NAME_ID, True), (FIRST_INTEL_ID, True), (7, False)]
)
def test_a_lists_hit_is_not_credited_to_suricata(desk, id, by_list):
    (said,) = desk.add([flow(0)]).alert(flow(0), id).told("looks_like")
    assert ("a list of indicators" in said, "Suricata" in said) == (by_list, not by_list)
    assert ("Suricata" in desk.events[0]["alert"]["signature"]) != by_list


def test_a_signature_that_names_no_family_is_quoted(desk):
    (event,) = desk.add([flow(0)]).alert(flow(0), 7, "SIM MALWARE Loosely written rule").publish().events
    assert event["alert"]["signature"] == "ZEEK-BRIDGE Local host may be infected (Suricata also alerted)"
    assert "family" not in event["zeek_bridge"]
    said = event["zeek_bridge"]["looks_like"]
    assert said == '"SIM MALWARE Loosely written rule", which Suricata saw on this host'


def test_icmp_has_a_type_and_a_code_in_place_of_ports(desk):
    (event,) = desk.add([flow(0, proto=1, orig_p=13, resp_p=14)]).publish().events
    assert (event["icmp_type"], event["icmp_code"]) == (13, 0) and "src_port" not in event


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        (("128.232.110.120", 34855, "66.35.250.204", 80, 6), "1:LQU9qZlK+B5F3KDmev6m5PMibrg="),
        (("192.168.1.52", 54585, "8.8.8.8", 53, 17), "1:d/FP5EW3wiY1vCndhwleRRKHowQ="),
        (("192.168.0.89", 8, "192.168.0.1", 0, 1), "1:X0snYXpgwiv9TZtqg64sgzUn6Dk="),
        (("10.0.0.2", 3, "10.0.0.1", 3, 1), "1:LhjXG72oBqb/FpYqPl9LboG4/B4="),
        (("fe80::1", 135, "fe80::2", 136, 58), "1:7IIPGNVAHI2udmsuJVpA3RMOAqc="),
        (("no address", 1, "8.8.8.8", 53, 17), None),
    ],
)
def test_community_ids_are_those_of_the_reference_implementation(ends, expected):
    assert (
        community_id(dict(zip(("orig_h", "orig_p", "resp_h", "resp_p", "proto"), ends, strict=True)))
        == expected
    )


def test_the_file_is_private_and_a_torn_line_spoils_no_other(tmp_path, events):
    write = output.EventFile(tmp_path / "incidents.json")
    write(events)
    write.path.write_text(write.path.read_text()[:50])
    write(events)
    assert [json.loads(line) for line in write.path.read_text().splitlines()[1:]] == events
    assert write.path.stat().st_mode & 0o077 == 0


def test_a_folder_that_passes_on_its_group_lets_that_group_read_every_file(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "MAX_FILE_BYTES", 1)
    tmp_path.chmod(0o2750)
    umask = os.umask(0o077)
    try:
        for number in range(2):
            output.EventFile(tmp_path / "out")([{"n": number}])
    finally:
        os.umask(umask)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.iterdir()] == [0o640] * 2


def test_the_file_rotates_and_the_oldest_goes(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "MAX_FILE_BYTES", 1)
    for number in range(6):
        output.EventFile(tmp_path / "out")([{"n": number}])
    assert [json.loads(file.read_text())["n"] for file in sorted(tmp_path.iterdir())] == [5, 4, 3, 2]


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_syslog_gets_one_printable_message_for_each_event(tmp_path, events, family):
    with socket.socket(family, socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "log"))
        collector.settimeout(30)
        address = collector.getsockname()
        output.Syslog(address if family == socket.AF_UNIX else f"127.0.0.1:{address[1]}")(events)
        message = collector.recv(65536).decode("ascii")
    parts = re.fullmatch(r"<172>\w{3} [ \d]\d \d\d:\d\d:\d\d (?:\S+ )?zeek-bridge: ([ -~]+)", message)
    assert json.loads(parts[1]) == events[0]


def test_a_collector_that_is_down_stops_nothing(tmp_path, events, caplog):
    output.Syslog(str(tmp_path / "absent"))(events)
    assert "missed some incidents" in caplog.text


@pytest.mark.parametrize("address", ["tcp://localhost:514", "localhost:port", ":514", "a..b"])
def test_a_bad_syslog_address_is_refused_at_the_start(address):
    with pytest.raises(UserError, match="setting syslog"):
        output.check_sinks(Settings(syslog=address))


def test_a_file_that_cannot_be_written_is_refused_at_the_start(tmp_path):
    with pytest.raises(UserError, match="setting incidents_file"):
        output.check_sinks(Settings(incidents_file=tmp_path / "absent" / "incidents.json"))

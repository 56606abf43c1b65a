import re
import socket
import struct
import subprocess

import pytest

from tests.incidents.desk import finding, flow, observed
from zeek_bridge.incidents import events
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.model.verdicts import ATTACK, Scores
from zeek_bridge.triage.export import MAX_RULES, as_intel, as_rules
from zeek_bridge.triage.indicators import NAME_KINDS, Indicator, indicators_of

HOST, FAR, SHARED = "10.0.0.5", "203.0.113.7", "198.51.100.1"
EVERY_KIND = [
    Indicator("attacker", "2001:db8::7"),
    Indicator("server", None, FAR, 6, 4444),
    Indicator("server", None, FAR, 17, 0),
    Indicator("channel", HOST, "10.0.0.6", 6, 445),
    Indicator("channel", HOST, SHARED, 47),
    *(Indicator(kind, None, "a.example") for kind in NAME_KINDS),
    *(Indicator("scan", HOST, None, *how) for how in [(6, None), (17, 6893), (1, None), (58, None)]),
]


def indicators(targets, findings=(), orig_h=HOST, **fields):
    tracker = Tracker()
    tracker.add_findings(findings)
    if targets:
        rows = [flow(at, orig_h, resp_h=to, resp_p=port, **fields) for at, (to, port) in enumerate(targets)]
        flows, scores = observed(rows), Scores.without_model(len(rows))
        scores.verdicts[:], scores.suspicion[:] = ATTACK, 1
        tracker.add_flows(flows, scores, 1, flows.end)
    (incident,) = tracker.news().incidents
    return list(indicators_of(incident, {SHARED}))


def signature_ids(rules):
    return [int(id) for id in re.findall(r"sid:(\d+)", rules)]


def test_a_control_server_and_an_outside_attacker_are_hostile():
    found = indicators([(FAR, 4444)] * 3) + indicators([(HOST, 22)] * 3, orig_h="192.0.2.9")
    assert found == [Indicator("server", None, FAR, 6, 4444), Indicator("attacker", "192.0.2.9")]
    assert as_intel(dict.fromkeys(found, "ab12")).splitlines() == [
        "#fields\tindicator\tindicator_type\tmeta.source\tmeta.desc",
        "192.0.2.9\tIntel::ADDR\tzeek-bridge\tincident ab12",
        f"{FAR}\tIntel::ADDR\tzeek-bridge\tincident ab12",
    ]


@pytest.mark.parametrize(
    "target", [(FAR, 53), (FAR, 123), (SHARED, 443), ("224.0.0.9", 80), ("255.255.255.255", 9)]
)
def test_resolvers_and_shared_addresses_give_nothing(target):
    assert indicators([target] * 5) == []


def test_a_reply_taken_for_a_flow_does_not_accuse_its_server():
    assert (
        indicators([(HOST, 50000)] * 3, orig_h=FAR, orig_p=53)
        == indicators([(HOST, 1)] * 3, orig_h=SHARED)
        == []
    )


@pytest.mark.parametrize(
    "targets",
    [
        [(FAR, port) for port in range(1000, 1010)],
        [(f"203.0.113.{host}", 8080) for host in range(10)] * 2,
        [(FAR, port) for port in (80, 81, 82)] * 2,
        [(f"203.0.113.{host}", 8080) for host in range(3)],
        [(FAR, 22)] * 5,
        [("10.0.0.6", 8080)] * 5,
    ],
)
def test_victims_are_never_hostile(targets):
    found = indicators(targets)
    assert found and all(each.source == HOST and not each.hostile_address for each in found)


@pytest.mark.parametrize(
    "text", ['1.2.3.4 any (msg:"x"; sid:1;)\npass ip any', "2001:db8::1%x;)", "any", "1.0.0.0/8"]
)
def test_rule_syntax_in_a_log_reaches_no_rule(text):
    assert indicators([(text, 4444)] * 3) == indicators([(HOST, 22)] * 3, orig_h=text) == []


def test_a_server_that_was_used_once_is_hostile_for_every_host():
    server = [Indicator("server", None, FAR, 6, 443)]
    assert indicators([(FAR, 443)], resp_bytes=100) == indicators([], [finding(0, HOST, FAR, 443)]) == server


def test_a_name_is_exported_even_where_its_address_is_shared():
    found = indicators(
        [], [finding(0, HOST, SHARED, 443, "cdn.a.example"), finding(1, HOST, FAR, 53, "x.b.example")]
    )
    assert found == [
        Indicator(kind, None, name) for name in ("cdn.a.example", "b.example") for kind in NAME_KINDS
    ]
    assert "cdn.a.example\tIntel::DOMAIN\tzeek-bridge" in as_intel(dict.fromkeys(found, "ab12"))


@pytest.mark.parametrize(
    "name", ['a.example"; sid:1;)', "a.example\n", "a\t.example", "\u212a.example", "com"]
)
def test_only_a_plain_name_is_exported(name):
    assert indicators([], [finding(0, HOST, SHARED, 443, name)]) == []


def test_a_scanning_bots_server_is_exported_beside_its_scan():
    found = indicators([(f"192.0.2.{n}", 23) for n in range(20)], [finding(30, HOST, FAR, 6667)])
    assert found == [Indicator("scan", HOST, None, 6, 23), Indicator("server", None, FAR, 6, 6667)]


def test_ids_are_ours_distinct_and_kept_when_more_is_confirmed():
    many = {Indicator("server", None, FAR, 6, port): "ab12" for port in range(MAX_RULES)}
    ids = signature_ids(as_rules(many))
    assert len(set(ids)) == MAX_RULES and set(ids) <= set(OWN_SIGNATURE_IDS) - set(events.SIGNATURE_IDS)
    assert signature_ids(as_rules(dict(list(many.items())[:100]))) == ids[:100]


@pytest.mark.slow
def test_suricata_accepts_every_kind_of_rule(suricata, tmp_path):
    (rules := tmp_path / "exported.rules").write_text(as_rules(dict.fromkeys(EVERY_KIND, "ab12")))
    done = subprocess.run([suricata, "-T", "-v", "-S", rules, "-l", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"{len(EVERY_KIND)} rules successfully loaded, 0 rules failed" in done.stdout


def tcp_packet(source, source_port, destination, port, flags):
    segment = struct.pack("!HHIIBBHHH", source_port, port, 1, 1, 5 << 4, flags, 1024, 0, 0)
    return ip_packet(source, destination, 6, segment)


def look_up(name):
    question = b"".join(bytes([len(part)]) + part.encode() for part in name.split(".")) + b"\0\0\1\0\1"
    message = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + question
    return ip_packet(
        "10.0.0.9", "10.0.0.53", 17, struct.pack("!4H", 40000, 53, 8 + len(message), 0) + message
    )


def ip_packet(source, destination, proto, payload):
    header = struct.pack("!BBHIBBH", 0x45, 0, 20 + len(payload), 0, 64, proto, 0)
    return header + socket.inet_aton(source) + socket.inet_aton(destination) + payload


SYN, ACK, FIN = 2, 16, 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("packets", "fires"),
    [
        *(
            ([tcp_packet(HOST, 40000, FAR, port, flag) for port in range(1, 150)], True)
            for flag in (SYN, ACK, FIN)
        ),
        ([tcp_packet(HOST, 40000, FAR, 443, ACK)] * 300, False),
        ([look_up("WWW.a.example")], True),
        ([look_up("data.example")], False),
    ],
    ids=["SYN scan", "ACK scan", "FIN scan", "one busy flow", "name below", "name that ends alike"],
)
def test_rules_fire_on_any_scan_and_on_names(suricata, tmp_path, packets, fires):
    exported = [Indicator("scan", HOST, None, 6), Indicator("dns", None, "a.example")]
    (rules := tmp_path / "exported.rules").write_text(as_rules(dict.fromkeys(exported, "ab12")))
    records = (struct.pack("<4I", 1, at, len(each), len(each)) + each for at, each in enumerate(packets))
    raw_ip = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 65535, 101)
    (capture := tmp_path / "capture.pcap").write_bytes(raw_ip + b"".join(records))
    command = [suricata, "-r", capture, "-k", "none", "-S", rules, "-l", tmp_path, "--runmode", "single"]
    subprocess.run([*command, "--set", "unix-command.enabled=no"], check=True, capture_output=True)
    assert ("incident ab12" in (tmp_path / "eve.json").read_text()) == fires

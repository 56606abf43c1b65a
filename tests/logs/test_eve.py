import json
import random

import pytest

from tests.logs.contracts import EVE_SEEDS, check_eve, mutated
from tests.logs.reading import numbers_in
from tests.logs.samples import START, alert, alerts, event, line
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS, EveParser

ALERT = alert(7, {"metadata": {"tag": ["a", 'b"\\'], "confidence": ["High"]}})
SPELLINGS = {
    "plain": line(ALERT),
    "numbers with a point": line(ALERT | {"src_port": 40000.0, "dest_port": "443"}),
    "other zone": line(ALERT | {"timestamp": "2023-11-14T15:13:27.250000-0700"}),
    "syslog": b"<13>Nov 14 22:13:27 ids suricata[9]: " + line(ALERT),
    "after NULs": b"\0" * 100 + line(ALERT),
    "spaces": json.dumps(ALERT).encode(),
    "keys reordered": line(dict(reversed(ALERT.items()))),
    "indented": json.dumps(ALERT, indent=4).encode(),
    "array": json.dumps([event(), ALERT, event()], indent=2).encode(),
    "bad encoding": line(ALERT | {"payload": "?"}).replace(b"?", b"\xff"),
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_every_spelling_gives_the_same_alert(text):
    batch = EveParser("dmz").parse(text)
    packet = ("dmz", START + 7.25, "10.0.0.1", 40000, "192.0.2.7", 443, 6)
    rule = (7, "Example", "Misc Attack", ["tag=a", 'tag=b"\\', "confidence=High"])
    assert (batch.alerts.rows(), batch.bad_lines) == ([(*packet, *rule, None, None, None)], 0)


def test_what_helps_to_match_an_alert_is_kept():
    extras = {"vlan": [10, 20], "flow": {"start": "2023-11-14T22:13:20.500000+0000"}, "http": {"xff": "a"}}
    found = EveParser().parse(line(alert(**extras))).alerts
    assert found.select("vlan", "flow_start", "xff").rows() == [(10, START + 0.5, "a")]


def test_each_alert_keeps_its_own_metadata():
    tags = [["z"], None, ["a"], ["z"], ["m", "n"]]
    text = b"".join(line(alert(1, {"metadata": {"tag": tag}} if tag else {})) for tag in tags)
    expected = [["tag=z"], [], ["tag=a"], ["tag=z"], ["tag=m", "tag=n"]]
    assert EveParser().parse(text).alerts["metadata"].to_list() == expected


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"proto": "ICMP", "icmp_type": 8, "icmp_code": 0}, (8, 0, 1)),
        ({"proto": "ICMP", "icmp_type": 0, "icmp_code": 0}, (0, 8, 1)),
        ({"proto": "ICMP", "icmp_type": 3, "icmp_code": 1}, (3, 1, 1)),
        ({"proto": "IPv6-ICMP", "icmp_type": 135, "icmp_code": 0}, (135, 136, 58)),
        ({"proto": "IPv6-ICMP", "icmp_type": 8, "icmp_code": 2}, (8, 2, 58)),
        ({"proto": "SCTP"}, (0, 0, 132)),
        ({"proto": "047"}, (0, 0, 47)),
        ({"proto": None}, (0, 0, 255)),
    ],
)
def test_ports_and_protocols_are_zeeks(fields, expected):
    found = EveParser().parse(line(alert(**fields))).alerts
    assert found.select("src_port", "dest_port", "proto").rows() == [expected]


def test_addresses_are_zeeks():
    spellings = {
        "fe80:0000:0000:0000:0000:0000:0000:0001": "fe80::1",
        "0000:0000:0000:0000:0000:ffff:0a00:0001": "10.0.0.1",
        "10.0.0.2": "10.0.0.2",
        "not:an:address": None,
        None: None,
    }
    text = b"".join(line(alert(src_ip=address)) for address in spellings)
    assert EveParser().parse(text).alerts["src_ip"].to_list() == list(spellings.values())


def test_half_a_character_costs_no_alert():
    found = EveParser().parse(line(alert(1, {"metadata": {"a": ["\udc00x"]}, "category": "\ud800"}))).alerts
    assert found.select("signature_id", "metadata").rows() == [(1, ["a=?x"])]


def test_our_own_output_is_passed_over():
    first, last = OWN_SIGNATURE_IDS[0], OWN_SIGNATURE_IDS[-1]
    assert numbers_in(EveParser().parse(alerts(first - 1, last + 1))) == [first - 1, last + 1]
    batch = EveParser().parse(alerts(first, last) + line(alert(1, zeek_bridge={"id": "a"})))
    assert (len(batch.alerts), len(batch.activity), batch.bad_lines) == (0, 0, 0)


@pytest.mark.parametrize(
    "capture",
    [
        {"kernel_packets": 90, "kernel_drops": 2},
        {"packets": 90, "rx_errors": 2, "dpdk": {"imissed": 1, "no_mbufs": 1}},
        {"afxdp_packets": 90, "kernel_drops": 2},
    ],
    ids=["AF_PACKET", "DPDK", "AF_XDP"],
)
def test_activity_has_each_minute_and_each_stats_record(capture):
    counters = {"uptime": 8, "capture": capture}
    events = [*map(event, range(45)), event(45, "stats", stats=counters), event(46), event(600, "dns")]
    minute = START - 20
    assert EveParser().parse(b"".join(map(line, events))).activity.drop("sensor").rows() == [
        (minute, None, None),
        (minute + 60, None, None),
        (START + 45.25, 90, 2),
        (minute + 600, None, None),
    ]


@pytest.mark.parametrize(
    "bad",
    [
        alerts(9)[:90] + b"\n",
        alerts(9)[:-2] + b"\n",
        line(alert(timestamp="yesterday")),
        line(alert(rule={"signature_id": "x"})),
        b'{"event_type":"alert","alert":' * 50_000 + b"1" + b"}" * 50_000 + b"\n",
        b"rubbish\n",
    ],
    ids=lambda bad: repr(bad[:40]),
)
def test_a_bad_line_costs_no_other(bad):
    batch = EveParser().parse(bad + alerts(1) + bad + alerts(2))
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2], 2)


def test_an_alert_glued_to_a_torn_line_is_saved():
    batch = EveParser().parse(alerts(1) + line(event())[:70] + alerts(2, 3))
    assert (numbers_in(batch), batch.bad_lines) == ([1, 2, 3], 1)


def test_damaged_input_keeps_the_contract():
    generator = random.Random(1)
    for _ in range(100):
        check_eve(mutated(generator.choice(EVE_SEEDS), generator))

import re
import subprocess

import numpy as np
import polars as pl
import pytest

from zeek_bridge.features.observer import Observer
from zeek_bridge.incidents import events
from zeek_bridge.logs.parse.conn import conform
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.triage.export import MAX_RULES, as_intel, as_rules
from zeek_bridge.triage.indicators import Indicator, indicators_of

HOST, FAR, SHARED = "10.0.0.5", "203.0.113.7", "198.51.100.1"
EVERY_KIND = [
    Indicator("attacker", "2001:db8::7"),
    Indicator("server", None, FAR, 6, 4444),
    Indicator("server", None, FAR, 17, 0),
    Indicator("channel", HOST, "10.0.0.6", 6, 445),
    Indicator("channel", HOST, SHARED, 47),
    *(Indicator("scan", HOST, None, *how) for how in [(6, None), (17, 6893), (1, None), (58, None)]),
]


def indicators(targets, pattern="recurring", orig_h=HOST, orig_p=50000):
    frame = pl.DataFrame(targets, ["resp_h", "resp_p"], orient="row").with_columns(
        ts=1.0, uid=pl.lit("C1"), orig_h=pl.lit(orig_h), orig_p=orig_p, proto=pl.lit("tcp")
    )
    [flows] = Observer().observe_all(conform(frame))
    return list(indicators_of(pattern, flows.take(np.arange(len(flows))), {SHARED}))


def signature_ids(rules):
    return [int(id) for id in re.findall(r"sid:(\d+)", rules)]


def test_a_control_server_and_an_outside_attacker_are_hostile():
    found = indicators([(FAR, 4444)] * 3) + indicators([(HOST, 22)], orig_h="192.0.2.9")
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
    assert indicators([(HOST, 50000)], orig_h=FAR, orig_p=53) == indicators([(HOST, 1)], orig_h=SHARED) == []


@pytest.mark.parametrize(
    ("targets", "pattern"),
    [
        ([(FAR, port) for port in range(1000, 1010)], "many ports"),
        ([(f"203.0.113.{host}", 8080) for host in range(10)] * 2, "many hosts"),
        ([(FAR, port) for port in (80, 81, 82)] * 2, "brief"),
        ([(f"203.0.113.{host}", 8080) for host in range(3)], "brief"),
        ([(FAR, 22)] * 5, "recurring"),
        ([("10.0.0.6", 8080)] * 5, "recurring"),
    ],
)
def test_victims_are_never_hostile(targets, pattern):
    found = indicators(targets, pattern)
    assert found and all(each.source == HOST and not each.hostile_address for each in found)


@pytest.mark.parametrize(
    "text", ['1.2.3.4 any (msg:"x"; sid:1;)\npass ip any', "2001:db8::1%x;)", "any", "1.0.0.0/8"]
)
def test_rule_syntax_in_a_log_reaches_no_rule(text):
    assert indicators([(text, 4444)] * 3) == indicators([(HOST, 22)], orig_h=text) == []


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

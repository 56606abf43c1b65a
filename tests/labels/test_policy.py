import json

import polars as pl
import pytest

from zeek_bridge.errors import UserError
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ALERTS

TROJAN = "A Network Trojan was detected"
LISTED_NAME = ["indicator_type=Intel::DOMAIN"]
INFORMATIONAL = ["signature_severity=Informational"]


def alerts(*signatures):
    keys = ("signature_id", "signature", "category", "metadata")
    return pl.DataFrame([dict(zip(keys, row, strict=True)) for row in signatures], schema=ALERTS)


def site_policy(tmp_path, text, **saving):
    path = tmp_path / "site.toml"
    path.write_text(text, **saving)
    return Policy.load(path)


CASES = [
    ((2200074, "SURICATA TCPv4 invalid checksum", "Generic Protocol Command Decode", []), False),
    ((2013028, "ET POLICY curl User-Agent Outbound", "Attempted Information Leak", []), False),
    ((2027117, "ET HUNTING Suspicious POST", TROJAN, ["signature_severity=Major"]), False),
    ((2522992, "ET TOR Known Tor Relay", "Misc Attack", []), False),
    ((2016778, "ET DNS Query to a *.pw domain", "Potentially Bad Traffic", []), False),
    ((2402000, "ET DROP Dshield Block Listed Source", "Misc Attack", []), True),
    ((2001219, "ET SCAN Potential SSH Scan", "Attempted Information Leak", INFORMATIONAL), True),
    ((2022114, "ET EXPLOIT Serialized Java Object", "Misc activity", []), True),
    ((2030000, "ET MALWARE Stealer INFO upload", TROJAN, []), True),
    ((2030171, "恶意软件", TROJAN.upper(), None), True),
    ((902200001, "SSLBL: Malicious SSL certificate detected (Example C&C)", "", []), True),
    ((906200001, "SSLBL: Malicious JA3 SSL-Client Fingerprint detected (Example)", "", []), False),
    ((2610001, "TGI HUNT Possible odd user agent", TROJAN, []), False),
    ((1000034, "ELITEWOLF S7-1200 Possible Siemens Web Activity", "", []), False),
    ((2030001, "ET WEB_SERVER Generic Webshell Accessed", "Potentially Bad Traffic", INFORMATIONAL), True),
    ((2030002, "ET HUNTING Possible web shell", "Potentially Bad Traffic", []), False),
    ((1 << 32, "ZEEK INTEL Intel::DOMAIN in DNS::IN_REQUEST, listed by a", "", LISTED_NAME), True),
    ((1 << 32, "ZEEK INTEL Intel::DOMAIN in SMTP::IN_TO, listed by webshells", "", LISTED_NAME), False),
    ((1000001, "LOCAL Info stealer", "", []), True),
    ((1000002, None, None, None), True),
    ((1000003, "LOCAL INFO printer seen", "", []), False),
    ((1000004, "printer seen", "Not Suspicious Traffic", []), False),
    ((1000004, "printer seen", "", INFORMATIONAL), False),
    ((1000004, "printer seen", "", []), True),
]


def test_shipped_policy_judges_each_alert_and_keeps_the_order():
    given = alerts(*[signature for signature, _ in CASES] * 3)
    judged = Policy.load().judge(given)
    assert judged["teaches"].to_list() == [teaches for _, teaches in CASES] * 3
    assert judged.drop("teaches", "rule").equals(given)
    assert judged["rule"][0] == "engine event"


def test_no_alerts():
    assert Policy.load().judge(alerts()).schema == {**ALERTS, "teaches": pl.Boolean, "rule": pl.String}


@pytest.mark.parametrize(
    ("condition", "matches"),
    [
        ("signature_id = 2000005", True),
        ('signature_id = [7, "2000000 - 2000005"]', True),
        ('signature_id = "2000006-2000009"', False),
        ('class = "Trojan-Activity"', True),
        ('Class = "a network trojan was detected"', True),
        ('class = "misc-attack"', False),
        ('class = "ours"\n[classes]\nours = "A Network Trojan was detected"', True),
        ('group = "et malware"', True),
        ('group = "RAT"', False),
        ('message = "rat (v2"', True),
        ('message = "malware\\u00a0 rat"', True),
        ('metadata = "confidence High"', True),
        ('metadata = "confidence"', True),
        ('metadata = "confidence = Low"', False),
        ('message = "RAT"\nsignature_id = 7', False),
    ],
)
def test_site_rules_come_first(tmp_path, condition, matches):
    policy = site_policy(tmp_path, f'[[rule]]\nname = "ours"\nteaches = false\n{condition}')
    judged = policy.judge(alerts((2000005, "ET MALWARE RAT (v2)", TROJAN, ["confidence=High"])))
    assert judged["teaches", "rule"].row(0) == ((False, "ours") if matches else (True, "attack group"))


def test_a_rule_without_conditions_saved_on_windows(tmp_path):
    policy = site_policy(tmp_path, "[[rule]]\nteaches = true\n", encoding="utf-8-sig", newline="\r\n")
    assert policy.judge(alerts(CASES[0][0], CASES[1][0]))["teaches"].to_list() == [True, True]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[rules]]", "unknown key 'rules'"),
        ("[[rule]]\nteaches = true\nsid = 1", "rule 1: unknown key 'sid'"),
        ("[rule]\nteaches = true", "double brackets"),
        ('[[rule]]\nteaches = "no"', "teaches = true or"),
        ('[[rule]]\nteaches = true\nsignature_id = "9-1"', "'9-1'"),
        ('[[rule]]\nteaches = true\nclass = "trojan"', "unknown class 'trojan'"),
        ('[[rule]]\nteaches = true\nmessage = ""', "not empty"),
        ("version = 2", "version is 2"),
        ("[[rule]", "line 1"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause) as error:
        site_policy(tmp_path, text)
    assert "site.toml" in str(error.value) and "\n" not in str(error.value)


def test_missing_file(tmp_path):
    with pytest.raises(UserError, match="No such file"):
        Policy.load(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("pair", "marks"),
    [
        ("philips-hue", ()),
        ("iot23-34-1-irc", ()),
        ("lokibot", ("LokiBot",)),
        ("cerber", ("Cerber",)),
        ("ctu-sme11-rpi", ("SSH Scan",)),
        ("lab-scan", ("Nmap",)),
    ],
)
def test_real_alerts_teach_only_where_they_name_the_attack(data, pair, marks):
    events = map(json.loads, (data / "pairs" / pair / "eve.json").read_bytes().splitlines())
    rows = [
        (
            alert["signature_id"],
            alert["signature"],
            alert["category"],
            [f"{key}={value}" for key, values in alert.get("metadata", {}).items() for value in values],
        )
        for event in events
        if (alert := event.get("alert"))
    ]
    teaches = Policy.load().judge(alerts(*rows))["teaches"].to_list()
    assert rows and teaches == [any(mark in row[1] for mark in marks) for row in rows]
    assert any(teaches) == bool(marks)

"""What the channel judge makes of a site, seen through an engine."""

import json
import random

import pytest

from tests.channels.office import DAY, HOSTS, HOUR, PROXY, RESOLVER, START, Office, convicted, play
from zeek_bridge.channels.findings import Finding
from zeek_bridge.logs.schema import UDP
from zeek_bridge.training.captures import lessons_in

FIRST, SECOND, THIRD = HOSTS[:3]


def taught_office(**options):
    """One victim draws an alert. Hours later another, on another server, draws none."""
    office = Office(**options)
    office.alert(office.check_in(5 * HOUR, FIRST, "198.51.100.7", "first.example"))
    flows = [office.check_in(at, SECOND, "203.0.113.9", "second.example") for at in (9 * HOUR, 10 * HOUR)]
    return office, flows


def signs_of(told, destination):
    return {sign for each in told if each.channel.destination == destination for sign in each.channel.signs}


def test_a_look_alike_on_another_server_is_found_and_says_what_it_is_like():
    office, flows = taught_office()
    verdicts, told = play(office)
    assert set(convicted(told)) - {(FIRST, "first.example")} == {(SECOND, "second.example")}
    finding = convicted(told)[SECOND, "second.example"]
    assert (finding.like.host, finding.like.signature) == (FIRST, "TEST MALWARE Quill check-in")
    assert {"user agent", "file name"} <= set(finding.like.shared)
    assert finding.channel.http["http_user_agent"] == "Quill/1.0"
    assert finding.channel.flow["uid"] == flows[0]["uid"] and verdicts[flows[1]["uid"]] == "attack"
    assert Finding.from_json(json.loads(json.dumps(finding.as_json()))) == finding


def test_without_the_alert_or_the_http_log_it_is_not():
    office, _ = taught_office()
    assert (SECOND, "second.example") not in convicted(play(office, without=["http"])[1])
    office.rows["alerts"].clear()
    assert not convicted(play(office)[1])


def test_a_trait_that_is_common_on_the_site_convicts_no_one():
    office, _ = taught_office()
    for number in range(60):
        office.check_in(
            60 * number, HOSTS[5], f"151.{number}.0.1", f"partner{'abcdefghij'[number % 10]}{number}.example"
        )
    assert (SECOND, "second.example") not in convicted(play(office)[1])


@pytest.mark.parametrize(("batch_flows", "restart"), [(37, False), (400, True)])
def test_batch_cuts_and_restarts_change_nothing(batch_flows, restart):
    office, _ = taught_office()

    def outcome(**how):
        verdicts, told = play(office, **how)
        return verdicts, sorted((each.at, each.channel.destination, each.suspicion) for each in told)

    assert outcome(batch_flows=batch_flows, restart=restart) == outcome()


def test_an_alert_on_a_look_up_teaches_the_connection_that_follows():
    office, _ = taught_office()
    office.rows["alerts"].clear()
    [lookup] = (row for row in office.rows["dns"] if row["query"] == "first.example")
    office.alert(lookup | {"proto": UDP})
    _, told = play(office)
    assert (SECOND, "second.example") in convicted(told)
    assert all(each.channel.flow["resp_h"] != RESOLVER for each in told)


def test_behind_a_proxy_the_destination_is_the_requested_host():
    office, _ = taught_office(proxy=PROXY)
    assert {where for _, where in convicted(play(office)[1])} - {"first.example"} == {"second.example"}


def test_an_earlier_victim_without_an_alert_does_not_vouch_for_the_server():
    office = Office(hours=40)
    office.check_in(27 * HOUR, THIRD, "198.51.100.7", "first.example")
    office.alert(office.check_in(31 * HOUR, FIRST, "198.51.100.7", "first.example"))
    office.check_in(36 * HOUR, SECOND, "203.0.113.9", "second.example")
    assert (SECOND, "second.example") in convicted(play(office)[1])


def test_an_alert_on_something_popular_accuses_no_one():
    office = Office()
    for row in list(office.rows["conn"]):
        if row["resp_h"] == "93.2.0.9" and row["ts"] > START + 4 * HOUR:
            office.alert(row)
    assert len(office.rows["alerts"]) > 10
    assert not convicted(play(office)[1])


def test_an_outbreak_does_not_make_its_server_popular():
    office, _ = taught_office()
    for number, host in enumerate(HOSTS[2:]):
        office.check_in(9 * HOUR + 600 * number, host, "203.0.113.9", "second.example")
    assert {host for host, where in convicted(play(office)[1]) if where == "second.example"} == set(HOSTS[1:])


def test_a_connection_that_is_still_open_is_judged_from_its_handshake():
    office = Office(hours=28)
    office.add(
        "x509", ts=START + 1.0, certificate="f1", subject="CN=x", issuer="CN=x", not_before=START + 0.0
    )
    flow = office.handshake(26 * HOUR, FIRST, "198.51.100.7", None, certificate="f1")
    office.rows["conn"].remove(flow)
    [finding] = convicted(play(office)[1]).values()
    assert finding.channel.flow["uid"] == flow["uid"] and finding.at < flow["ts"] + 600
    assert {"self_signed", "no_server_name", "nameless"} <= set(finding.channel.signs)


def test_an_absent_log_is_unknown_and_no_sign():
    office = Office()
    office.flow(6 * HOUR, FIRST, "198.51.100.7", 4444, sent=90_000, received=10)
    assert "nameless" in signs_of(play(office)[1], "198.51.100.7")
    without = signs_of(play(office, without=["dns"])[1], "198.51.100.7")
    assert without and "nameless" not in without


def test_several_odd_channels_of_one_host_add_up():
    def suspicion(hosts):
        office = Office()
        for number, host in enumerate(hosts):
            name, address = f"{'abc'[number]}shop.com", f"93.{number}.0.77"
            office.lookup(6 * HOUR + number, host, name, address)
            office.request(6 * HOUR + 10 * number + 5, host, address, name, "/in.php", method="POST")
        return {each.channel.destination: each.suspicion for each in play(office)[1]}["cshop.com"]

    assert suspicion([FIRST] * 3) > suspicion(HOSTS[:3]) + 0.05


@pytest.mark.parametrize(("jitter", "is_regular"), [(0.0, True), (0.5, True), (None, False)])
def test_a_beacon_is_a_lead_but_no_attack(jitter, is_regular):
    office, draw, at = Office(), random.Random(3), 3 * HOUR
    for _ in range(60):
        at += draw.expovariate(1 / 300) if jitter is None else 300 * draw.uniform(1 - jitter, 1 + jitter)
        flow = office.handshake(at, FIRST, "198.51.100.7", "beacon.example")
    verdicts, told = play(office)
    assert ("persistent" in signs_of(told, "beacon.example")) == is_regular
    assert verdicts[flow["uid"]] != "attack"


def test_a_tunnel_and_a_search_for_a_live_name_are_leads():
    office, draw = Office(), random.Random(4)
    for number in range(200):
        office.lookup(
            6 * HOUR + number, FIRST, f"{draw.randbytes(20).hex()}.t.tunnel.example", "198.51.100.7"
        )
        office.lookup(6 * HOUR + number, SECOND, f"gone{number}.example")
    signs = {(each.channel.host, sign) for each in play(office)[1] for sign in each.channel.signs}
    assert {(FIRST, "tunnel"), (SECOND, "failed_lookups")} <= signs


def test_a_spray_is_told_by_a_few_of_its_channels():
    office = Office()
    for number in range(2000):
        office.flow(
            6 * HOUR + number / 100, FIRST, f"91.7.{number // 250}.{number % 250}", 7777, 25, 0, 0.0, UDP
        )
    sprayed = {each.channel.destination for each in play(office)[1] if "spray" in each.channel.signs}
    assert 1 <= len(sprayed) <= 3


def test_the_threshold_rises_on_a_site_where_odd_traffic_is_ordinary():
    def false_on_the_second_day(per_day):
        office, draw = Office(hours=48), random.Random(5)
        hosts = [f"10.0.{1 + number // 200}.{number % 200 + 1}" for number in range(per_day)]
        for number, host in enumerate(hosts):
            office.lookup(number, host, "www.sitea0.com", "93.0.0.9")
            for day in (0, 1):
                at, name = day * DAY + draw.uniform(2 * HOUR, 23 * HOUR), f"app{day * 1000 + number}.com"
                # Each of many harmless programs is odd in a way of its own.
                odd = draw.choice([{"user_agent": None}, {"response_type": "application/x-dosexec"}])
                office.request(at, host, f"{20 + day}.{number}.0.1", name, "/a.php", method="POST", **odd)
        found = convicted(play(office)[1]).values()
        return sum(each.at > START + DAY for each in found)

    assert false_on_the_second_day(4) == 4
    assert false_on_the_second_day(200) <= 2


def test_the_papers_methods_judge_no_channels():
    assert not play(taught_office()[0], method="facing-the-unknown")[1]


@pytest.mark.parametrize(("interval_s", "is_alike"), [(600, True), (200, False)])
def test_a_taught_beacon_is_known_by_its_interval(interval_s, is_alike):
    office = Office(hours=16)
    for number in range(20):
        office.alert(office.handshake(3 * HOUR + 600 * number, FIRST, "198.51.100.7", "first.example", 340))
        office.handshake(9 * HOUR + interval_s * number, SECOND, "203.0.113.9", "second.example", 340)
    *_, latest = (each for each in play(office)[1] if each.channel.host == SECOND)
    assert ("interval" in latest.like.shared) == is_alike


def test_a_request_that_comes_after_its_flow_still_joins_it():
    office, flows = taught_office()
    for row in office.rows["http"] + office.rows["dns"]:
        row["ts"] += 30 * (row["orig_h"] == SECOND and row["ts"] > START + 8 * HOUR)
    _, told = play(office)
    assert convicted(told)[SECOND, "second.example"].channel.flow["uid"] == flows[0]["uid"]
    assert all(each.channel.destination != "203.0.113.9" for each in told)


def test_a_rule_that_strays_on_popular_places_is_not_believed_on_an_ordinary_new_one():
    office, _ = taught_office()
    for row in list(office.rows["conn"]):
        if row["resp_h"] in ("93.1.0.9", "93.2.0.9", "93.3.0.9") and row["ts"] > START + 3 * HOUR:
            office.alert(row)
    assert not convicted(play(office)[1])


def test_the_host_that_drew_a_believed_alert_is_reported_too():
    office = Office(hours=30)
    office.alert(office.handshake(28 * HOUR, FIRST, "198.51.100.7", "first.example"))
    assert (FIRST, "first.example") in convicted(play(office)[1])


def test_an_address_whose_name_has_lapsed_is_judged_as_nameless():
    office = Office(hours=30)
    office.lookup(HOUR, SECOND, "former.example", "198.51.100.7")
    office.flow(28 * HOUR, FIRST, "198.51.100.7", 4444, sent=90_000, received=10)
    assert "nameless" in signs_of(play(office)[1], "198.51.100.7")


def test_an_address_keeps_its_name_while_it_is_in_use():
    office = Office(hours=30)
    office.lookup(HOUR, FIRST, "beacon.example", "198.51.100.7")
    for at in range(HOUR + 1, 29 * HOUR, 1800):
        office.flow(at, FIRST, "198.51.100.7", 4444, sent=90_000, received=10)
    told = [each.channel for each in play(office)[1] if each.channel.port == 4444]
    assert {each.destination for each in told} == {"beacon.example"}
    assert told[-1].last_seen > START + 27 * HOUR


def test_a_large_batch_keeps_the_rows_that_its_later_channels_show(monkeypatch):
    office, _ = taught_office()
    expected = play(office)[1]
    monkeypatch.setattr("zeek_bridge.channels.rows.LATEST_ROWS", 5)
    assert play(office)[1] == expected


def test_a_finding_dates_an_alert_by_when_it_came_and_tells_it_once():
    office = Office(hours=16)
    flows = [office.check_in(3 * HOUR + 600 * n, FIRST, "198.51.100.7", "first.example") for n in range(40)]
    for flow in flows[20:]:
        office.alert(flow)
    *_, latest = (each for each in play(office)[1] if each.channel.destination == "first.example")
    [alert] = latest.alerts
    assert alert.ts == pytest.approx(flows[20]["ts"], abs=5)


def test_claiming_a_popular_name_hides_no_server():
    office = Office(hours=30)
    forged, its_own = "198.51.100.7", "93.2.0.9"
    for host, address in ((FIRST, forged), (SECOND, its_own)):
        for minute in range(30):
            fields = {"method": "POST", "user_agent": None, "response_type": "application/x-dosexec"}
            office.alert(
                office.request(26 * HOUR + 60 * minute, host, address, "www.sitec2.com", "/g", **fields)
            )
    assert list(convicted(play(office)[1])) == [(FIRST, forged)]


def test_a_capture_of_a_whole_network_teaches_its_infection_and_not_its_stray_alerts():
    office = Office()
    visits = [office.handshake(HOUR + 2400 * n, THIRD, "93.9.9.9", "mail.example") for n in range(12)]
    office.alert(visits[-1], signature_id=2100002)
    office.alert(office.check_in(5 * HOUR, FIRST, "198.51.100.7", "first.example"))
    labelled = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("zeek_bridge.training.lesson_book.LessonBook.add", lambda _, new: labelled.extend(new))
        play(office)
    assert {each.signature_id for each in labelled} == {2100001, 2100002}
    assert {lesson.signature_id for lesson in lessons_in(labelled, "office")} == {2100001}


def test_a_finding_names_every_signature_that_hit_its_channel():
    """Or else allowing one of them would hide the infection."""
    office = Office()
    first, later = (
        office.check_in(at, FIRST, "198.51.100.7", "first.example") for at in (5 * HOUR, 5.1 * HOUR)
    )
    for flow, signature_id in ((first, 2100001), (first, 2100002), (later, 2100003)):
        office.alert(flow, signature_id)
    finding = convicted(play(office)[1])[FIRST, "first.example"]
    assert {alert.signature_id for alert in finding.alerts} == {2100001, 2100002, 2100003}

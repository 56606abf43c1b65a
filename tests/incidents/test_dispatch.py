import json

from tests.incidents.desk import DAY, HOUR, LOCAL, OTHER_LOCAL, beacon, finding, flow, strangers
from zeek_bridge.incidents.notes import KEPT_PER_DAY


def unnamed(hosts, events):
    return [host for host in hosts if f'"{host}"' not in json.dumps(events)]


def test_a_new_behaviour_goes_out_at_once_and_shows_its_own_flow(desk):
    desk.find(finding(0, suspicion=1), finding(5, resp_h="192.0.2.9", port=25, suspicion=0.6))
    assert desk.told("dest_ip") == ["198.51.100.7", "192.0.2.9"] and len(desk.incidents()) == 1


def test_the_end_of_a_replay_lets_out_what_was_waiting(desk):
    assert len(desk.find(finding(0), finding(5, resp_h="192.0.2.9")).events) == 1
    desk.tracker.flush()
    assert desk.told("dest_ip")[1:] == ["192.0.2.9"]


def test_an_outbreak_is_a_few_events_that_name_every_host(desk):
    hosts = [f"10.1.0.{n}" for n in range(120)]
    rows = [row for n, host in enumerate(hosts) for row in beacon(30 * n, 3 * HOUR, host)]
    desk.add(sorted(rows, key=lambda row: row["ts"])).publish()
    assert not unnamed(hosts, desk.events) and len(desk.events) <= 12
    assert desk.add([flow(3 * HOUR, resp_h="192.0.2.9")]).sent()[-1] == LOCAL


def test_over_the_budget_local_hosts_share_events_and_wait_ten_minutes_at_most(desk):
    hosts = [f"10.1.0.{n}" for n in range(30)]
    desk.add([flow(n, host, resp_h=f"192.0.2.{n}") for n, host in enumerate(hosts)]).restart().wait(610)
    assert len(desk.sent()) == 12 and not unnamed(hosts, desk.events)
    assert desk.counts()["sent"] == 30


def test_scanners_are_one_summary_a_day_and_stay_listed(desk):
    count = KEPT_PER_DAY + 50
    desk.add([*strangers(count), *(flow(n, "192.0.2.1", resp_p=n) for n in range(30)), flow(HOUR)])
    assert desk.sent() == [LOCAL] and desk.counts()["held"] == KEPT_PER_DAY + 1
    assert desk.wait(DAY).wait(2 * DAY).sent() == [LOCAL, "192.0.2.1"]
    assert (desk.told("cause")[1], desk.told("hosts")[1], len(desk.told("others")[1])) == (
        "daily summary",
        count + 1,
        9,
    )


def test_a_scanner_that_gets_further_than_the_others_is_sent(desk):
    desk.add([*strangers(20, resp_bytes=500), flow(1, "192.0.2.1", resp_bytes=1500)])
    assert desk.add([flow(2, "192.0.2.2", resp_bytes=90_000)]).sent() == ["192.0.2.2"]
    assert desk.told("level") == ["medium"]


def test_an_old_archives_incidents_are_stored_and_never_sent(desk):
    desk.add([flow(30 * DAY)]).tracker.sending = False
    desk.add([*beacon(0, 2 * DAY, OTHER_LOCAL), *strangers(3, 2 * DAY)]).tracker.sending = True
    desk.wait(30 * DAY + 60).add([flow(30 * DAY + 120)]).tracker.flush()
    assert desk.sent() == [LOCAL] and desk.counts() | {"incidents": 5, "sent": 1} == desk.counts()


def test_a_clock_that_jumps_back_leaves_nothing_waiting(desk):
    desk.wait(30 * DAY).find(finding(30 * DAY), finding(30 * DAY + 1, resp_h="192.0.2.9"))
    assert desk.wait(0).told("dest_ip") == ["198.51.100.7", "192.0.2.9"]


def test_a_finding_on_verdicts_that_were_sent_is_news_only_if_it_brings_a_name(desk):
    desk.add([flow(0), flow(0, OTHER_LOCAL)]).publish().find(
        finding(1), finding(1, OTHER_LOCAL, name="a.example")
    )
    assert desk.wait(HOUR).sent() == [LOCAL, OTHER_LOCAL, OTHER_LOCAL]

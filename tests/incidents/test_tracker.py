import copy
from itertools import pairwise

import numpy as np
import pytest

from tests.incidents.desk import (
    DAY,
    HOUR,
    LOCAL,
    MIDNIGHT,
    OTHER_LOCAL,
    Desk,
    beacon,
    finding,
    flow,
    observed,
    strangers,
)
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import INDEX
from zeek_bridge.incidents import ledger
from zeek_bridge.incidents.notes import KEPT_PER_DAY
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.service import publishing
from zeek_bridge.store import incidents as store
from zeek_bridge.store.disk import make_room
from zeek_bridge.store.samples import flows_named, uids_of


@pytest.mark.parametrize(
    ("flows", "pattern"),
    [
        ([flow(n, resp_h=f"192.0.2.{n}") for n in range(200)], "many hosts"),
        ([flow(n, resp_p=n) for n in range(200)], "many ports"),
        (beacon(0, 20 * HOUR), "recurring"),
    ],
)
def test_a_scan_or_a_beacon_is_one_incident(desk, flows, pattern):
    (incident,) = desk.add(flows).incidents()
    assert (incident["flows"], incident["pattern"], incident["level"]) == (len(flows), pattern, "critical")
    assert desk.wait(DAY - 1).told("level") == ["high", "critical"]
    assert 5 <= len(uids_of(desk.db, incident["id"])) <= 20


def test_a_quiet_day_ends_an_incident_and_none_is_lost_between_reports(desk):
    desk.add([row for day in (0, 2, 40) for row in beacon(day * DAY, day * DAY + 2 * HOUR)])
    assert len({incident["id"] for incident in desk.incidents()}) == desk.told("cause").count("new") == 3
    assert sum(incident["flows"] for incident in desk.incidents()) == 36


def test_an_incident_that_goes_on_is_repeated_daily_in_log_time(desk):
    desk.add(beacon(HOUR, 3 * DAY)).publish()
    assert desk.told("cause") == ["new", "worse", "still active", "still active"]
    assert [stamp[8:13] for stamp in desk.told("timestamp")] == ["08T01", "08T01", "09T02", "10T02"]
    assert len({event["zeek_bridge"]["incident"] for event in desk.events}) == 1


def test_sensors_are_kept_apart(desk):
    assert desk.add([flow(0, sensor="east")]).add([flow(1, sensor="west")]).sent() == [LOCAL, LOCAL]
    assert [event["host"] for event in desk.events] == ["east", "west"]


@pytest.mark.parametrize("seed", range(3))
def test_nothing_depends_on_batch_cuts_reports_or_restarts(tmp_path, seed):
    random = np.random.default_rng(seed)
    hosts = [f"{net}.0.0.{n}" for net in (10, 99) for n in range(1, 60)]
    times = np.sort(random.uniform(0, 9 * DAY, 1500))
    rows = [flow(at, hosts[random.zipf(1.2) * 37 % len(hosts)], resp_p=int(at) % 3) for at in times]
    flows, whole, cut = observed(rows), Desk(tmp_path / "whole", 3), Desk(tmp_path / "cut", 3)
    for start, stop in pairwise([0, *np.unique(random.integers(1, len(rows), 40)), len(rows)]):
        cut.add(flows[start:stop])
        if random.random() < 0.4:
            cut.restart()
    assert cut.incidents() == whole.add(flows).incidents()
    assert cut.events == whole.events
    assert cut.counts() == whole.counts()
    assert cut.counts()["held"] > 20 and cut.counts()["sent"] > 20


def test_reading_again_after_a_crash_changes_no_total_and_no_id(desk):
    saved, clock = desk.add(beacon(0, HOUR)).publish().tracker.saved(), copy.copy(desk.clock)
    later = [*beacon(HOUR, 5 * HOUR), flow(5 * HOUR, OTHER_LOCAL)]
    before = desk.add(later).incidents()
    desk.tracker, desk.clock = Tracker(10), clock
    desk.tracker.restore(saved)
    assert desk.add(later[:3]).incidents()[0]["flows"] == before[0]["flows"]
    assert desk.add(later[3:]).incidents() == before
    assert desk.events[-1] == desk.events[-2]


def test_events_that_a_sink_refused_are_offered_again(desk):
    def full_disk(events):
        raise OSError

    with pytest.raises(OSError):
        publishing.publish(desk.add([flow(0)]).tracker, desk.folder, [full_disk])
    assert desk.sent() == [LOCAL]
    assert desk.tracker.news() is None


def test_a_strangers_failed_connections_are_an_incident_only_from_the_third(tmp_path):
    desk = Desk(tmp_path, 0).add(strangers(1, 0, resp_bytes=0) + strangers(1, 60, resp_bytes=0))
    assert desk.sent() == []
    assert desk.add(strangers(1, 120, resp_bytes=0)).sent() == ["100.64.0.0"]
    assert (desk.counts()["incidents"], desk.counts()["not_kept"]) == (1, 0)


def test_half_hearted_verdicts_are_an_incident_only_from_the_third(tmp_path):
    desk = Desk(tmp_path).add([flow(0), flow(60)], suspicion=0.7)
    assert desk.sent() == []
    assert desk.add([flow(120)], suspicion=0.7).sent() == [LOCAL]


def test_a_budget_of_zero_sends_everything(tmp_path):
    assert len(Desk(tmp_path, 0).add(strangers(KEPT_PER_DAY + 50)).sent()) == KEPT_PER_DAY + 50


def test_a_flood_is_counted_and_displaces_nothing_that_matters(desk):
    flood = 2 * ledger.SLOTS
    desk.add([flow(0), *strangers(flood, at=1), flow(2), flow(3, OTHER_LOCAL)])
    assert [(each["orig_h"], each["flows"]) for each in desk.incidents()[:2]] == [
        (LOCAL, 2),
        (OTHER_LOCAL, 1),
    ]
    assert (desk.counts()["incidents"], desk.counts()["not_kept"]) == (KEPT_PER_DAY + 2, flood - KEPT_PER_DAY)


def test_a_busy_scanner_is_kept_even_after_a_flood_of_single_probes(desk):
    desk.add([*strangers(2 * KEPT_PER_DAY), *(flow(n, "192.0.2.1", resp_p=n) for n in range(30))])
    assert (desk.incidents()[0]["orig_h"], desk.incidents()[0]["flows"]) == ("192.0.2.1", 30)


def test_a_full_table_drops_the_unseen_and_the_lowest_first(desk, monkeypatch):
    monkeypatch.setattr(store, "MAX_INCIDENTS", 40)
    kept = desk.add([flow(0), *strangers(100)]).incidents()
    assert len(kept) <= 40 and set(desk.sent()) <= {incident["orig_h"] for incident in kept}
    assert desk.db.execute("SELECT count(*) FROM incident_flows").fetchone()[0] == len(kept)


@pytest.mark.parametrize("absurd", [-MIDNIGHT - 5, 1e18])
def test_an_absurd_timestamp_pins_nothing(desk, absurd):
    desk.add([*beacon(0, HOUR), flow(absurd), flow(absurd, OTHER_LOCAL), *beacon(HOUR, DAY + 3 * HOUR)])
    assert desk.sent() == [LOCAL, LOCAL, OTHER_LOCAL, LOCAL]
    assert desk.incidents()[0]["last_seen"] == MIDNIGHT + DAY + 3 * HOUR - 600
    assert not store.list_incidents(desk.db, MIDNIGHT + 3 * DAY)


def test_a_scan_right_after_weeks_of_silence_is_one_incident_at_its_own_time(desk):
    desk.add([flow(0, OTHER_LOCAL), *(flow(30 * DAY + n, resp_p=n) for n in range(50))])
    assert len(set(desk.told("incident"))) == 2
    assert (desk.incidents()[0]["first_seen"], desk.incidents()[0]["flows"]) == (MIDNIGHT + 30 * DAY, 50)


def test_suricata_also_alerted_only_on_the_incident_of_the_flow(desk):
    desk.add([flow(0), flow(1, OTHER_LOCAL)]).alert(flow(0), 7).alert(
        flow(-2 * DAY, OTHER_LOCAL), 8
    ).publish()
    assert [event["zeek_bridge"]["suricata_signatures"] for event in desk.events] == [[7], []]
    assert desk.counts()["model_only"] == 1
    assert desk.alert(flow(1, OTHER_LOCAL), 9).counts()["model_only"] == 0


def test_sample_flows_come_back_as_they_were(desk):
    flows = observed([flow(0, service='"\n\u2028\x1b', duration=0.1)])
    (incident,) = desk.add(flows).incidents()
    assert flows_named(desk.db, [incident["id"]]).drop("subject").equals(flows.take(np.arange(1)))


def test_a_driver_without_a_state_takes_each_report_once(desk):
    outgoing = desk.add([flow(0), flow(1)]).tracker.take_outgoing()
    assert [due.destination.flow["uid"] for due in outgoing] == [flow(0)["uid"]]
    assert not desk.tracker.take_outgoing()


def test_an_open_incident_that_was_pruned_comes_back_with_any_flow(desk):
    desk.add([flow(0), flow(1)]).publish().db.execute("DELETE FROM incidents")
    (incident,) = desk.add([flow(2, resp_p=23)]).incidents()
    assert [each["port"] for each in incident["destinations"]] == [4444, 23]
    make_room(desk.folder, 0, set())
    assert desk.incidents() == [incident]


def test_sample_flows_of_a_release_with_other_features_are_read_by_name(desk):
    flows = observed([flow(0, duration=9.0, orig_bytes=5)])
    (incident,) = desk.add(flows).incidents()
    desk.db.execute("UPDATE feature_lists SET names = replace(names, '\"duration\"', '\"dropped\"')")
    expected = flows.features.copy()
    expected[:, INDEX["duration"]] = 0
    stored = feature_codes(flows_named(desk.db, [incident["id"]]))
    assert (stored == expected).all() and (stored != flows.features).any()


@pytest.mark.parametrize(("family", "level"), [(None, "high"), ("Quill", "critical")])
def test_a_busy_channel_is_critical_only_if_it_is_like_something_taught(tmp_path, family, level):
    desk = Desk(tmp_path).find(finding(0, family=family, flows=500))
    assert desk.wait(DAY - 1).told("level")[-1] == level


def tries(targets, times):
    return [flow(at, resp_h=f"10.0.1.{n % targets + 1}", resp_p=445) for n, at in enumerate(times)]


@pytest.mark.parametrize(
    ("flows", "suspicion", "is_incident"),
    [
        (tries(1, range(0, DAY, 60)), 0.6, False),
        (tries(1, range(3)), 0.95, True),
        (tries(7, range(7)), 0.6, True),
        (tries(1, range(200)), 0.6, True),
        ([row | {"orig_bytes": 90} for row in tries(1, range(3))], 0.6, True),
        ([row | {"proto": 17} for row in tries(1, range(3))], 0.6, True),
    ],
    ids=["a dead server", "sure", "a scan", "a flood", "with payload", "udp"],
)
def test_retries_within_the_site_are_no_worm(desk, flows, suspicion, is_incident):
    assert len(desk.add(flows, suspicion=suspicion).incidents()) == is_incident


def test_retries_do_not_count_against_another_flow(desk):
    assert not desk.add([*tries(1, range(3)), flow(5)], suspicion=0.6).incidents()


@pytest.fixture
def outbreak(desk):
    """So many hosts have an incident that the next one's is kept short. That one then scans."""
    desk.add([flow(0, f"10.9.{n // 250}.{n % 250 + 1}") for n in range(500)])
    return desk.add([flow(1 + n, resp_h=f"100.64.0.{n}", resp_p=23) for n in range(200)])


def incidents_of_local(desk):
    return [each for each in desk.incidents() if each["orig_h"] == LOCAL]


def test_a_late_host_of_an_outbreak_lists_few_targets_and_is_still_a_scan(outbreak):
    (scan,) = incidents_of_local(outbreak)
    assert (scan["pattern"], scan["flows"], scan["level"]) == ("many hosts", 200, "critical")
    assert len(scan["destinations"]) < 8


def test_its_next_attack_is_an_incident_of_its_own(outbreak):
    scan, other = incidents_of_local(outbreak.add([flow(3 * HOUR)]))
    assert (scan["flows"], other["flows"], other["pattern"]) == (200, 1, "brief")


def test_its_stray_verdict_is_no_incident(outbreak):
    assert len(incidents_of_local(outbreak.add([flow(7 * HOUR, resp_p=443)], suspicion=0.6))) == 1


def test_open_incidents_are_bounded_by_their_size_and_still_stored_and_sent(desk, monkeypatch):
    monkeypatch.setattr("zeek_bridge.incidents.tracker.MAX_OPEN", 60)
    desk.find(*(finding(n, f"10.0.1.{n}", f"100.64.0.{n}") for n in range(20)))
    assert len(desk.tracker.saved()["open"]) == 8
    assert len(desk.incidents()) == 20
    assert all(f"'10.0.1.{n}'" in str(desk.publish().events) for n in range(20))

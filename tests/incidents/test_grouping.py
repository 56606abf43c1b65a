from tests.incidents.desk import DAY, HOUR, LOCAL, MIDNIGHT, beacon, finding, flow
from zeek_bridge.incidents.grouping import MAX_DESTINATIONS


def test_one_infection_is_one_incident_however_many_servers_it_tries(desk):
    desk.find(*(finding(n * 30, resp_h=f"192.0.2.{n}", port=443, suspicion=0.5 + n / 100) for n in range(30)))
    (incident,) = desk.wait(HOUR).incidents()
    assert (len(incident["destinations"]), incident["pattern"]) == (30, "brief")
    assert desk.told("cause") == ["new", "more destinations"]
    assert desk.told("dest_ip") == ["192.0.2.0", "192.0.2.29"] and len(desk.told("destinations")[1]) >= 29


def test_a_family_keeps_its_incident_for_as_long_as_that_is_open(desk):
    desk.find(
        finding(0, port=443, family="Alpha"),
        finding(9 * HOUR, resp_h="192.0.2.9", port=80, family="AlphaBot"),
    )
    assert len(desk.incidents()) == 1 and desk.told("cause") == ["new", "new behaviour"]


def test_behind_nat_two_families_are_two_incidents(desk):
    desk.find(finding(0, family="Alpha"), finding(1, resp_h="192.0.2.9", family="Beta"))
    assert sorted(each["family"] for each in desk.incidents()) == desk.told("family") == ["Alpha", "Beta"]


def test_verdicts_move_to_the_family_that_a_later_finding_names(desk):
    desk.find(finding(0, family="Alpha")).add([flow(n, resp_h="192.0.2.9") for n in (1, 2)])
    desk.find(finding(3, resp_h="192.0.2.9", family="Beta"))
    assert sorted((each["family"], each["flows"]) for each in desk.incidents()) == [("Alpha", 1), ("Beta", 2)]


def test_an_unrelated_destination_hours_later_is_an_incident_of_its_own(desk):
    desk.find(finding(0, port=443), finding(5 * HOUR, resp_h="192.0.2.9", port=443))
    assert len(set(desk.told("incident"))) == 2


def test_a_finding_and_the_verdicts_on_its_flows_are_one_destination(desk):
    desk.find(finding(0, name="a.example")).add([flow(n, orig_bytes=10) for n in range(5)])
    desk.find(finding(0, name="a.example", flows=4, last_seen=MIDNIGHT + 9))
    ((destination,),) = (each["destinations"] for each in desk.wait(HOUR).incidents())
    assert [destination[key] for key in ("name", "flows", "sent_bytes")] == ["a.example", 5, 50]
    assert desk.sent() == [LOCAL]


def test_names_that_share_an_address_are_destinations_of_their_own(desk):
    (incident,) = desk.find(finding(0, name="a.example"), finding(1, name="b.example")).incidents()
    assert [each["name"] for each in incident["destinations"]] == ["a.example", "b.example"]


def test_a_scan_does_not_crowd_out_a_beacon_on_its_own_port(desk):
    scan = [flow(at, resp_h=f"100.64.{at // 250}.{at % 250}") for at in range(2 * HOUR)]
    desk.add(sorted([*scan, *beacon(HOUR, 2 * HOUR)], key=lambda row: row["ts"])).wait(3 * HOUR)
    assert desk.told("cause") == ["new", "worse", "more destinations"]
    assert desk.told("dest_ip")[-1] == "198.51.100.7"
    assert [each["flows"] for each in desk.incidents()] == [len(scan) + 6]


def test_destinations_are_bounded_and_their_flows_still_count(desk):
    desk.find(*(finding(n, name=f"n{n}.example") for n in range(3 * MAX_DESTINATIONS)))
    (incident,) = desk.incidents()
    assert (len(incident["destinations"]), incident["flows"]) == (MAX_DESTINATIONS, 3 * MAX_DESTINATIONS)


def test_an_incident_that_is_over_leaves_the_tracker_and_stays_stored(desk):
    (incident,) = desk.add(beacon(0, HOUR + 1)).incidents()
    assert desk.wait(3 * DAY).incidents() == [incident] and desk.tracker.saved()["open"].is_empty()


def test_an_infection_is_not_taken_into_a_false_incident_that_keeps_growing(desk):
    desk.find(*(finding(n * 900, name=f"n{n}.example", port=443) for n in range(8)))
    desk.find(finding(2 * HOUR, name="c2.example", port=443, family="Alpha"))
    assert len(desk.incidents()) == 2 and desk.told("family")[-1] == "Alpha"


def test_an_incidents_first_family_goes_out_at_once(desk):
    desk.find(finding(0, name="a.example", port=443), finding(9, name="b.example", port=443, family="Alpha"))
    assert len(desk.incidents()) == 1 and desk.told("family") == [None, "Alpha"]


def test_a_channel_that_resumes_does_not_overwrite_its_closed_incident(desk):
    desk.find(finding(0), finding(30, resp_h="192.0.2.1")).wait(HOUR).wait(3 * DAY).publish()
    desk.wait(4 * DAY).find(finding(0, last_seen=MIDNIGHT + 4 * DAY))
    assert sorted(len(incident["destinations"]) for incident in desk.incidents()) == [1, 2]

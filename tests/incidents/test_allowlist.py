import random
from ipaddress import IPv4Address, IPv6Address, ip_network

import polars as pl
import pytest

from tests.incidents.desk import HOUR, LOCAL, MIDNIGHT, OTHER_LOCAL, beacon, finding, flow, strangers
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.allowlist import Entry
from zeek_bridge.incidents.flow_filters import covers
from zeek_bridge.incidents.records import Destination
from zeek_bridge.service import steering
from zeek_bridge.store import allowlist


@pytest.mark.parametrize(("kind", "bits"), [(IPv4Address, 32), (IPv6Address, 128)])
def test_networks_match_as_the_standard_library_says(kind, bits):
    draw = random.Random(bits)

    def sparse():
        return sum(
            draw.choice([0, 0, draw.getrandbits(4), draw.getrandbits(16)]) << at for at in range(0, bits, 16)
        )

    for _ in range(60):
        base = sparse()
        network = ip_network((kind(base), draw.randint(0, bits)), strict=False)
        addresses = [kind(base ^ (sparse() >> draw.randint(0, bits))) for _ in range(40)]
        addresses += [network[0], network[-1], IPv4Address("10.0.0.1"), IPv6Address("::1")]
        flows = pl.DataFrame({"orig_h": map(str, addresses), "end": 0.0})
        covered = flows.select(covers(Entry(source=str(network), reason=""))).to_series()
        assert covered.to_list() == [address in network for address in addresses], network


def test_allowed_flows_raise_nothing_and_are_counted(desk):
    desk.allow(source="100.64.0.0/10")
    assert desk.add([*strangers(30), flow(1, "192.0.2.1", resp_bytes=1)]).counts()["incidents"] == 1
    assert allowlist.entries(desk.db)[0].flows == 30


def test_all_conditions_must_hold(desk):
    desk.allow(destination="198.51.100.0/24", port=443, service="SSL")
    covered = {"resp_p": 443, "service": "quic,ssl"}
    changes = [
        {},
        {"resp_h": "198.51.101.7"},
        {"resp_p": 444},
        {"service": None},
        {"service": "ssl2"},
        {"proto": 1},
    ]
    rows = [flow(0, f"10.0.0.{n}", **covered | change) for n, change in enumerate(changes)]
    desk.add(rows)
    assert sorted(each["orig_h"] for each in desk.incidents()) == [f"10.0.0.{n}" for n in range(1, 6)]
    (entry,) = allowlist.entries(desk.db)
    shown = [Destination(flow=row, suspicion=1, first_seen=0, last_seen=0) for row in rows]
    assert list(map(entry.matches, shown)) == [True] + [False] * 5


def test_a_stored_incident_is_hidden_only_if_nothing_else_is_in_it(desk):
    noise = [flow(at, host, resp_p=443) for at in range(3000) for host in (LOCAL, OTHER_LOCAL)]
    desk.add([*noise[:3000], flow(1500, resp_p=23), *noise[3000:]]).publish()
    id = desk.allow(port=443)
    assert [incident["orig_h"] for incident in desk.incidents()] == [LOCAL]
    steering.disallow(desk, id)
    assert len(desk.incidents()) == 2


def test_a_hidden_incident_returns_with_a_flow_that_is_not_allowed(desk):
    desk.add([flow(0)]).publish().allow(port=4444)
    assert not desk.add([flow(1)]).incidents()
    assert len(desk.add([flow(2, resp_p=23)]).incidents()) == 1


def test_an_entry_covers_only_flows_from_before_it_expires(desk):
    desk.allow(source=LOCAL, expires_at=MIDNIGHT + HOUR)
    assert desk.add(beacon(0, 2 * HOUR)).incidents()[0]["first_seen"] == MIDNIGHT + HOUR


def test_a_signature_hides_the_incidents_that_only_allowed_signatures_hit(desk):
    desk.allow(signature_id=7)
    rows = [flow(0, f"10.0.0.{n}") for n in range(3)]
    desk.add(rows).alert(rows[0], 7).alert(rows[1], 7).alert(rows[1], 8)
    assert desk.sent() == ["10.0.0.1", "10.0.0.2"]
    assert len(desk.alert(rows[0], 8).incidents()) == 3


def test_a_signature_covers_no_channel_that_it_did_not_hit(desk):
    desk.allow(signature_id=7)
    desk.add([flow(0)]).alert(flow(0), 7).add([flow(60, resp_h="192.0.2.9")])
    assert desk.told("dest_ip") == ["192.0.2.9"]


def test_a_name_covers_the_names_below_it_and_the_verdicts_on_their_flows(desk):
    desk.allow(destination="*.Shop.Example.")
    desk.find(finding(0, name="cdn.shop.example")).add(beacon(60, 2 * HOUR))
    assert desk.sent() == []
    desk.find(
        finding(2 * HOUR, name="myshop.example"), finding(2 * HOUR, OTHER_LOCAL, name="shop.example.net")
    )
    assert desk.sent() == [LOCAL, OTHER_LOCAL]


def test_do_not_learn_still_reports(desk):
    desk.allow(source=LOCAL, no_report=False, no_learn=True)
    assert desk.add([flow(0)]).sent() == [LOCAL]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"reason": "x"}, "say what to allow"),
        ({"port": 1, "reason": " "}, "--reason"),
        ({"source": "10.1.2.3/8", "reason": "x"}, "host bits"),
        ({"source": "", "port": 1, "reason": "x"}, "give an address"),
        ({"destination": "com", "reason": "x"}, "no address, network or name"),
        ({"destination": "https://shop.example/a", "reason": "x"}, "no address, network or name"),
        ({"destination": "192.0.2.300", "reason": "x"}, "give an address"),
        ({"destination": "shop.example", "no_learn": True, "reason": "x"}, "not a name"),
        ({"service": ".*", "reason": "x"}, "service names"),
    ],
)
def test_an_entry_that_might_surprise_is_refused(desk, entry, cause):
    with pytest.raises(UserError, match=cause):
        allowlist.add(desk.db, Entry(**entry))

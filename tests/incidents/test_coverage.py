"""Nothing hides: a label or an allowance covers what the analyst saw, and no more."""

import random

import pytest

from tests.incidents.desk import DAY, HOUR, LOCAL, OTHER_LOCAL, Desk, beacon, finding, flow
from zeek_bridge.incidents.dispatch import UPDATE_EVERY_S
from zeek_bridge.service import steering
from zeek_bridge.triage.labels import guidance


def test_a_label_of_normal_covers_its_channels_for_as_long_as_it_stands(desk):
    id = desk.add([flow(0)]).incidents()[0]["id"]
    assert [each["destination"] for each in desk.label("normal", id)["covers"]] == ["198.51.100.7"]
    assert not desk.add([*beacon(600, 2 * HOUR), *beacon(3 * DAY, 3 * DAY + HOUR)]).incidents()
    assert desk.sent() == [LOCAL]
    steering.undo_labels(desk, [id])
    assert len(desk.incidents()) == 2
    assert desk.add(beacon(3 * DAY + HOUR, 3 * DAY + 3 * HOUR)).told("cause")[:2] == ["new", "new"]


def test_it_covers_no_other_host_server_port_or_name(desk):
    desk.label("normal", desk.find(finding(0, name="a.example")).incidents()[0]["id"])
    desk.find(finding(1, name="www.a.example", resp_h="192.0.2.1")).add([flow(2)])
    assert len(desk.sent()) == 1
    desk.find(finding(3, OTHER_LOCAL, name="a.example"), finding(4, name="b.example"))
    desk.add([flow(5, resp_p=23), flow(6, resp_h="192.0.2.9")]).wait(HOUR)
    shown = {each["orig_h"]: len(each["destinations"]) for each in desk.incidents()}
    assert shown == {LOCAL: 3, OTHER_LOCAL: 1}


def test_a_destination_that_no_event_has_named_is_not_dismissed_with_its_incident(desk):
    id = desk.find(finding(0), finding(5, resp_h="192.0.2.9")).incidents()[0]["id"]
    assert [each["destination"] for each in desk.label("normal", id)["not_covered"]] == ["192.0.2.9"]
    assert desk.wait(HOUR).told("dest_ip")[1:] == ["192.0.2.9"]
    assert desk.incidents()[0]["standing"] == "labelled normal in part"


def test_the_trainer_is_told_the_labelled_channels(desk):
    first, second = finding(0, name="a.example"), finding(0, OTHER_LOCAL)
    ids = {each["orig_h"]: each["id"] for each in desk.find(first, second).incidents()}
    desk.label("normal", *ids.values())
    desk.label("attack", first.channel.flow["uid"])
    assert sorted(guidance(desk.db).channels, key=lambda pair: pair[1]) == [
        (second.channel, False),
        (first.channel, True),
    ]
    assert [each["orig_h"] for each in desk.incidents()] == [LOCAL]


def named_in(events):
    """Pairs of host and destination address."""
    pairs = set()
    for event in events:
        told = event["zeek_bridge"]
        pairs |= {(event["src_ip"], each["address"]) for each in told["destinations"]}
        for other in told.get("others", ()):
            pairs |= {(other["src_ip"], to) for to in (other["dest_ip"], *other.get("also_to", ()))}
    return pairs


@pytest.mark.parametrize("seed", range(12))
def test_after_any_history_an_attack_on_a_destination_that_nothing_covers_is_sent(tmp_path, seed):
    draw, desk, now = random.Random(seed), Desk(tmp_path, budget=1 + seed % 3), 0
    hosts, servers = [f"10.0.0.{n}" for n in range(1, 6)], [f"192.0.2.{n}" for n in range(1, 7)]
    due = {}

    def attack(host, server, name):
        port = draw.choice([80, 443, 4444])
        if draw.random() < 0.5:
            desk.find(finding(now, host, server, port, name, draw.choice([None, "Alpha", "Beta"])))
        else:
            rows = [flow(now + n / 10, host, resp_h=server, resp_p=port) for n in range(3)]
            desk.add(rows, suspicion=draw.choice([0.6, 1]))
            if server in servers:
                desk.alert(rows[0], draw.choice([7, 8]))

    for step in range(60):
        now += draw.choice([1, 1, 60, 60, 900, 2 * HOUR, DAY])
        desk.wait(now)
        server, listed = draw.choice(servers), [each["id"] for each in desk.incidents()]
        named = named_in(desk.events)
        assert not [pair for pair, at in due.items() if at <= now and pair not in named]
        action = draw.choice(["known", "known", "fresh", "fresh", "label", "allow", "restart"])
        if action == "known":
            attack(draw.choice(hosts), server, draw.choice([None, "known.example"]))
        elif action == "fresh":
            pair = draw.choice(hosts), f"203.0.113.{step}"
            attack(*pair, draw.choice([None, f"fresh{step}.example"]))
            due[pair] = now + 2 * UPDATE_EVERY_S + 1  # It may wait for an update, and then for its group.
        elif action == "label" and listed:
            desk.label(draw.choice(["normal", "normal", "attack"]), draw.choice(listed))
        elif action == "allow":
            desk.allow(
                **draw.choice(
                    [{"destination": server}, {"destination": "known.example"}, {"signature_id": 7}]
                )
            )
        elif action == "restart":
            desk.restart()
    assert due and due.keys() <= named_in(desk.wait(now + 2 * HOUR).publish().events)

from ipaddress import ip_address

import polars as pl
import pytest

from zeek_bridge.evaluation.traffic import DAY, HOUR, START, TRUTH, World, busy, demo, year
from zeek_bridge.evaluation.traffic.behaviours import NTP
from zeek_bridge.evaluation.traffic.hosts import Hosts
from zeek_bridge.evaluation.traffic.streams import Stream
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, FLOWS

TUPLE = ["orig_h", "orig_p", "resp_h", "resp_p", "proto"]


def with_truth(chunk):
    return chunk.flows.join(chunk.truth, on="uid", validate="1:1", maintain_order="left")


@pytest.fixture(scope="module")
def story():
    return demo()


@pytest.fixture(scope="module")
def office(story):
    return story.world.whole()


def test_chunks_keep_the_contract(office):
    assert [frame.schema for frame in office[:4]] == [FLOWS, TRUTH, ALERTS, ACTIVITY]
    assert office.flows["uid"].equals(office.truth["uid"])
    assert sum(office.flows[:, :8].null_count().row(0)) == 0
    assert office.alerts["ts"].is_sorted() and office.activity["ts"].is_sorted()


def test_a_seed_repeats_and_another_differs():
    first, again, other = (busy(3000, 100, seed=seed).whole() for seed in (1, 1, 2))
    assert all(a.equals(b) for a, b in zip(first[:4], again[:4], strict=True))
    assert set(first.flows["uid"]).isdisjoint(other.flows["uid"])


def test_rows_come_when_flows_end_not_when_they_begin(office):
    ends = office.flows["ts"] + office.flows["duration"].fill_null(0)
    assert (ends.cum_max() - ends).max() <= 300
    assert (office.flows["ts"].cum_max() - office.flows["ts"]).max() > 600


def test_addresses_are_reserved_and_spelled_as_zeek_would(office):
    addresses = {text: ip_address(text) for text in {*office.flows["orig_h"], *office.flows["resp_h"]}}
    assert {address.version for address in addresses.values()} == {4, 6}
    assert all(str(address) == text and not address.is_global for text, address in addresses.items())
    with pytest.raises(ValueError, match="reserved"):
        Hosts("192.0.2.200", 100)


def test_truth_marks_exactly_the_flows_whose_alerts_teach(office):
    alerts = Policy.load().judge(office.alerts)
    hit = alerts.join_asof(
        office.flows.sort("ts"),
        on="ts",
        by_left=["src_ip", "src_port", "dest_ip", "dest_port", "proto"],
        by_right=TUPLE,
        check_sortedness=False,
    )
    assert hit["uid"].null_count() == 0 and not hit["teaches"].all()
    alerted = office.truth.filter(alerted=1)
    assert set(hit.filter("teaches")["uid"]) == set(alerted["uid"])
    assert 0 < len(alerted.filter(label="normal")) < 0.001 * len(office.truth)


def test_people_keep_office_hours_and_work_in_bursts(office):
    web = with_truth(office).filter(label="normal", service="ssl")
    hours = web["ts"] % DAY // HOUR
    assert (hours == 10).sum() > 3 * (hours == 2).sum()
    episodes = web.group_by("orig_h", "resp_h", "resp_p", pl.col("ts") // 600).len()["len"]
    assert episodes.mean() > 2 and episodes.max() > 15


def test_the_demo_unfolds_as_its_story_says(story, office):
    attacks = with_truth(office).filter(label="attack", service="ssl")
    infections = (story.earlier, story.first, story.second)
    assert set(attacks["orig_h", "resp_h"].rows()) == {(each.host, each.server) for each in infections}
    hits = office.alerts.filter(signature_id=story.signature.signature_id)
    assert set(hits["src_ip"]) == {story.first.host}
    assert story.earlier.until < story.first.since < story.reviewed_at < hits["ts"].min() < story.second.since


def test_busy_has_the_size_it_was_asked_for():
    flows = with_truth(busy(300_000, 75_000).whole())
    assert len(flows) == pytest.approx(300_000, rel=0.02)
    assert flows["orig_h"].n_unique() == pytest.approx(75_000, rel=0.02)
    assert flows["alerted"].mean() == pytest.approx(0.01, rel=0.25)
    assert (flows["label"] == "attack").mean() == pytest.approx(0.03, rel=0.2)


def test_busy_options():
    chunk = busy(20_000, 50, ipv6_share=1, long_histories=True, scan=7001, storm=60_000).whole()
    flows = with_truth(chunk)
    assert flows.filter(family="wide-scan")["resp_h"].n_unique() == 7001
    assert len(chunk.alerts) == pytest.approx(60_000, rel=0.5)
    normal = flows.filter(label="normal")
    assert normal["orig_h"].str.contains(":").all() and normal["orig_h"].n_unique() < 65
    assert normal["history"].n_unique() > 3000
    assert busy(50_000, alerted=0.3).whole().truth["alerted"].mean() == pytest.approx(0.3, rel=0.2)


def test_a_second_log_continues_the_first():
    world = busy(5000, 200, hours=1)
    first, second = world.whole().flows, busy(5000, 200, hours=1, start=world.end).whole().flows
    assert (first["ts"] + first["duration"]).max() <= world.end + 1e-6 <= second["ts"].min()
    assert set(first["uid"]).isdisjoint(second["uid"])
    assert len(set(first["orig_h"]) & set(second["orig_h"])) > 190


def test_a_year_brings_new_attacks_new_services_and_drift():
    flows = with_truth(year(300_000, attack_share=0.1).whole())
    flows = flows.with_columns(month=(pl.col("ts") - START) // (365 * DAY / 12))
    attacks, normal = flows.filter(label="attack"), flows.filter(label="normal")
    assert len(flows) >= 300_000 and len(attacks) == pytest.approx(30_000, rel=0.1)
    assert sorted(attacks.group_by("family").agg(pl.min("month"))["month"]) == list(range(12))
    assert 0.1 < attacks["alerted"].mean() < 0.4
    early, late = normal.filter(month=0), normal.filter(month=11)
    assert len(set(late["resp_p"]) - set(early["resp_p"])) >= 5
    web_sizes = [month.filter(service="ssl", resp_p=443)["orig_bytes"].median() for month in (early, late)]
    assert web_sizes[1] > 1.3 * web_sizes[0]


def test_a_world_may_be_quiet_for_whole_steps():
    clock = Stream(NTP, Hosts("10.0.0.1"), Hosts("192.0.2.1"), since=START + DAY, until=START + 2 * DAY)
    chunks = list(World((clock,), START, START + 4 * DAY, stats_interval_s=None))
    assert [len(chunk.flows) > 0 for chunk in chunks] == [False, True, False, False]
    assert all(chunk.activity.is_empty() and chunk.alerts.schema == ALERTS for chunk in chunks)

from collections import Counter

import numpy as np
import polars as pl
import pytest

from tests.features.rows import flow_rows
from tests.training.playing import alerts_on
from zeek_bridge.features.observer import Observer
from zeek_bridge.labels.matcher import Matcher
from zeek_bridge.labels.matching import alert_ids


def observed(flows):
    return Observer().observe_all(flows)[0], np.zeros(len(flows), np.uint8)


def admitted(matcher, alerts):
    matcher.add_alerts(alerts)
    return matcher.admit(np.inf)


def alert_at(ts, **changes):
    return alert_ids(alerts_on(flow_rows({"ts": ts} | changes)))


def test_a_reply_belongs_to_the_flow_and_another_sensors_alert_does_not():
    matcher = Matcher(Counter())
    matcher.add_flows(*observed(flow_rows({"ts": 100.0})))
    reply = {"orig_h": "10.0.0.2", "orig_p": 443, "resp_h": "10.0.0.1", "resp_p": 40000}
    assert admitted(matcher, alert_at(100.5, **reply))["uid"].to_list() == ["C0"]
    assert admitted(matcher, alert_at(100.5, sensor="branch")).is_empty()
    assert admitted(matcher, alert_at(100.5, proto=17)).is_empty()
    assert len(matcher.waiting()) == 2


@pytest.mark.parametrize(("began", "matches"), [(101.0, 1), (105.0, 0)])
def test_a_flow_may_begin_after_its_alert_only_by_clock_skew(began, matches):
    matcher = Matcher(Counter())
    admitted(matcher, alert_at(100.0))
    assert len(matcher.add_flows(*observed(flow_rows({"ts": began})))) == matches


@pytest.mark.parametrize("seed", range(20))
def test_any_order_of_arrival_ends_with_the_latest_flow_begun(seed):
    random = np.random.default_rng(seed)
    flows = flow_rows(*({"ts": 100.0 * i, "orig_p": int(random.integers(3))} for i in range(1, 13)))
    stamps = [
        (100.0 * random.integers(15) + random.choice([0.5, 50]), int(random.integers(3))) for _ in range(8)
    ]
    alerts = pl.concat([alert_at(ts, orig_p=port) for ts, port in stamps])
    matcher, found = Matcher(Counter()), {}
    for arrival in random.permutation(len(flows) + len(alerts)).tolist():
        is_flow = arrival < len(flows)
        matches = (
            matcher.add_flows(*observed(flows[arrival]))
            if is_flow
            else admitted(matcher, alerts[arrival - len(flows)])
        )
        found |= dict(matches[["alert", "uid"]].iter_rows())

    for alert, (ts, port) in zip(alerts["alert"], stamps, strict=True):
        begun = flows.filter(pl.col("ts") <= ts, orig_p=port)["uid"]
        assert found.get(alert) == (begun[-1] if len(begun) else None)


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
@pytest.mark.parametrize(("vlans", "uid"), [((10, 20), "C0"), ((20, 30), "C1")])
def test_an_alert_prefers_a_flow_on_its_own_vlan(vlans, uid, order):
    flows = flow_rows(
        *({"ts": 100.0 + 5 * i, "duration": 60.0, "vlan": vlan} for i, vlan in enumerate(vlans))
    )
    alert = alert_ids(alerts_on(flow_rows({"ts": 130.0})).with_columns(vlan=pl.lit(10, pl.UInt16)))
    for batches in ([flows], [flows[row] for row in order]):
        matcher = Matcher(Counter())
        admitted(matcher, alert)
        assert pl.concat(matcher.add_flows(*observed(part))["uid"] for part in batches)[-1] == uid


@pytest.mark.parametrize(("stamp", "uid"), [(0.0, "C0"), (1e9, "C0"), (500.5, "C1")])
def test_the_start_of_suricatas_flow_stands_in_for_a_time_that_is_astray(stamp, uid):
    matcher = Matcher(Counter())
    matcher.add_flows(*observed(flow_rows({"ts": 100.0}, {"ts": 500.0})))
    alert = alerts_on(flow_rows({"ts": stamp})).with_columns(flow_start=100.0)
    assert admitted(matcher, alert_ids(alert))["uid"].to_list() == [uid]

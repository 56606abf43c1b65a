import numpy as np
import polars as pl
import pytest

from tests.features.rows import UNANSWERED, flow_rows
from zeek_bridge.evaluation.traffic import busy
from zeek_bridge.features.context import Context
from zeek_bridge.features.direction import LocalNetworks
from zeek_bridge.features.observer import Describer, Observer, observe
from zeek_bridge.features.table import FEATURES, INDEX, Group, decode


def last_features(*changes):
    codes = Observer().observe_all(flow_rows(*changes))[0].features[-1]
    return dict(zip(INDEX, decode(codes).tolist(), strict=True))


def assert_about(features, **expected):
    assert {name: features[name] for name in expected} == pytest.approx(expected, rel=0.1, abs=0.2)


def test_a_flows_own_features_are_in_their_units():
    features = last_features({"duration": 2.0})
    assert_about(features, duration=2000, orig_bytes=200, orig_packet_size=80, byte_rate=330, port=443)
    flags = {each.name for each in FEATURES if not each.unit and features[each.name]}
    assert flags == {
        "tcp", "local_orig", "local_resp", "answered", "completed", "orig_syn", "resp_syn", "orig_fin",
        "resp_fin", "tls", "known_service",
    }  # fmt: skip


def test_icmp_has_a_type_and_no_port():
    assert_about(last_features({"proto": 1, "orig_p": 8, "resp_p": 3}), icmp_type=8, port=0)


def test_zeeks_word_on_what_is_local_outranks_the_private_ranges():
    features = last_features({"orig_h": "198.51.100.1", "local_orig": True, "local_resp": False})
    assert_about(features, local_orig=1, local_resp=0)


def test_addresses_source_ports_and_absolute_time_are_no_features():
    other = {"orig_h": "10.9.9.9", "resp_h": "192.168.3.3", "orig_p": 5, "ts": 1.7e9, "uid": "X"}
    assert last_features({}) == last_features(other)


def test_the_window_sums_each_direction_of_a_pair_for_15_seconds():
    back = {"ts": 1001.0, "orig_h": "10.0.0.2", "resp_h": "10.0.0.1", "orig_pkts": 50, "resp_pkts": 1}
    assert_about(last_features(back, {"ts": 1002.0}), sent_packets=6, received_packets=54, pair_syns=4)
    assert_about(last_features(back, {"ts": 1020.0}), sent_packets=5, received_packets=4, pair_syns=2)


def test_scans_show_as_fan_out_and_a_busy_service_as_fan_in():
    across = last_features(*(UNANSWERED | {"resp_h": f"10.0.1.{i}"} for i in range(100)))
    assert_about(across, fan_out=100, port_fan_out=0, host_failures=100)
    assert_about(last_features(*({"resp_p": i} for i in range(100))), fan_out=1, port_fan_out=99)
    assert_about(last_features(*({"orig_h": f"10.0.1.{i}"} for i in range(100))), fan_in=100, fan_out=1)


def test_a_beacon_is_regular():
    assert_about(last_features(*({"ts": 60.0 * i} for i in range(30))), channel_interval=60, channel_jitter=0)
    times = np.random.default_rng(0).exponential(60, 30).cumsum()
    assert last_features(*({"ts": ts} for ts in times))["channel_jitter"] > 30


def test_extreme_values_give_ordinary_codes():
    huge = dict.fromkeys(("orig_bytes", "orig_pkts", "orig_ip_bytes"), 2**62) | {
        "ts": 1e300,
        "duration": 1e300,
    }
    unset = dict.fromkeys(("duration", "orig_bytes", "orig_pkts", "history", "service", "conn_state"))
    codes = Observer().observe_all(flow_rows(huge, unset, {}))[0].features
    assert np.isfinite(decode(codes)).all() and (decode(codes) >= 0).all()


def test_sensors_do_not_share_context():
    flows = flow_rows(*({"sensor": "a"} for _ in range(9)), {"sensor": "b"})
    host_flows = [decode(part.features[-1])[INDEX["host_flows"]] for part in Observer().observe_all(flows)]
    assert host_flows == [9, 1]


def test_features_depend_neither_on_batch_cuts_nor_on_a_restart():
    flows = busy(30_000, 3_000, hours=1).whole().flows
    whole = Observer().observe_all(flows)[0].features
    context, parts = Context(), []
    for part in flows.iter_slices(7_001):
        parts.append(observe(*Describer().describe(part), context, LocalNetworks()).features)
        saved, context = context.saved(), Context()
        context.restore(saved)
    assert (np.vstack(parts) == whole).all()
    assert whole[:, [each.group is not Group.FLOW for each in FEATURES]].any(axis=0).all()


def test_a_flood_of_new_addresses_spares_an_established_host():
    flood = (
        flow_rows({})
        .select(pl.all().gather(np.zeros(1_000_000, int)))
        .with_columns(orig_h=pl.format("2001:db8::{}", pl.int_range(pl.len())), ts=pl.lit(1010.0))
    )
    observer = Observer()
    for flows in (flow_rows(*({} for _ in range(20))), flood, flow_rows({"ts": 1020.0})):
        features = observer.observe_all(flows)[0].features
    assert decode(features[0])[INDEX["host_flows"]] > 19

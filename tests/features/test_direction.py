import random
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import numpy as np
import polars as pl
import pytest

from tests.features.rows import flow_rows
from zeek_bridge.features.addresses import parse_addresses, within
from zeek_bridge.features.direction import LocalNetworks
from zeek_bridge.features.observer import Observer
from zeek_bridge.features.table import INDEX


def flow(orig, resp, stated=(False, False), **changes):
    return {"orig_h": orig, "resp_h": resp, "local_orig": stated[0], "local_resp": stated[1]} | changes


def browsing(host, stated=(False, False)):
    return [flow(host, f"{20 + number}.1.2.3", stated) for number in range(30)]


def directions(rows, observer=None, batch=1000):
    observer = observer or Observer()
    parts = [observer.observe_all(part)[0].features for part in flow_rows(*rows).iter_slices(batch)]
    return list(map(tuple, (np.vstack(parts)[:, [INDEX["local_orig"], INDEX["local_resp"]]] > 0).tolist()))


def test_addresses_are_parsed_as_the_standard_library_does():
    draw = random.Random(1)
    sparse = (sum(draw.choice([0, 0, 1, 0xABCD]) << 16 * place for place in range(8)) for _ in range(2000))
    addresses = [*(IPv4Address(draw.getrandbits(32)) for _ in range(500)), *map(IPv6Address, sparse)]
    texts = [text for address in addresses for text in (str(address), address.exploded.upper())]
    expected = [int(ip_address(text)) + (0xFFFF << 32) * ("." in text) for text in texts]
    assert [high << 64 | low for high, low in parse_addresses(pl.Series(texts)).tolist()] == expected


def test_text_that_is_no_address_is_in_no_network():
    texts = pl.Series(
        ["", "host", "1.2.3", "1.2.3.4.5", "256.1.1.1", "1:2:3", "1:" * 40, "fffff::", "é" * 99]
    )
    assert not parse_addresses(texts).any()
    assert not within(parse_addresses(texts), [ip_network("0.0.0.0/0")]).any()


@pytest.mark.parametrize("stated", [(False, False), (None, None)])
def test_a_private_address_is_local_when_the_log_places_neither_end(stated):
    rows = [flow("192.168.1.5", "192.0.2.1", stated), flow("2001:db8::1", "fd00::1", stated)]
    assert directions(rows) == [(True, False), (False, True)]


def test_zeeks_word_stands_where_it_places_an_end():
    assert directions([flow("10.0.0.1", "10.9.0.1", (True, False))]) == [(True, False)]


@pytest.mark.parametrize("batch", [1, 7, 1000])
def test_a_public_network_that_talks_to_the_internet_at_large_is_local(batch):
    later = [flow("20.1.2.3", "198.51.100.9"), flow("10.0.0.1", "198.51.100.200", (True, False))]
    rows, observer = [*browsing("198.51.100.7"), *later], Observer()
    found = directions(rows, observer, batch)
    assert found == directions(rows)
    assert found[-3:] == [(True, False), (False, True), (True, True)]
    assert observer.inferred_networks() == ["198.51.100.0/24"]


def test_an_ipv6_site_is_inferred_too():
    observer = Observer()
    directions([flow("2001:db8:7::5", f"2a0{number % 9}:{number}::1") for number in range(1, 30)], observer)
    assert observer.inferred_networks() == ["2001:db8:7::/48"]


def test_a_silent_host_that_is_probed_from_everywhere_is_local():
    probes = [flow(f"{n}.9.9.9", "192.0.2.80", resp_p=n, resp_pkts=0, resp_bytes=0) for n in range(11, 50)]
    assert directions(probes)[-1] == (False, True)


def test_neither_a_scanner_nor_a_popular_server_nor_a_floods_victim_is_local():
    scan = [flow("203.0.113.5", f"198.51.{number}.1") for number in range(200)]
    popular = [flow(f"198.51.{number}.1", "192.0.2.53") for number in range(200)]
    forged = [flow(f"{number}.9.9.9", "192.0.2.80", resp_pkts=0, resp_bytes=0) for number in range(11, 200)]
    observer = Observer()
    assert set(directions([*scan, *popular, *forged], observer)) == {(False, False)}
    assert observer.inferred_networks() == []


def test_the_setting_overrides_both_zeek_and_inference():
    rows = [
        *browsing("198.51.100.7", (True, False)),
        *browsing("198.51.101.7"),
        flow("10.0.0.1", "192.0.2.9"),
    ]
    found = directions(rows, Observer([ip_network("192.0.2.0/28")]))
    assert (set(found[:-1]), found[-1]) == ({(False, False)}, (True, True))


def test_rows_of_other_logs_are_placed_as_the_flows_were():
    flows, networks = flow_rows(flow("198.51.100.7", "192.0.2.1", (True, False))), LocalNetworks()
    networks.note_own(flows, Observer().observe_all(flows)[0].features)
    hosts = pl.Series(["198.51.100.8", "10.1.1.1", "192.0.2.1"])
    assert networks.contain(hosts).tolist() == [True, True, False]
    assert networks.contain(hosts, [ip_network("192.0.2.0/24")]).tolist() == [False, True, True]

"""What comes first in `review`, on a site that has had no alert and no lesson."""

import gzip
import importlib.util
import json
import random

import pytest

from tests.triage.office import DAY, HOUR, RESOLVER, START, Analyst, Office, places, workstations

HOSTS = workstations(12)
END = 2 * DAY
BEACONS = [(60, 0.0), (60, 0.5), (300, 0.2), (900, 0.5), (HOUR, 0.0), (HOUR, 0.5)]  # Seconds, and jitter.


def planted(office, hosts, start):
    """A beacon of each kind and two tunnels, each on a host of its own."""
    beacons = [
        (host, office.beacon(host, start, start + min(40 * interval_s, 14 * HOUR), interval_s, jitter))
        for host, (interval_s, jitter) in zip(hosts, BEACONS, strict=False)
    ]
    tunnels = [
        (host, office.tunnel(host, start, start + 1200, resolver))
        for host, resolver in zip(hosts[len(BEACONS) :], (RESOLVER, office.address()), strict=False)
    ]
    return beacons + tunnels


def reviewed(office, folder):
    analyst = Analyst(folder / "state").replay(office.write(folder / "zeek"))
    assert analyst.told("status")["records_read"].keys() == office.rows.keys()
    return analyst.told("review", "--limit", 0)


@pytest.mark.parametrize(
    "seed", [1, pytest.param(2, marks=pytest.mark.slow), pytest.param(3, marks=pytest.mark.slow)]
)
def test_beacons_and_tunnels_come_before_clocks_updates_and_keep_alives(tmp_path, seed):
    office = Office(seed).browsing(HOSTS, END).upkeep(HOSTS, END)
    hostile = planted(office, HOSTS[4:], DAY + 6 * HOUR)
    assert set(places(reviewed(office, tmp_path))[: len(hostile)]) == set(hostile)


def test_an_idle_connection_that_zeek_logs_in_pieces_is_long_lived_and_no_beacon(tmp_path):
    office = Office(1).browsing(HOSTS, END)
    server = office.address()
    for turn, at in enumerate(office.every(330, DAY, DAY + 9 * HOUR)):
        office.connect(at, HOSTS[0], server, 8883, sizes=(60, 60))
        office.rows["conn"][-1] |= {"id.orig_p": 50_000} | ({"history": "DdA"} if turn else {})
    [entry] = (each for each in reviewed(office, tmp_path) if each["destination"] == server)
    signs = entry["destinations"][0]["finding"]["channel"]["signs"]
    assert "long_lived" in signs and "regular" not in signs


def test_long_connections_and_bursts_of_failures_are_leads(tmp_path):
    office, at = Office(1).browsing(HOSTS, END), DAY + HOUR
    office.connect(at, HOSTS[0], office.address(), 4444, sizes=(90_000, 7000), lasts=5 * HOUR)
    for turn in range(60):
        office.look_up(at + turn, HOSTS[1], f"{office.word()}{turn}.com")
        office.connect(at + turn / 10, HOSTS[2], office.address(), 445, sizes=(0, 0))
    reasons = {each["orig_h"]: " ".join(each["reasons"]) for each in reviewed(office, tmp_path)[:3]}
    assert "stayed open" in reasons[HOSTS[0]]
    assert "do not exist" in reasons[HOSTS[1]]
    assert "with no answer" in reasons[HOSTS[2]]


@pytest.fixture(scope="module")
def sites(data):
    spec = importlib.util.spec_from_file_location("sites", data.parent / "sites.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def typed(names, kinds, cells):
    """A row of a TSV log, as JSON has it."""
    readers = dict.fromkeys(("time", "interval"), float) | dict.fromkeys(("count", "port"), int)
    readers |= {"bool": "T".__eq__, "vector[string]": lambda text: text.split(",")}
    return {
        name: readers.get(kind, str)(cell)
        for name, kind, cell in zip(names, kinds, cells, strict=True)
        if cell not in ("-", "(empty)")
    }


def real_office(sites, data, seed, infection=None):
    """The captures of ordinary traffic, begun over a day and a half, and perhaps an infection."""
    site, office, draw = sites.Site(), Office(seed), random.Random(seed)
    captures = sorted((data / "captures/background").glob("*.json.gz"))
    webs = [
        site.add_background(sites.load(path), START + draw.uniform(0, 12) * HOUR + number % 2 * DAY, number)
        for number, path in enumerate(draw.sample(captures, len(captures)), 1)
    ]
    flow = draw.choice(webs[0][len(webs[0]) // 2 :])
    if infection:
        site.infect(infection, flow[sites.ORIG], flow[sites.TS], False, "target")
    for log, fields in sites.LOGS.items():
        office.rows[log] = [typed(fields, fields.values(), row) for row in site.rows[log]]
    return office, flow[sites.ORIG]


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_over_real_traffic_at_most_one_entry_comes_before_generated_beacons(sites, data, tmp_path, seed):
    """The captures have a harmless program that polls a server of its own over TLS, just as these do."""
    office, _ = real_office(sites, data, seed)
    hostile = planted(office.browsing(HOSTS, END).upkeep(HOSTS, END), HOSTS[4:], DAY + 6 * HOUR)
    assert set(places(reviewed(office, tmp_path))[: len(hostile) + 1]) >= set(hostile)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_numinon_beacon_comes_first_over_real_traffic(sites, data, tmp_path, seed):
    numinon = sites.load(data / "captures/infections/numinon.json.gz")
    office, victim = real_office(sites, data, seed, numinon)
    first = reviewed(office, tmp_path)[0]["typical"]
    assert first["orig_h"] == victim and first["resp_h"] in sites.infrastructure(numinon)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_beacon_through_a_proxy_comes_first_over_real_traffic(sites, data, tmp_path, seed):
    office, _ = real_office(sites, data, seed)
    began = None
    for log in ("conn", "http", "ssl"):  # Its other two logs are of another capture.
        lines = gzip.decompress((data / f"all-logs/proxy-beacon/zeek/{log}.log.gz").read_bytes()).decode()
        table = [line.split("\t") for line in lines.splitlines()]
        header = [cells[1:] for cells in table if cells[0] in ("#fields", "#types")]
        rows = [typed(*header, cells) for cells in table if not cells[0].startswith("#")]
        began = began or rows[0]["ts"]
        office.rows[log] += [row | {"ts": row["ts"] - began + START + DAY} for row in rows]
    entries = reviewed(office, tmp_path)
    assert entries[0]["orig_h"] == "10.136.0.18", json.dumps(places(entries[:5]))

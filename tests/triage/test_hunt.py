"""`hunt` on an office where one invented family has been on four hosts."""

import csv
import io
import json
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tests.triage.office import DAY, HOUR, START, Analyst, Office, places, workstations
from zeek_bridge.channels import search
from zeek_bridge.errors import UserError
from zeek_bridge.logs import sources
from zeek_bridge.store.folder import StateFolder

HOSTS = workstations(12)
KNOWN, EARLY, LATE, SAME_SERVER = HOSTS[:4]
SIGNATURE = 9_000_001


def stamp(at):
    return datetime.fromtimestamp(START + at, UTC).isoformat()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hunt")
    office = Office(1).browsing(HOSTS, 2 * DAY).upkeep(HOSTS, 2 * DAY)
    (server, uid), (early, _), (late, _) = (
        office.implant(host, at) for host, at in ((KNOWN, DAY), (EARLY, 30), (LATE, DAY + 20 * HOUR))
    )
    office.https(5 * HOUR, SAME_SERVER, server)
    [hit] = (row for row in office.rows["conn"] if row["uid"] == uid)
    alert = {"signature_id": SIGNATURE, "signature": "SIM MALWARE Finch Checkin", "severity": 1}
    event = {"timestamp": stamp(DAY + 0.1), "event_type": "alert", "proto": "TCP"}
    event |= {"src_ip": KNOWN, "src_port": hit["id.orig_p"], "dest_ip": hit["id.resp_h"], "dest_port": 80}
    event |= {"alert": alert | {"category": "A Network Trojan was detected"}}
    (folder / "eve.json").write_text(json.dumps(event) + "\n")
    zeek = office.write(folder / "zeek")
    Analyst(folder / "state").replay(zeek, "--eve", folder / "eve.json")
    victims = {(EARLY, early), (LATE, late), (SAME_SERVER, server)}
    return SimpleNamespace(folder=folder, zeek=zeek, uid=uid, server=server, victims=victims, office=office)


@pytest.fixture
def analyst(site, tmp_path):
    return Analyst(shutil.copytree(site.folder / "state", tmp_path / "state"))


@pytest.fixture
def stranger(tmp_path):
    """Has a state that has read nothing."""
    with StateFolder(tmp_path / "empty", create=True) as folder:
        return Analyst(folder.path)


def close(entries):
    return {each["orig_h"]: each for each in entries if each["suspicion"] >= 0.5}


def test_a_uid_that_only_the_archives_know_finds_earlier_and_later_victims_alike(site, stranger):
    entries = stranger.told("hunt", "--like", site.uid, "--zeek", site.zeek, "--limit", 0)
    found = close(entries)
    assert set(places(found.values())) == site.victims == set(places(entries[:3]))
    assert (KNOWN, site.server) not in places(entries)
    assert min(found[EARLY]["suspicion"], found[LATE]["suspicion"]) > 0.9
    assert (found[EARLY]["first_seen"], found[EARLY]["last_seen"]) == pytest.approx(
        (START + 30, START + 630.3), abs=0.1
    )
    assert found[EARLY]["flows"] == 3 and "user agent" in found[EARLY]["reasons"][0]
    assert "same destination" in found[SAME_SERVER]["reasons"][0]


@pytest.mark.parametrize("kind", ["host", "incident", "entry", "signature"])
def test_whatever_the_state_knows_can_be_the_example(site, analyst, kind):
    def id_in(command):
        return next(each["id"] for each in analyst.told(command) if each["orig_h"] == KNOWN)

    words = {
        "host": ["--like", KNOWN],
        "incident": ["--like", id_in("incidents")],
        "entry": ["--like", id_in("review")],
        "signature": ["--signature", SIGNATURE],
    }
    assert (
        set(places(close(analyst.told("hunt", *words[kind], "--zeek", site.zeek)).values())) == site.victims
    )


def test_a_period_keeps_what_was_active_in_it_wherever_the_example_lies(site, stranger):
    def hosts(*period):
        return set(close(stranger.told("hunt", "--like", site.uid, "--zeek", site.zeek, *period)))

    assert hosts("--until", stamp(HOUR)) == {EARLY}
    assert hosts("--since", stamp(500), "--until", stamp(DAY)) == {EARLY, SAME_SERVER}
    assert hosts("--since", stamp(DAY + HOUR)) == {LATE}


def test_every_host_of_an_outbreak_is_found_however_many_use_the_server(tmp_path, stranger):
    office, hosts = Office(2).browsing(HOSTS, 6 * HOUR), workstations(60)
    uids = [office.https(300 * turn, host, "plain-looking.com") for turn, host in enumerate(hosts, 1)]
    entries = stranger.told(
        "hunt", "--like", uids[-1], "--zeek", office.write(tmp_path / "zeek"), "--limit", 0
    )
    assert set(close(entries)) == set(hosts[:-1])


def test_hourly_archives_and_few_candidates_give_the_same_victims(site, stranger, tmp_path, monkeypatch):
    for hour in range(0, 49, 6):
        part = Office(0)
        for log, rows in site.office.rows.items():
            ended = ((row, row["ts"] + row.get("duration", 0) - START) for row in rows)
            if own := [row for row, at in ended if hour <= at / HOUR < hour + 6]:
                part.rows[log] = own
        part.write(tmp_path / "archives" / f"{hour:02}")
    monkeypatch.setattr(search, "MAX_CANDIDATES", 3)
    monkeypatch.setattr(sources, "MAX_BLOCKS", 1)
    entries = stranger.told("hunt", "--like", site.uid, "--zeek", tmp_path / "archives", "--limit", 0)
    assert set(places(entries[:3])) == site.victims and len(entries) <= 6


def test_it_takes_no_lock_and_changes_nothing_that_is_learned(site, analyst):
    def contents():
        with StateFolder(analyst.state) as folder:
            rows = [line for line in folder.db.iterdump() if not line.startswith('INSERT INTO "hunted"')]
        return rows, {path: path.read_bytes() for path in analyst.state.glob("*/*")}

    before = contents()
    with StateFolder(analyst.state) as daemon:
        daemon.lock()
        assert analyst.told("hunt", "--like", KNOWN, "--zeek", site.zeek)
    assert contents() == before


def test_an_entry_can_be_explained_and_labelled(site, stranger):
    printed = stranger.run("hunt", "--like", site.uid, "--zeek", site.zeek, "--csv", "--limit", 3).stdout
    [row] = (each for each in csv.DictReader(io.StringIO(printed)) if each["orig_h"] == EARLY)
    explained = stranger.run("explain", row["id"]).stdout
    assert "Finch/2.0" in explained and f"the traffic of {KNOWN} to {site.server}" in explained
    assert stranger.told("label", "attack", row["id"])["covers"][0]["destination"] == row["destination"]


def test_unknown_uids_are_named_and_left_out(site, stranger):
    done = stranger.run("hunt", "--like", site.uid, "--like", "Cnowhere", "--zeek", site.zeek)
    assert EARLY in done.stdout and "Left out 1 uid that these logs do not have: Cnowhere" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "say what to look for"),
        (["--like", "Cnowhere"], "no flow in these logs"),
        (["--like", "10.0.0.0/8"], "--like takes"),
        (["--like", HOSTS[9]], "holds no attacks"),
        (["--signature", 5], "holds no hits"),
        (["--like", KNOWN, "--since", "2026-02-01", "--until", "2026-01-01"], "must be before"),
        (["--like", KNOWN, "--zeek", "-"], "may be read twice"),
    ],
)
def test_what_cannot_be_hunted_is_refused_with_the_cause(site, analyst, words, message):
    with pytest.raises(UserError, match=message):
        analyst.run("hunt", *words, "--zeek", site.zeek)


def test_a_flow_within_the_site_is_no_example(tmp_path, stranger):
    office = Office(1)
    uid = office.connect(0, KNOWN, "10.0.2.2", 445)
    with pytest.raises(UserError, match="to an outside server"):
        stranger.run("hunt", "--like", uid, "--zeek", office.write(tmp_path / "zeek"))


def test_a_confirmed_entry_is_exported_until_it_is_dismissed(site, analyst, tmp_path):
    entry = close(analyst.told("hunt", "--like", KNOWN, "--zeek", site.zeek))[EARLY]
    analyst.run("label", "attack", entry["id"])
    analyst.run("export", "--to", tmp_path)
    intel = tmp_path / "zeek-bridge.intel"
    assert entry["destination"] in intel.read_text() and entry["typical"]["resp_h"] in intel.read_text()
    analyst.run("label", "normal", entry["id"])
    analyst.run("export", "--to", tmp_path)
    assert entry["destination"] not in intel.read_text()


def test_a_state_among_the_logs_draws_no_warning(site, analyst, caplog):
    assert close(analyst.told("hunt", "--like", KNOWN, "--zeek", site.folder)) and not caplog.records


def test_explaining_a_server_names_the_incidents_that_it_is_in(analyst):
    [incident] = (each for each in analyst.told("incidents") if each["orig_h"] == KNOWN)
    assert incident["id"] in analyst.run("explain", incident["destinations"][0]["address"]).stdout

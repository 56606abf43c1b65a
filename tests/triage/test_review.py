"""How leads are kept, grouped, listed and labelled."""

import csv
import io
import subprocess
import sys

import pytest

from tests.incidents.desk import DAY, MIDNIGHT, finding
from tests.triage.office import HOUR, Analyst, Office, places, workstations
from zeek_bridge.store import leads
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.triage.review import find, review

HOSTS = workstations(8)
HOST, OTHER = HOSTS[:2]


@pytest.fixture
def folder(tmp_path):
    with StateFolder(tmp_path / "state", create=True) as folder:
        yield folder


@pytest.fixture
def analyst(folder):
    return Analyst(folder.path)


def store(folder, *findings):
    new = leads.NewLeads()
    new.add(findings)
    new.save(folder)


def lead(at, name, suspicion, host=HOST, **more):
    return finding(at, host, name=f"{name}.example", suspicion=suspicion, **more)


def names(folder):
    return [
        [each.channel.destination.split(".")[0] for each in entry.findings] for entry in review(folder.db)
    ]


@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 0, 1)])
def test_a_channel_keeps_its_highest_suspicion_and_its_latest_totals(folder, order):
    told = lead(0, "a", 0.8, reasons=["strong"]), lead(0, "a", 0.3, flows=40, last_seen=MIDNIGHT + HOUR)
    for place in order:
        store(folder, told[place])
    [kept] = leads.leads(folder.db)
    assert (kept.suspicion, kept.reasons) == (0.8, ["strong"])
    assert (kept.channel.flows, kept.at) == (40, MIDNIGHT + HOUR)


def test_channels_are_one_entry_if_they_are_near_in_time_or_share_a_destination_or_a_rare_trait(folder):
    agent = {"keys": {"user agent": 7}, "signs": ["rare_agent"]}
    store(
        folder,
        lead(0, "first", 0.6, **agent),
        lead(HOUR - 1, "near", 0.5),
        lead(DAY, "first", 0.4, port=80),
        lead(2 * DAY, "alike", 0.3, **agent),
        lead(2 * HOUR - 2, "chained", 0.2),
        lead(3 * DAY, "common", 0.1, keys=agent["keys"]),
        lead(0, "elsewhere", 0.05, OTHER),
    )
    assert names(folder) == [["first", "near", "first", "alike"], ["chained"], ["common"], ["elsewhere"]]


def test_several_odd_channels_add_up_but_many_faint_ones_do_not_pass_a_strong_one(folder):
    store(folder, lead(0, "a", 0.4), lead(9, "b", 0.4), lead(0, "single", 0.45, OTHER))
    store(folder, *(lead(0, f"faint{number}", 0.1, HOSTS[2]) for number in range(40)))
    first, second, third = review(folder.db)
    assert first.suspicion == pytest.approx(1 - 0.6 * 0.8)
    assert (second.channel.host, third.channel.host) == (OTHER, HOSTS[2])


def test_one_destination_on_many_hosts_does_not_fill_the_list(folder, analyst):
    store(folder, *(lead(0, "wide", 0.9, host) for host in HOSTS[1:]), lead(0, "lone", 0.2))
    first, second, *others = analyst.told("review", "--limit", 0)
    assert second["destination"] == "lone.example"
    assert first["also_on"] == [each["orig_h"] for each in others] and len(others) == 6


def test_leads_last_seven_days_by_their_own_sensors_clock(folder):
    store(folder, lead(0, "old", 0.9), lead(2 * DAY, "new", 0.5), lead(0, "behind", 0.4, sensor="b"))
    leads.expire(folder.db, {})
    assert len(names(folder)) == 3
    leads.expire(folder.db, {"": MIDNIGHT + 8 * DAY, "b": MIDNIGHT + DAY})
    assert names(folder) == [["new"], ["behind"]]


def test_neither_one_host_nor_one_destination_displaces_the_others(folder, monkeypatch):
    monkeypatch.setattr(leads, "MAX_LEADS", 2 * leads.MAX_ALIKE + 1)
    store(folder, lead(0, "faint", 0.2, OTHER), lead(0, "fainter", 0.1, OTHER))
    store(folder, *(lead(0, f"n{number}", 0.9) for number in range(300)))
    store(folder, *(lead(0, "wide", 0.9, f"10.9.0.{number}") for number in range(250)))
    kept = [each.channel.destination for each in leads.leads(folder.db)]
    assert len(kept) == leads.MAX_LEADS and "faint.example" in kept


def test_a_label_covers_only_the_channels_that_were_listed(folder, analyst):
    store(folder, lead(0, "seen", 0.5), lead(9, "too", 0.4))
    [entry] = analyst.told("review")
    store(folder, lead(60, "later", 0.9))
    assert analyst.told("label", "normal", entry["id"])["changed"] == 1
    assert names(folder) == [["later"]]
    assert len(analyst.told("explain", entry["id"])["entry"]["destinations"]) == 2
    analyst.told("label", "--undo", entry["id"])
    assert names(folder) == [["later", "seen", "too"]]
    assert find(folder.db, entry["id"][:-4] + "0000") is None


def test_what_is_allowed_or_labelled_by_its_uid_leaves_the_list(folder, analyst):
    store(folder, lead(0, "a", 0.5), lead(DAY, "b", 0.4, resp_h="198.51.100.8"), lead(0, "a", 0.3, OTHER))
    analyst.told("allow", "--to", "a.example", "--reason", "ours")
    [entry] = analyst.told("review")
    assert analyst.told("explain", entry["typical"]["uid"])["finding"]["suspicion"] == 0.4
    analyst.told("label", "attack", entry["typical"]["uid"])
    assert analyst.told("review") == []


def test_the_csv_goes_back_in_with_a_label_column(folder, analyst, tmp_path):
    store(folder, lead(0, "a", 0.5), lead(DAY, "b", 0.4))
    header, first, second = analyst.run("review", "--csv").stdout.splitlines()
    (tmp_path / "labels.csv").write_text(f"{header},label\n{first},normal\n{second},\n")
    analyst.told("label", "--csv", tmp_path / "labels.csv")
    assert names(folder) == [["b"]]


def test_hostile_text_stays_text(folder, analyst):
    store(folder, lead(0, "=cmd\x1b[2J\u202e", 0.5, reasons=["\x1b]0;x\x07\nforged"]))
    [entry] = analyst.told("review")
    for words in (["review"], ["review", "--csv"], ["status"], ["explain", entry["id"]], ["explain", HOST]):
        printed = analyst.run(*words).stdout
        assert (
            "cmd" in printed and not {"\x1b", "\u202e", "\x07"} & set(printed) and "\nforged" not in printed
        )
    [row] = csv.DictReader(io.StringIO(analyst.run("review", "--csv").stdout))
    assert row["destination"].startswith("'=")


def test_review_needs_neither_the_lock_nor_a_heavy_library(folder):
    store(folder, lead(0, "a", 0.5))
    Analyst(folder.path).told("allow", "--port", 1, "--reason", "so that the list is read")
    folder.lock()
    program = (
        "import sys; from zeek_bridge.cli.app import app; app(sys.argv[1:], standalone_mode=False);"
        "assert not {'polars', 'numba', 'numpy'} & sys.modules.keys()"
    )
    done = subprocess.run(
        [sys.executable, "-c", program, "review", "--state", folder.path], capture_output=True, text=True
    )
    assert done.returncode == 0 and "a.example" in done.stdout, done.stderr


def test_an_entry_labelled_attack_teaches_and_the_next_victim_looks_like_it(tmp_path):
    first = Office(1).browsing(HOSTS, DAY)
    name, _ = first.implant(HOST, 20 * HOUR)
    analyst = Analyst(tmp_path / "state").replay(first.write(tmp_path / "first"))
    status = analyst.told("status")
    assert places(status["leads"])[0] == (HOST, name)
    assert any("known malware" in words for words in status["cannot_find"])
    assert any("DNS tunnels" in words for words in status["can_find"])
    assert name in analyst.run("report").stdout

    analyst.told("label", "attack", status["leads"][0]["id"])
    analyst.told("update")
    assert analyst.told("status")["lessons"]["labels"] == 1
    second = Office(2)
    name, _ = second.implant(OTHER, DAY + 600)
    [entry, *_] = analyst.replay(second.write(tmp_path / "second")).told("review")
    assert places([entry]) == [(OTHER, name)] and "analyst" in entry["looks_like"]
    assert entry["incidents"] and entry["incidents"][0] in [each["id"] for each in analyst.told("incidents")]


def test_status_names_the_logs_that_are_lacking(tmp_path):
    office = Office(1)
    office.connect(0, HOST, office.address(), 443)
    lacking = (
        Analyst(tmp_path / "state").replay(office.write(tmp_path / "zeek")).told("status")["cannot_find"]
    )
    assert all(any(f"no {log} log" in words for words in lacking) for log in ("dns", "ssl", "http"))

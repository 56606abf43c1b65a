"""Sites exchange members through the command line."""

import json
import zipfile

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from zeek_bridge.cli.app import app
from zeek_bridge.cli.cross_site import show_cross_site
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import DAY, HOUR, START, World, write_logs
from zeek_bridge.evaluation.traffic import behaviours as do
from zeek_bridge.evaluation.traffic.hosts import Hosts
from zeek_bridge.evaluation.traffic.streams import Signature, Stream
from zeek_bridge.evaluation.traffic.worlds import TROJAN
from zeek_bridge.model.imported import FIRST_WEIGHT
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.members import read_export, write_member
from zeek_bridge.triage.casefile import Casefile

SIGNATURE = Signature(9000001, "SIM MALWARE guessing", TROJAN, client_share=0.6)


def command(*words):
    arguments = [*map(str, words), "--json"]
    return json.loads(CliRunner().invoke(app, arguments, catch_exceptions=False).stdout)


def site(folder, seed, attack=do.SSH_GUESSING):
    users, servers = Hosts("10.0.0.10", 40), Hosts("198.18.0.1", 500)
    streams = (
        *(Stream(behaviour, users, servers, 2000) for behaviour in (do.WEB, do.DNS)),
        Stream(attack, Hosts("198.19.0.1", 5000), Hosts("10.0.1.5"), 3000, signatures=(SIGNATURE,)),
    )
    start = START + seed * DAY
    return write_logs(World(streams, start, start + 12 * HOUR, seed), folder)


def replay(logs, state):
    verdicts = state.with_suffix(".csv")
    command("replay", "--zeek", logs.zeek, "--eve", logs.eve, "--state", state, "--verdicts", verdicts)
    return pl.read_csv(verdicts).join(pl.read_csv(logs.truth), on="uid")


def model_in(state):
    with StateFolder(state) as folder:
        return Casefile(folder).model()


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sites")
    return {name: site(folder / name, seed) for seed, name in enumerate(("north", "south"))}


@pytest.fixture(scope="module")
def north(sites, tmp_path_factory):
    """A member trained on a state's evidence, in which 40% of the attackers drew no alert."""
    folder = tmp_path_factory.mktemp("north")
    replay(sites["north"], folder / "state")
    command("models", "--state", folder / "state", "--export", folder / "north.npz")
    return folder / "north.npz"


@pytest.fixture
def contrary(north, tmp_path):
    member = read_export(north.read_bytes(), north).member
    opposite = member.classifier._replace(values=-member.classifier.values)
    write_member(member._replace(name="tree", classifier=opposite), tmp_path / "contrary.npz")
    return tmp_path / "contrary.npz"


def test_an_imported_member_gives_verdicts_from_the_first_flow(sites, north, tmp_path):
    state = tmp_path / "new" / "state"
    assert command("models", "--state", state, "--import", north)["version"] == 1
    assert [each["version"] for each in command("models", "--state", state)] == [1]
    early = replay(sites["south"], state).filter(model_version=1)
    assert len(early) > 50 and set(early["label"]) == {"attack", "normal"}
    assert (early["verdict"] == early["label"]).mean() > 0.95


def test_own_labels_raise_a_good_members_say_and_remove_a_bad_one(sites, north, contrary, tmp_path):
    state = tmp_path / "state"
    command("models", "--state", state, "--import", north, "--import", contrary)
    replay(sites["south"], state)
    (member,) = model_in(state).imported
    assert member.name.startswith("north") and member.weight > 2 * FIRST_WEIGHT
    assert command("models", "--state", state)[-1]["imported"] == {member.name: round(member.weight, 2)}

    assert command("forget", "--state", state, "--signature", SIGNATURE.signature_id)["forgotten"]
    assert [each.name for each in model_in(state).imported] == [member.name]
    command("models", "--state", state, "--drop-imports")
    assert model_in(state).imported == ()


def test_imported_members_outlast_an_allowlist_entry_made_before_any_alert(sites, north, tmp_path):
    state = tmp_path / "state"
    command("models", "--state", state, "--import", north)
    command("replay", "--zeek", sites["south"].zeek, "--state", state)
    command("allow", "--from", "10.0.0.10", "--do-not-learn", "--reason", "a scanner", "--state", state)
    command("update", "--state", state)
    assert len(model_in(state).imported) == 1


def test_a_member_file_holds_no_flow_address_or_site_name(north):
    with np.load(north) as arrays:
        assert not [name for name in arrays if name.startswith("check") and arrays[name].size]
    with zipfile.ZipFile(north) as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    for text in ("10.0.", "198.1", "north"):
        assert text.encode() not in content and text.encode("utf-32-le") not in content


def test_a_member_is_trained_on_labelled_data_without_a_state(sites, tmp_path):
    data, state = sites["north"].zeek.parent, tmp_path / "state"
    assert command("models", "--state", state, "--export", tmp_path / "m", "--labelled", data)["f1"] > 0.95
    assert read_export((tmp_path / "m").read_bytes(), tmp_path / "m") and not state.exists()


def test_mistakes_are_named_and_leave_no_state(sites, north, tmp_path):
    mistakes = {
        "cannot read": ("--import", tmp_path / "missing.npz"),
        "not a member file": ("--import", north, "--import", sites["north"].truth),
        "each by another name": ("--import", north, "--import", north),
        "choose one of": ("--import", north, "--drop-imports"),
        "cannot write": ("--export", tmp_path / "missing" / "m.npz"),
        "needs a conn.log": ("--export", tmp_path / "m.npz", "--labelled", tmp_path),
    }
    for message, words in mistakes.items():
        with pytest.raises(UserError, match=message):
            command("models", "--state", tmp_path / "state", *words)
    assert not list(tmp_path.iterdir())


def test_evaluate_shows_what_travels_and_what_does_not(sites, tmp_path, capsys):
    odd = site(tmp_path / "odd", 2, attack=do.SERVICE_SCAN)
    folders = [logs.zeek.parent for logs in (sites["north"], sites["south"], odd)]
    results = command("evaluate", *(word for folder in folders for word in ("--cross-site", folder)))
    chosen = np.array([[c["f1"] for c in row["cells"]] for row in results["candidates"] if row["chosen"]])
    assert len(results["candidates"]) == 12 and (chosen.diagonal() > 0.95).all()
    assert chosen[0, 1] > 0.95 and results["ensemble"][0]["f1"] > 0.95
    assert results["without_own_member"][2]["f1"] == pytest.approx(min(chosen[:2, 2]), abs=0.05)
    first_day = results["first_day"][2]
    assert first_day["alone"]["reject_rate"] > first_day["with_imports"]["reject_rate"]
    show_cross_site(results)
    assert len(capsys.readouterr().out.splitlines()) == 1 + 12 + 5


def test_flows_that_two_data_sets_share_count_for_neither(sites, tmp_path):
    copy = site(tmp_path / "copy", 0)
    with pytest.raises(UserError, match=r"north: a member needs .* there are 0 and 0"):
        command("evaluate", "--cross-site", sites["north"].zeek.parent, "--cross-site", copy.zeek.parent)

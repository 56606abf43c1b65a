import csv
import io
import json
import shutil

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.incidents.desk import DAY, LOCAL, MIDNIGHT, OTHER_LOCAL, finding, flow
from tests.service.processes import RunningDaemon, incidents_in
from tests.service.worlds import evidence_in, replayed, small_world
from zeek_bridge.channels.findings import Alert, Likeness
from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import write_logs
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.incidents import confirmed_incidents
from zeek_bridge.triage.explain import explain


@pytest.fixture(scope="module")
def chunks():
    return list(small_world())


@pytest.fixture(scope="module")
def learned(tmp_path_factory, chunks):
    folder = tmp_path_factory.mktemp("learned")
    replayed(write_logs(chunks[:-3], folder), folder / "state")
    return folder / "state"


@pytest.fixture
def state(tmp_path, learned):
    return shutil.copytree(learned, tmp_path / "state")


@pytest.fixture
def run(tmp_path):
    def run(*words):
        arguments = [*map(str, words), "--state", str(tmp_path / "state")]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    return run


@pytest.fixture
def told(run):
    return lambda *words: json.loads(run(*words, "--json").stdout)


def by_flow_model(incidents):
    """The first that no channel's finding has a part in."""
    return next(each for each in incidents if not any(to["finding"] for to in each["destinations"]))


def test_incidents_are_ranked_and_filtered(state, told):
    listed = told("incidents", "--limit", 0)
    levels = [("low", "medium", "high", "critical").index(each["level"]) for each in listed]
    assert levels == sorted(levels, reverse=True) and len(set(levels)) > 1
    for options, wanted in [
        (["--model-only"], lambda each: not each["suricata_alerted"]),
        (["--alerted"], lambda each: each["suricata_alerted"]),
        (["--held"], lambda each: each["sent_at"] is None),
        (["--level", "High"], lambda each: each["level"] in ("high", "critical")),
        (["--from", "10.0.0.0/8"], lambda each: each["orig_h"].startswith("10.")),
        (["--until", "2001-01-01"], lambda each: False),
    ]:
        assert told("incidents", "--limit", 0, *options) == list(filter(wanted, listed))
    events = [event["zeek_bridge"] for event in incidents_in(state)]
    events = [event for event in events if event["cause"] != "daily summary"]
    sent = {each["incident"] for event in events for each in (event, *event.get("others", ()))}
    assert sent == {each["id"] for each in listed if each["sent_at"]}


def test_an_incident_is_explained_by_the_version_that_judged_it(state, told, run):
    incident = by_flow_model(told("incidents"))
    explained = told("explain", incident["id"])
    assert explained["verdict"] == "attack" and explained["model_version"] == explained["judged_by"]
    assert explained["features"][0]["weight"] > 0 and len(explained["votes"]) >= 3
    assert explained["teachers"][0]["signature_id"] in evidence_in(state).hits["signature_id"]
    assert told("explain", explained["uids"][0])["part_of"] == incident["id"]
    assert explained["features"][0]["meaning"] in run("explain", incident["id"]).stdout


def test_the_version_in_use_stands_in_for_one_that_is_gone(state, told, run):
    with StateFolder(state) as folder:
        for version in folder.model_versions()[:-1]:
            folder.model_file(version).unlink()
    oldest = min(told("incidents", "--limit", 0), key=lambda each: each["last_seen"])
    assert "which is no longer stored" in run("explain", oldest["id"]).stdout


def test_a_recent_flow_is_explained_and_an_unknown_one_is_not(state, chunks, told, run):
    uid = chunks[-4].truth.filter(label="normal")["uid"][-1]
    assert told("explain", uid)["verdict"] != "attack"
    assert "Normal traffic here" in run("explain", uid).stdout
    with pytest.raises(UserError, match="no flow that was kept"):
        run("explain", "CNeverSeen")


def test_a_label_outranks_suricata_and_can_be_undone(state, told):
    incident = by_flow_model(told("incidents", "--alerted"))
    uid = incident["typical"]["uid"]
    assert told("label", "normal", incident["id"], "--reason", "our own scanner")["changed"] == 1
    assert incident["id"] not in [each["id"] for each in told("incidents")]
    assert [each["reason"] for each in told("label")] == ["our own scanner"]

    def verdict_after_update():
        assert told("update")["changed"]
        with StateFolder(state) as folder:
            folder.model_file(told("explain", uid)["judged_by"]).unlink(missing_ok=True)
        return told("explain", uid)["verdict"]

    assert verdict_after_update() == "normal"
    told("label", "--undo", incident["id"])
    assert verdict_after_update() == "attack"
    assert by_flow_model(told("incidents", "--alerted")) == incident


def test_a_sheet_labels_what_is_kept_and_names_the_rest(state, tmp_path, told, run):
    id, uid = told("incidents")[0]["id"], evidence_in(state).sample["uid"][0]
    (tmp_path / "labels.csv").write_text(f"uid,label\n{id},attack\n{uid},normal\nCNeverSeen,attack\n")
    result = run("label", "--csv", tmp_path / "labels.csv")
    assert result.exit_code == 1 and "Stored 2 labels" in result.stdout and "CNeverSeen" in result.stderr
    assert told("explain", uid)["label"] == "normal"
    with StateFolder(state) as folder:
        assert [each.id for each in confirmed_incidents(folder.db)] == [id]


def test_a_signature_that_is_not_learned_stops_teaching_until_its_entry_goes(state, told):
    signatures = evidence_in(state).hits["signature_id"].unique().to_list()
    before = told("incidents")
    ids = [
        told("allow", "--signature", each, "--do-not-learn", "--reason", "noisy")["id"] for each in signatures
    ]
    assert all(entry["evidence"] > 0 for entry in told("allow")) and told("incidents") == before
    assert told("update")["version"] == 0
    told("allow", "--remove", ids[0])
    assert set(told("update")["teachers"]) <= {str(signatures[0])} and told("status")["model_version"]


@pytest.mark.slow
def test_an_entry_applies_at_once_in_a_running_daemon(state, tmp_path, chunks, told):
    sent = incidents_in(state)
    with RunningDaemon(tmp_path) as daemon:
        for network in ("0.0.0.0/0", "::/0"):
            told("allow", "--from", network, "--for", "100000d", "--reason", "maintenance")
        assert told("incidents") == []
        before = daemon.status()
        logs = write_logs(chunks[-3:], tmp_path / "later")
        logs.zeek.rename(daemon.zeek)
        daemon.wait_to_reach(flows_read=before["flows_read"] + sum(len(each.truth) for each in chunks[-3:]))
        attacks = daemon.status()["flows_attack"] - before["flows_attack"]
        daemon.stop()
    assert sum(entry["flows"] for entry in told("allow")) == attacks > 0
    assert incidents_in(state) == sent


def test_log_text_stays_text_in_the_terminal_and_in_csv(desk, run, told):
    hostile = "=cmd|\x1b]0;x\x07[bold]\u202e\r\n\x9b"
    desk.add(
        [flow(0, hostile, resp_h=hostile, service=hostile, uid=hostile, sensor=hostile, local_orig=True)]
    ).publish()
    id = told("incidents")[0]["id"]
    shown = [run("incidents").stdout, run("explain", id).stdout]
    run("label", "attack", id, "--reason", hostile)
    run("allow", "--port", 1, "--reason", hostile)
    for text in (*shown, run("label").stdout, run("allow").stdout):
        assert "[bold]" in text and text.replace("\n", "").isprintable()
    (row,) = csv.DictReader(io.StringIO(run("incidents", "--csv").stdout))
    assert [cell[:2] for cell in row.values() if "cmd" in cell] == ["'="] * 5
    assert "\x1b" not in "".join(row.values())


def described_finding(text, host=LOCAL):
    traits = {"user agent": f"agent {text}", "URL shape": "POST /a.php"}
    taught = {"user agent": traits["user agent"], "URL shape": "POST /b/9.php"}
    like = Likeness(
        signature_id=7,
        signature=f"SIM MALWARE Alpha Checkin {text}",
        seen_at=MIDNIGHT - DAY,
        host="10.0.0.7",
        traits=taught,
        shared=["user agent"],
    )
    http = {"hostname": "c2.a.example", "url": f"/{text}", "http_method": "POST", "http_user_agent": text}
    fetch = finding(0, host, name="b.example", http={"url": "/setup.exe"}, received_bytes=250_000).channel
    alert = Alert(signature_id=8, signature=f"earlier {text}", ts=MIDNIGHT - DAY, host="10.0.0.8")
    told = {"like": like, "reasons": [f"reason {text}"], "alerts": [alert], "before": [fetch]}
    return finding(180, host, name="c2.a.example", traits=traits, http=http, interval_s=60, **told)


def test_an_incident_of_a_finding_is_told_in_an_analysts_terms(desk, run, told):
    desk.find(found := described_finding("x"), finding(200, OTHER_LOCAL, "192.0.2.9"))
    (incident,) = told("incidents", "--to", "A.example")
    assert [each["orig_h"] for each in told("incidents", "--to", "192.0.2.0/24")] == [OTHER_LOCAL]
    assert "c2.a.example 4444/tcp  Alpha" in run("incidents").stdout
    text = " ".join(run("explain", incident["id"]).stdout.split())
    for said in (
        "Alpha, which Suricata saw on 10.0.0.7 on 7 January",
        "- reason x",
        "user agent agent x the same URL shape POST /a.php POST /b/9.php",
        "3 minutes before: /setup.exe, and got 250.0 kB",
        "Used by no other host Repeats every 60 s Request POST c2.a.example/x",
        "Alert earlier x (8), on 10.0.0.8",
    ):
        assert said in text
    assert text in " ".join(run("explain", LOCAL).stdout.split())
    assert told("explain", found.channel.flow["uid"])["part_of"] == incident["id"]
    assert told("explain", "10.9.9.9")["incidents"] == []
    assert "10.0.0.5  to  a.example" in run("label", "normal", incident["id"]).stdout


def test_a_findings_text_stays_text(desk, run):
    desk.find(described_finding("[bold]\x1b[2J\u202e\u2066\n"))
    for words in (["explain", LOCAL], ["incidents", "--csv"]):
        text = run(*words).stdout
        assert "[bold]" in text and text.replace("\n", "").isprintable()


def test_an_empty_state_answers_every_question(desk, run, told):
    assert [told(command) for command in ("incidents", "review", "label", "allow")] == [[]] * 4
    assert run("incidents", "--csv").stdout.startswith("id,level,")


@pytest.mark.slow
def test_on_the_office_scenario_mirai_ranks_high_and_false_incidents_are_few(data, run, told):
    folder = data / "scenarios" / "office"
    run("replay", "--zeek", folder / "conn.log.gz", "--eve", folder / "eve.json.gz")
    truth = {row["uid"]: row for row in pl.read_csv(folder / "truth.csv.gz").iter_rows(named=True)}
    listed = told("incidents", "--limit", 0)
    typical = [truth[each["typical"]["uid"]] for each in listed]
    assert any("mirai" in (row["family"] or "").lower() for row in typical[:3])
    false = [
        each["first_seen"] // 86400
        for each, row in zip(listed, typical, strict=True)
        if row["label"] == "normal"
    ]
    assert max(map(false.count, false), default=0) <= 3


@pytest.mark.slow
def test_the_exposed_scenario_sends_at_most_three_events_a_day(data, tmp_path, run, told):
    folder = data / "scenarios" / "exposed"
    run("replay", "--zeek", folder / "conn.log.gz", "--eve", folder / "eve.json.gz")
    days = [event["timestamp"][:10] for event in incidents_in(tmp_path / "state")]
    print(f"events on {days}, for {len(told('incidents', '--limit', 0))} incidents")
    assert 0 < max(map(days.count, days)) <= 3 and len(told("incidents", "--limit", 0)) > 100


def test_a_period_may_be_given_as_an_age(state, run):
    def listed(*period):
        return json.loads(run("incidents", "--json", *period).stdout)

    assert listed("--since", "24h") == [] != listed("--until", "2 days") == listed()


def test_a_flow_of_a_dismissed_channel_is_explained_with_its_label(desk):
    desk.find(found := finding(0, name="www.a.example"))
    desk.label("normal", desk.incidents()[0]["id"])
    assert explain(desk.folder, found.channel.flow["uid"])["label"] == "normal"

from types import SimpleNamespace

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.service.processes import RunningDaemon
from tests.service.worlds import evidence_in
from zeek_bridge.cli.app import app
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.traffic import append_eve, append_flows, write_logs
from zeek_bridge.labels import hostile
from zeek_bridge.logs.parse.eve import OWN_SIGNATURE_IDS
from zeek_bridge.service import rescan
from zeek_bridge.store.folder import StateFolder

NEW_RULE = 1000777


@pytest.fixture(scope="module")
def past(tmp_path_factory, chunks):
    """The logs that `state` has read, and the attacks in them that Suricata missed."""
    read = chunks[: len(chunks) // 2]
    flows = pl.concat(chunk.flows.hstack(chunk.truth.drop("uid")) for chunk in read)
    missed = flows.filter(label="attack", alerted=0, proto=6)
    return SimpleNamespace(logs=write_logs(read, tmp_path_factory.mktemp("past")), flows=flows, missed=missed)


@pytest.fixture
def alerts_on(tmp_path):
    def write(flows, signature_id=NEW_RULE, signature="LOCAL MALWARE New"):
        alerts = flows.select(
            "sensor",
            "ts",
            "proto",
            src_ip="orig_h",
            src_port="orig_p",
            dest_ip="resp_h",
            dest_port="resp_p",
            signature_id=pl.lit(signature_id, pl.Int64),
            signature=pl.lit(signature),
            category=pl.lit(""),
            metadata=pl.lit([], pl.List(pl.String)),
        )
        append_eve(path := tmp_path / f"eve-{len(list(tmp_path.iterdir()))}.json", alerts)
        return path

    return write


def hits_of(state, signature_id=NEW_RULE):
    return evidence_in(state).hits.filter(signature_id=signature_id)


def test_alerts_made_elsewhere_label_archived_flows_once(state, past, alerts_on, command):
    arguments = ("rescan", "--eve", alerts_on(past.missed), "--zeek", past.logs.zeek)
    first = command(*arguments)
    hits = hits_of(state)
    assert first["labels_new"] == len(hits) > 50 and first["alerts_unmatched"] == 0
    assert {attack["orig_h"] for attack in first["attacks"]} == set(past.missed["orig_h"])
    assert set(hits["uid"]) <= set(past.missed["uid"]) and (hits["age_s"] >= 0).all()
    assert command("update")["new_hits"] >= len(hits)

    again = command(*arguments)
    assert (again["labels_new"], again["labels_known"], again["incidents_new"]) == (0, len(hits), 0)
    assert again["attacks"] == [attack | {"labels_new": 0} for attack in first["attacks"]]
    assert command("update")["note"] == "no new labels are due"


def test_recomputed_context_is_what_the_flows_had_on_arrival(state, past, alerts_on, command):
    sample = evidence_in(state).sample
    command("rescan", "--eve", alerts_on(past.missed), "--zeek", past.logs.zeek)
    both = hits_of(state).join(sample, on="uid")
    assert len(both) > 10 and both["features"].equals(both["features_right"])


def test_alerts_that_were_read_live_are_not_new(state, past, command):
    report = command("rescan", "--eve", past.logs.eve, "--zeek", past.logs.zeek)
    assert report["labels_new"] == 0 and report["labels_known"] > 100


def test_without_archives_the_kept_flows_are_labelled(state, past, alerts_on, command):
    report = command("rescan", "--eve", alerts_on(past.missed))
    assert report["archived_flows_read"] == 0 and report["labels_new"] == len(hits_of(state)) > 50


def test_alerts_beyond_the_memory_bound_are_matched_in_rounds(state, past, alerts_on, command, monkeypatch):
    monkeypatch.setattr(rescan, "MAX_WAITING", 1)
    monkeypatch.setattr(rescan, "eve_logs", one_batch_a_file(rescan.eve_logs))
    flows = past.missed.unique("orig_h", maintain_order=True)
    files = [word for part in (flows[::2], flows[1::2]) for word in ("--eve", alerts_on(part))]
    report = command("rescan", *files, "--zeek", past.logs.zeek)
    assert report["archived_flows_read"] == 2 * past.logs.flows
    assert set(hits_of(state)["uid"]) == set(flows["uid"])


def one_batch_a_file(eve_logs):
    def source(files, *arguments, **options):
        batches = (eve_logs([file], *arguments, **options).read() for file in files)
        return SimpleNamespace(read=lambda: next(batches, None), close=lambda: None)

    return source


def test_the_report_says_how_early_the_model_had_flagged_an_attack(state, past, alerts_on, command):
    with StateFolder(state) as folder:
        incidents = {row["id"]: row for row in folder.db.execute("SELECT * FROM incidents")}
    hosts = [incident["orig_h"] for incident in incidents.values()]
    innocent = past.flows.filter(pl.col("orig_h").is_in(hosts), label="normal", proto=17)
    files = ("--eve", alerts_on(past.missed), "--eve", alerts_on(innocent, NEW_RULE + 1))
    attacks = command("rescan", *files, "--zeek", past.logs.zeek)["attacks"]
    flagged = [attack for attack in attacks if attack["incident"]]
    assert flagged and {attack["signature_id"] for attack in flagged} == {NEW_RULE}
    now = command("status")["log_time"]
    for attack in flagged:
        incident = incidents[attack["incident"]]
        assert incident["orig_h"] == attack["orig_h"] and attack["flagged_at"] >= incident["first_seen"]
        assert attack["flagged_early_s"] == pytest.approx(now - attack["flagged_at"])


@pytest.mark.parametrize(
    "rule", [(OWN_SIGNATURE_IDS[-1], "ET MALWARE Ours"), (2000001, "ET INFO Harmless")], ids=["own", "info"]
)
def test_our_own_and_informational_alerts_teach_nothing(state, past, alerts_on, command, rule):
    assert command("rescan", "--eve", alerts_on(past.missed, *rule))["labels_new"] == 0


def test_forgotten_labels_can_be_taken_again(state, past, alerts_on, command):
    arguments = ("rescan", "--eve", alerts_on(past.missed))
    taken = command(*arguments)["labels_new"]
    command("forget", "--signature", NEW_RULE)
    assert command(*arguments)["labels_new"] == taken


def test_a_list_labels_an_address_for_its_dates_only(tmp_path, state, past, command):
    address = past.flows.filter(local_resp=False)["resp_h"].mode().min()
    flows = past.flows.filter(resp_h=address)
    since = int(flows["ts"].median())
    (file := tmp_path / "list.csv").write_text(f"address,first_seen\n{address},{since}\n")
    arguments = ("rescan", "--addresses", file, "--zeek", past.logs.zeek)
    report = command(*arguments)
    hits = hits_of(state, hostile.ADDRESS_ID)
    assert report["labels_new"] == len(hits)
    expected = flows.filter(pl.col("ts") + pl.col("duration").fill_null(0) >= since)
    assert set(hits["uid"]) <= set(expected["uid"]) and set(hits["orig_h"]) == set(expected["orig_h"])
    assert command(*arguments)["labels_new"] == 0


def test_log_text_stays_text_in_the_report(state, past, alerts_on):
    eve = alerts_on(past.missed, signature="LOCAL MALWARE \x1b[2J")
    output = CliRunner().invoke(app, ["rescan", "--eve", str(eve), "--state", str(state)]).stdout
    assert "MALWARE \\x1b[2J" in output and "\x1b" not in output and " earlier" in output


def test_a_missing_suricata_or_source_is_named(tmp_path, state, command, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for arguments, cause in [((), "--pcap, --eve"), (("--pcap", tmp_path), "not on the PATH")]:
        with pytest.raises(UserError, match=cause):
            command("rescan", *arguments)


@pytest.mark.slow
def test_a_running_daemon_takes_the_labels_from_its_own_archives(tmp_path, past, alerts_on, command):
    with RunningDaemon(tmp_path) as daemon:
        append_flows(daemon.logs / "conn.log.1", past.flows[:1000])
        append_flows(daemon.zeek, past.flows[1000:])
        daemon.wait_to_reach(flows_read=len(past.flows))
        arguments = ("rescan", "--eve", alerts_on(past.missed), "--config", daemon.config)
        report = command(*arguments)
        assert report["archived_flows_read"] == len(past.flows)
        assert command(*arguments)["labels_new"] == 0
    assert len(hits_of(daemon.state)) == report["labels_new"] > 50  # The daemon was killed, not stopped.

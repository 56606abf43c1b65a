"""Scorers and the trainer, joined by a folder. test_spark.py runs the same on Spark."""

import pickle
from dataclasses import replace

import polars as pl
import pytest

from tests.cluster.sites import command
from tests.service.worlds import evidence_in
from zeek_bridge.cluster import evidence_batches as parcels
from zeek_bridge.cluster.evidence_batches import Depot
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.scorer import Scorer
from zeek_bridge.cluster.trainer import train
from zeek_bridge.evaluation import traffic
from zeek_bridge.labels.policy import Policy
from zeek_bridge.service.replay import replay, verdict_rows
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings


@pytest.fixture(scope="module")
def batches(site, tmp_path_factory):
    """Two hours' EVE and conn lines in each."""
    folder = tmp_path_factory.mktemp("batches")
    logs = [traffic.write_logs(site.chunks[i : i + 4], folder / str(i)) for i in (0, 4, 8)]
    return [(part.eve.read_bytes(), part.zeek.read_bytes()) for part in logs]


def scored(batches, model=None, sensor=""):
    """Each batch's verdicts, events and parcel, from a scorer that is restored for each."""
    saved, policy = None, Policy.load(None)
    for eve, conn in batches:
        scorer = Scorer(sensor, Settings(), policy, model, saved)
        scorer.read_eve([eve])
        verdicts = [verdict_rows(flows, scores, 1) for flows, scores in scorer.score([conn])]
        yield verdicts, scorer.take_events(), scorer.take_parcel()
        saved = scorer.saved()


@pytest.fixture(scope="module")
def sent(batches):
    return [parcel for *_, parcel in scored(batches)]


def trained(folder, parcels, map_members=map):
    for parcel in parcels:
        Depot(str(folder)).leave(parcel)
    with Session.open(Settings(state=folder / "state")) as session:
        session.engine.trainer.map_members = map_members
        return train(session, str(folder))


def on_copies(function, members):
    return pickle.loads(pickle.dumps(list(map(function, pickle.loads(pickle.dumps(members))))))


def test_a_restored_scorer_agrees_with_replay(site, batches, tmp_path):
    verdicts, events, _ = zip(*scored(batches, site.model), strict=True)
    expected, incidents = site.replayed(tmp_path / "state", site.model)
    verdicts = pl.concat([part for batch in verdicts for part in batch])
    assert verdicts["verdict"].to_list() == expected["verdict"].to_list()
    assert incidents
    assert [event["zeek_bridge"]["incident"] for batch in events for event in batch] == [
        event["zeek_bridge"]["incident"] for event in incidents
    ]


def test_the_trainer_gets_the_labels_that_one_machine_would(site, sent, tmp_path):
    assert trained(tmp_path, sent)["published"] == 1
    replay(Settings(zeek=[str(site.logs.zeek)], eve=[str(site.logs.eve)], state=tmp_path / "alone"))
    hits, alone = (evidence_in(tmp_path / state).hits for state in ("state", "alone"))
    assert sorted(hits["uid"]) == sorted(alone["uid"]) != []
    # The last hour's flows still wait for their alerts.
    due = pl.max_horizontal("end", "alert_ts") <= sent[-1].period.end - 3600
    assert hits.select((pl.col("age_s") >= 0) == due).to_series().all()
    assert 0 < len(hits.filter(due)) < len(hits)


def test_an_alert_that_comes_after_its_flow_has_left_is_matched_by_the_trainer(
    batches, tmp_path, monkeypatch
):
    monkeypatch.setattr("zeek_bridge.labels.matcher.MAX_RECENT", 10)
    (eve, first), (_, second), _ = batches
    early, late = (parcel for *_, parcel in scored([(b"", first), (eve, second)]))
    trained(tmp_path, [early, late])
    assert early.hits.is_empty()
    assert set(evidence_in(tmp_path / "state").hits["uid"]) & set(early.sample["uid"])


def test_members_that_learn_elsewhere_go_on_from_run_to_run(sent, tmp_path):
    for name, map_members in (("here", map), ("elsewhere", on_copies)):
        versions = [trained(tmp_path / name, [parcel], map_members)["published"] for parcel in sent]
        assert versions[-1] > 1
    here, elsewhere = (Registry(str(tmp_path / name)).current() for name in ("here", "elsewhere"))
    assert here.pool.trees.nodes.tobytes() == elsewhere.pool.trees.nodes.tobytes()
    shared = [
        file for folder in ("models", "evidence") for file in (tmp_path / "elsewhere" / folder).iterdir()
    ]
    assert {file.suffix for file in shared} == {".json", ".npz"}


def test_a_rollback_is_published_and_holds(sent, tmp_path):
    assert [trained(tmp_path, [parcel])["published"] for parcel in sent[:2]] == [1, 2]
    first = Registry(str(tmp_path)).load(1)
    command("models", "--roll-back", 1, "--state", tmp_path / "state")
    assert trained(tmp_path, sent[2:]) == {"parcels": 1, "published": 3, "update": None}
    assert Registry(str(tmp_path)).current().pool.trees.nodes.tobytes() == first.pool.trees.nodes.tobytes()


def test_a_parcel_that_is_left_again_counts_once(batches, sent, tmp_path):
    trained(tmp_path, sent)
    before = evidence_in(tmp_path / "state").sample
    assert trained(tmp_path, [parcel for *_, parcel in scored(batches)])["parcels"] == 0
    assert evidence_in(tmp_path / "state").sample["uid"].equals(before["uid"])
    assert Depot(str(tmp_path)).names() == []


def test_a_damaged_parcel_costs_only_itself(sent, tmp_path, caplog):
    Depot(str(tmp_path)).leave(sent[0])
    Depot(str(tmp_path)).leave(replace(sent[1], sample=sent[1].hits))
    file = tmp_path / "evidence" / sent[0].name
    file.write_bytes(file.read_bytes()[:1000] + b"x" * 9 + file.read_bytes()[1009:])
    assert trained(tmp_path, sent[2:])["published"] == 1
    assert caplog.text.count("is damaged") == 2


def test_without_a_trainer_the_oldest_parcels_go(sent, tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "MAX_PARCELS", 2)
    for parcel in sent:
        Depot(str(tmp_path)).leave(parcel)
    assert Depot(str(tmp_path)).names() == [parcel.name for parcel in sent[1:]]

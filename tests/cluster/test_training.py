"""Scorers and the trainer, joined by a folder. test_spark.py runs the same on Spark."""

import io
import json
import pickle
import shutil
import tarfile
from dataclasses import replace
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from tests.cluster.sites import VERDICTS, command
from tests.service.worlds import evidence_in
from zeek_bridge.cluster import batch_folder, executor
from zeek_bridge.cluster.batch_folder import BatchFolder
from zeek_bridge.cluster.evidence_batches import EvidenceBatch
from zeek_bridge.cluster.executor import Task
from zeek_bridge.cluster.journal import Journal
from zeek_bridge.cluster.registry import Registry
from zeek_bridge.cluster.shared import SharedFolder, StorageError
from zeek_bridge.cluster.trainer import train
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation import traffic
from zeek_bridge.labels.policy import Policy
from zeek_bridge.service.session import Session
from zeek_bridge.settings import Settings
from zeek_bridge.store.folder import StateFolder


def batches_of(chunks, folder, size):
    """Each batch's EVE lines, and its Zeek logs with the conn log last."""
    parts = [traffic.write_logs(chunks[i : i + size], folder / str(i)) for i in range(0, len(chunks), size)]
    zeek = (sorted(part.zeek.parent.glob("*.log"), reverse=True) for part in parts)
    return [
        (part.eve.read_bytes(), list(map(Path.read_bytes, logs)))
        for part, logs in zip(parts, zeek, strict=True)
    ]


@pytest.fixture(scope="module")
def batches(site, tmp_path_factory):
    """Of the later traffic, half an hour in each."""
    return batches_of(site.chunks, tmp_path_factory.mktemp("batches"), 1)


@pytest.fixture(scope="module")
def alerted(site, tmp_path_factory):
    """Of the earlier traffic, two hours in each."""
    return batches_of(site.earlier, tmp_path_factory.mktemp("alerted"), 4)


class Job:
    """Gives a task its batches and keeps its value, as Spark does."""

    def __init__(self, registry, model=None, sensor=""):
        self.registry, self.sensor = registry, sensor
        if model:
            Registry(str(registry)).publish(model)
        settings = Settings(zeek=["kafka://a/b"], registry=str(registry))
        self._task = Task(settings, Policy.load(None).rules, "incidents", "verdicts")
        self.value, self.events, self.verdicts = None, [], pl.DataFrame(schema=VERDICTS)

    def run(self, batches, *, ids=None):
        for eve, zeek in batches:
            rows = [
                (value is eve, 0, n, 0, ids and ids + bytes([n]), value)
                for n, value in enumerate([eve, *zeek])
            ]
            messages = pd.DataFrame(rows, columns=["is_eve", "partition", "offset", "sent", "id", "value"])
            journal = Journal.unpack(self.value) if self.value else Journal()
            for topic, values in self._task.score("query", self.sensor, messages, journal):
                if topic == "incidents":
                    self.events += map(json.loads, values)
                else:
                    self.verdicts = pl.concat(
                        [self.verdicts, *(pl.read_csv(io.BytesIO(v), schema=VERDICTS) for v in values)]
                    )
            self.value = journal.packed()
        return self

    def evidence(self):
        folder = BatchFolder(str(self.registry), "evidence")
        return [folder.read(name, EvidenceBatch.unpack) for name in folder.names()]


@pytest.fixture(scope="module")
def sent(alerted, tmp_path_factory):
    return Job(tmp_path_factory.mktemp("sent")).run(alerted).evidence()


def trained(folder, evidence=(), map_members=map):
    for batch in evidence:
        BatchFolder(str(folder), "evidence").add(*batch.packed())
    with Session.open(Settings(state=folder / "state")) as session:
        session.engine.trainer.map_members = map_members
        return train(session, str(folder))


def on_copies(function, members):
    return pickle.loads(pickle.dumps(list(map(function, pickle.loads(pickle.dumps(members))))))


def ids(events):
    return [event["zeek_bridge"]["incident"] for event in events]


def printed(capsys, *words):
    capsys.readouterr()
    command(*words, "--json")
    return json.loads(capsys.readouterr().out)


@pytest.fixture(scope="module")
def alone(site, tmp_path_factory):
    return site.replayed(tmp_path_factory.mktemp("alone") / "state", site.model)


@pytest.mark.parametrize("trouble", [None, "new workers", "repeated batches", "no storage"])
def test_a_scorer_agrees_with_replay(site, batches, alone, tmp_path, monkeypatch, trouble):
    def refuse(*_):
        raise StorageError("it is down")

    # Some entries are then files, and the others not.
    monkeypatch.setattr("zeek_bridge.cluster.journal.MAX_INLINE_BYTES", 120_000)
    monkeypatch.setattr("zeek_bridge.cluster.journal.REPLAY_COST", 1)
    job, journalled = Job(tmp_path, site.model), set()
    for number, batch in enumerate(batches):
        if trouble == "repeated batches":
            before = job.value, job.events[:], job.verdicts
            job.run([batch])
            job.value, job.events, job.verdicts = before
        elif trouble:
            executor._kept.clear()
        with monkeypatch.context() as patch:
            if trouble == "no storage" and 3 <= number < 8:
                patch.setattr(SharedFolder, "add", refuse)
            job.run([batch])
        journalled |= set(map(type, Journal.unpack(job.value).entries))
    assert job.verdicts.equals(alone[0])
    assert ids(job.events) == ids(alone[1]) != []
    assert journalled == {bytes, str}
    counts = [batch.counts for batch in job.evidence()]
    assert len(counts) >= 5 and sum(each["flows_read"] for each in counts) > 0.8 * site.logs.flows
    assert len({file.name[:12] for file in tmp_path.glob("sensors/*/*/*")}) <= 2


def test_a_small_batch_rewrites_little(site, batches, tmp_path):
    job = Job(tmp_path, site.model).run(batches[:1])
    journal = Journal.unpack(job.value)
    job.run([(b"", [b"".join(batches[1][1][-1].splitlines(keepends=True)[:20])])])
    assert Journal.unpack(job.value).snapshot == journal.snapshot
    assert len(job.value) < journal.snapshot_bytes / 20


def test_a_lost_snapshot_stops_the_job(batches, tmp_path):
    job = Job(tmp_path).run(batches[:1])
    shutil.rmtree(tmp_path / "sensors")
    executor._kept.clear()
    with pytest.raises(UserError, match="put it back, or start on a new checkpoint"):
        job.run(batches[1:2])


def test_messages_that_come_again_count_once(batches, tmp_path):
    job = Job(tmp_path).run(batches[:1], ids=b"a").run(batches[:1], ids=b"a").run(batches[1:2], ids=b"b")
    assert job.verdicts["uid"].equals(Job(tmp_path / "once").run(batches[:2]).verdicts["uid"])


def test_analysts_can_list_explain_label_and_allow_a_scorers_incidents(site, batches, tmp_path, capsys):
    state = ["--state", tmp_path / "state"]
    shutil.copytree(site.folder / "learned", tmp_path / "state")
    job = Job(tmp_path)
    trained(tmp_path)
    with StateFolder(tmp_path / "state") as folder, folder.transaction() as db:
        db.execute("DELETE FROM leads")
    job.run(batches[:4])
    trained(tmp_path)
    listed = json.dumps(printed(capsys, "incidents", "--since", "2000-01-01", *state))
    assert job.events and all(id in listed for id in ids(job.events))
    assert printed(capsys, "review", *state)

    unsteered = Job(tmp_path / "unsteered", Registry(str(tmp_path)).current()).run(batches).events
    later = unsteered[len(job.events) :]
    # An incident that goes out again for the same destination, since it stays active.
    again = {(event["zeek_bridge"]["incident"], event["dest_ip"]) for event in later}
    first = next(
        event for event in job.events if (event["zeek_bridge"]["incident"], event["dest_ip"]) in again
    )
    assert first["src_ip"] in json.dumps(printed(capsys, "explain", ids([first])[0], *state))
    other = next(event["src_ip"] for event in later if event["src_ip"] != first["src_ip"])
    command("label", "normal", ids([first])[0], *state)
    command("allow", "--from", other, "--reason", "hunter2", *state)
    command("publish", "--registry", tmp_path, *state)
    job.events.clear()
    job.run(batches[4:])
    assert job.events and other not in {event["src_ip"] for event in job.events}
    assert ids([first])[0] not in ids(job.events)
    assert not any(b"hunter2" in file.read_bytes() for file in tmp_path.glob("coverage/*"))


def test_the_trainer_gets_the_labels_and_lessons_that_one_machine_would(site, sent, tmp_path):
    assert trained(tmp_path, sent)["published"] == 1
    hits, alone = (evidence_in(state).hits for state in (tmp_path / "state", site.folder / "learned"))
    assert sorted(hits["uid"]) == sorted(alone["uid"]) != []
    # The last hour's flows still wait for their alerts.
    due = pl.max_horizontal("end", "alert_ts") <= sent[-1].period.end - 3600
    assert hits.select((pl.col("age_s") >= 0) == due).to_series().all()
    assert 0 < len(hits.filter(due)) < len(hits)
    lessons, expected = Registry(str(tmp_path)).current().lessons, site.model.lessons
    assert (
        {each.destination for each in lessons.examples}
        >= {each.destination for each in expected.examples}
        != set()
    )
    assert lessons.weights  # The stream learner has had ordinary channels too.


def test_an_alert_that_comes_after_its_flow_has_left_is_matched_by_the_trainer(
    alerted, tmp_path, monkeypatch
):
    monkeypatch.setattr("zeek_bridge.labels.matcher.MAX_RECENT", 10)
    _, (eve, first), (_, second) = alerted
    early, _ = Job(tmp_path).run([(b"", first), (eve, second)]).evidence()
    trained(tmp_path)
    assert early.hits.is_empty()
    assert set(evidence_in(tmp_path / "state").hits["uid"]) & set(early.sample["uid"])


def test_members_that_learn_elsewhere_go_on_from_run_to_run(sent, tmp_path):
    for name, map_members in (("here", map), ("elsewhere", on_copies)):
        versions = [trained(tmp_path / name, [batch], map_members)["published"] for batch in sent]
        assert versions[-1] > 1
    here, elsewhere = (Registry(str(tmp_path / name)).current() for name in ("here", "elsewhere"))
    assert here.pool.trees.nodes.tobytes() == elsewhere.pool.trees.nodes.tobytes()
    shared = [
        file for folder in ("models", "evidence") for file in (tmp_path / "elsewhere" / folder).iterdir()
    ]
    assert {file.suffix for file in shared} == {".json", ".npz"}


def test_a_rollback_is_published_and_holds(sent, tmp_path):
    assert [trained(tmp_path, part)["published"] for part in (sent[:2], sent[2:])] == [1, 2]
    first = Registry(str(tmp_path)).load(1)
    command("models", "--roll-back", 1, "--state", tmp_path / "state")
    later = replace(sent[2], period=replace(sent[2].period, end=sent[2].period.end + 3600))
    assert trained(tmp_path, [later]) == {"parcels": 1, "published": 3, "update": None}
    assert Registry(str(tmp_path)).current().pool.trees.nodes.tobytes() == first.pool.trees.nodes.tobytes()


def test_evidence_that_is_left_again_counts_once(alerted, sent, tmp_path):
    trained(tmp_path, sent)
    before = evidence_in(tmp_path / "state").sample
    assert trained(tmp_path, Job(tmp_path / "again").run(alerted).evidence())["parcels"] == 0
    assert evidence_in(tmp_path / "state").sample["uid"].equals(before["uid"])
    assert BatchFolder(str(tmp_path), "evidence").names() == []


def test_a_damaged_batch_costs_only_itself(sent, tmp_path, caplog):
    name, bundle = sent[0].packed()
    BatchFolder(str(tmp_path), "evidence").add(name, bundle[:1000] + b"x" * 9 + bundle[1009:])
    BatchFolder(str(tmp_path), "incidents").add(name, bundle)
    assert trained(tmp_path, [replace(sent[1], sample=sent[1].hits), sent[2]])["published"] == 1
    assert caplog.text.count("is damaged") == 3


def test_without_a_trainer_the_oldest_batches_go(sent, tmp_path, monkeypatch):
    monkeypatch.setattr(batch_folder, "MAX_BATCHES", 2)
    folder = BatchFolder(str(tmp_path), "evidence")
    for batch in sent:
        folder.add(*batch.packed())
    assert folder.names() == [batch.packed()[0] for batch in sent[1:]]


def test_a_checkpoint_and_evidence_of_format_1_open(tmp_path):
    """Release 0.2.0 wrote the value and the evidence. `next.log` has the flows that came after them."""
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    job, old = Job(tmp_path, sensor="north"), json.loads((tmp_path / "expected.json").read_text())
    job.value = (tmp_path / "value").read_bytes()
    job.run([(b"", [(tmp_path / "next.log").read_bytes()])])
    assert trained(tmp_path)["parcels"] == 2
    assert sorted(evidence_in(tmp_path / "state").hits["uid"]) == old["labelled"]
    with Session.open(Settings(state=tmp_path / "state")) as session:
        assert {name: session.engine.counts[name] for name in old["counts"]} == old["counts"]

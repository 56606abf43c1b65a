"""The contract that every way of learning keeps."""

import io
import pickle
from collections import namedtuple
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from zeek_bridge.evaluation.traffic import DAY, HOUR, START, World
from zeek_bridge.evaluation.traffic import behaviours as do
from zeek_bridge.evaluation.traffic.hosts import Hosts
from zeek_bridge.evaluation.traffic.streams import Signature, Stream
from zeek_bridge.evaluation.traffic.worlds import NOISE, TROJAN
from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.features.observer import Describer
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import EveBatch
from zeek_bridge.model.verdicts import ATTACK, REJECTED
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.settings import Settings
from zeek_bridge.store.models import read_model, write_model
from zeek_bridge.training.method import ANALYST_LABELS, TrainingRequest
from zeek_bridge.training.methods import METHODS

Run = namedtuple("Run", "new_method evidence model updates flows verdicts truth")


@pytest.fixture(scope="module")
def traffic():
    """Four days in which under 1% of the flows are attacks, and a quarter of those draw no alert."""
    users, servers, victim = Hosts("10.0.0.10", 60), Hosts("198.18.0.1", 500), Hosts("10.0.1.5")
    signature = Signature(9000001, "SIM MALWARE guessing", TROJAN)
    streams = (
        *(Stream(behaviour, users, servers, 6000) for behaviour in (do.WEB, do.DNS, do.MAIL)),
        Stream(do.SSH_GUESSING, Hosts("203.0.113.1", 100), victim, 120, signatures=(signature,)),
        Stream(do.SSH_GUESSING, Hosts("198.51.100.1", 100), victim, 40),
    )
    return World(streams, START, START + 4 * DAY, 0, NOISE, warm_up_s=2 * DAY).whole()


@pytest.fixture(scope="module", params=METHODS)
def run(request, traffic):
    engine = Engine(Settings(method=request.param, update_every=12 * HOUR), Policy.load(None))
    engine.add_eve(EveBatch(traffic.alerts, traffic.activity))
    scored = list(engine.add_flows(*Describer().describe(traffic.flows)))
    verdicts = np.concatenate([scores.verdicts for _, scores in scored])
    learned = engine.trainer.evidence(), engine.trainer.model(), engine.take_journal().updates
    return Run(METHODS[request.param], *learned, scored[-2][0], verdicts, traffic.truth)


def training_request(evidence):
    return TrainingRequest(evidence, ANALYST_LABELS.to_frame(), None, np.inf, 0.5)


def judged(model, flows):
    return np.array(model.score(flows.features, flows.behaviour))


def test_rare_attacks_are_found_where_no_alert_covers_them(run):
    truth = run.truth.with_columns(flagged=run.verdicts == ATTACK)
    assert 0 < (truth["label"] == "attack").mean() < 0.01
    assert truth.filter(scored=1, label="attack", alerted=0)["flagged"].mean() > 0.7
    assert truth.filter(scored=1, label="normal")["flagged"].mean() < 0.01
    assert not any(update.failed for _, update in run.updates)
    assert 9000001 in run.updates[-1][1].teachers


def test_flows_are_rejected_until_there_is_a_model(run):
    assert (run.verdicts[:1000] == REJECTED).all()


@pytest.mark.parametrize("missing", [("hits",), ("sample",), ("hits", "sample")])
def test_evidence_of_less_than_two_classes_makes_no_model(run, missing):
    evidence = replace(run.evidence, **{name: getattr(Evidence(), name) for name in missing})
    outcome = run.new_method().learn(training_request(evidence))
    assert outcome.model is None and outcome.note


def test_evidence_that_is_not_due_teaches_nothing(run):
    waiting = pl.lit(-1.0).alias("age_s")
    sample, hits = (rows.with_columns(waiting) for rows in (run.evidence.sample, run.evidence.hits))
    evidence = replace(run.evidence, sample=sample, hits=hits)
    assert run.new_method().learn(training_request(evidence)).model is None


def test_the_same_evidence_gives_the_same_model_and_stays_untouched(run):
    before = run.evidence.sample["features"].to_numpy().copy()
    one, other = (run.new_method().learn(training_request(run.evidence)).model for _ in range(2))
    np.testing.assert_array_equal(judged(one, run.flows), judged(other, run.flows))
    np.testing.assert_array_equal(run.evidence.sample["features"].to_numpy(), before)


def test_a_stored_method_goes_on_as_the_original_does(run):
    original = run.new_method()
    original.learn(training_request(run.evidence.where(pl.col("end") < START + 2 * DAY)))
    one, other = (
        method.learn(training_request(run.evidence)).model
        for method in (pickle.loads(pickle.dumps(original)), original)
    )
    np.testing.assert_array_equal(judged(one, run.flows), judged(other, run.flows))


def test_a_saved_model_judges_as_the_original_does(run):
    model = run.model
    write_model(model, file := io.BytesIO())
    file.seek(0)
    np.testing.assert_array_equal(judged(read_model(file, "it"), run.flows), judged(model, run.flows))


def test_scores_do_not_depend_on_where_batches_are_cut(run):
    model, before = run.model, run.flows.features.copy()
    parts = [judged(model, run.flows[rows]) for rows in (slice(0), slice(1), slice(1, 300), slice(300, None))]
    whole = judged(model, run.flows)
    np.testing.assert_array_equal(np.hstack(parts), whole)
    np.testing.assert_array_equal(run.flows.features, before)
    assert whole[1].min() >= 0 and whole[1].max() <= 1 + 1e-6

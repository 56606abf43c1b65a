"""Bad weeks must leave detection as good as it was."""

import polars as pl
import pytest

from tests.training.playing import alerts_on, flagged, play, some
from zeek_bridge.evaluation.traffic import DAY, HOUR, START, World
from zeek_bridge.evaluation.traffic import behaviours as do
from zeek_bridge.evaluation.traffic.hosts import Hosts
from zeek_bridge.evaluation.traffic.streams import Signature, Stream
from zeek_bridge.evaluation.traffic.worlds import NOISE, TROJAN
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.training.methods import METHODS
from zeek_bridge.training.pool import Pool

USERS, SERVERS, VICTIM = Hosts("10.0.0.10", 60), Hosts("198.18.0.1", 500), Hosts("10.0.1.5")
TROUBLE = pl.col("ts").is_between(START + 2 * DAY, START + 9 * DAY)
AFTER_A_WEEK = pl.col("ts") > START + 8 * DAY


@pytest.fixture(scope="module")
def world():
    guessing = Signature(9000001, "SIM MALWARE guessing", TROJAN, client_share=0.15)
    beacon = Signature(9000002, "SIM MALWARE beacon", TROJAN, client_share=0.3, limit_s=1200)
    streams = (
        *(Stream(behaviour, USERS, SERVERS, 3000) for behaviour in (do.WEB, do.DNS, do.MAIL)),
        Stream(do.SSH_GUESSING, Hosts("198.19.0.1", 2000), VICTIM, 1500, signatures=(guessing,)),
        Stream(do.BACKDOOR, Hosts("10.0.0.20", 12), Hosts("203.0.113.66"), signatures=(beacon,)),
    )
    return World(streams, START, START + 10 * DAY, 0, NOISE).whole()


def detection(world, flows=None, alerts=None, activity=None):
    """The lowest recall of any family, and the false-positive rate, over the last two days."""
    verdicts, engine = play(
        world.flows if flows is None else flows,
        world.alerts if alerts is None else alerts,
        world.activity if activity is None else activity,
        update_every=6 * HOUR,
    )
    judged = verdicts.filter(AFTER_A_WEEK).join(world.truth, on="uid")
    attacks = judged.filter(label="attack").partition_by("family")
    return min(map(flagged, attacks)), flagged(judged.filter(label="normal")), engine


@pytest.fixture(scope="module")
def undisturbed(world):
    recall, false_positives, engine = detection(world)
    assert recall > 0.95 and false_positives < 0.005
    return recall, false_positives, engine


def assert_as_good(disturbed, undisturbed, lost_recall=0.01):
    assert disturbed[0] >= undisturbed[0] - lost_recall
    assert disturbed[1] <= undisturbed[1] + 0.002


def test_a_week_without_suricata_is_not_learned_as_normal(world, undisturbed):
    disturbed = detection(world, alerts=world.alerts.remove(TROUBLE), activity=world.activity.remove(TROUBLE))
    # Two days of labels may be too few for the 3% of guesses that fail to connect.
    assert_as_good(disturbed, undisturbed, lost_recall=0.03)
    inside = pl.col("end").is_between(START + 2 * DAY + HOUR, START + 9 * DAY - HOUR)
    assert disturbed[2].trainer.evidence().sample.filter(inside).is_empty()
    assert not undisturbed[2].trainer.evidence().sample.filter(inside).is_empty()


@pytest.mark.parametrize("share", [1, 0.2, 0.02])
def test_a_rule_that_fires_on_everything_teaches_nothing(world, undisturbed, share):
    noise = alerts_on(some(world.flows.filter(TROUBLE), share), 9000099)
    disturbed = detection(world, alerts=pl.concat([world.alerts, noise]))
    assert_as_good(disturbed, undisturbed)
    assert any(9000099 in update.noisy_signatures for _, update in disturbed[2].take_journal().updates) == (
        share > 0.05
    )


@pytest.mark.parametrize(
    ("behaviour", "host", "target"),
    [(do.SSH_GUESSING, "192.0.2.1", VICTIM), (do.BACKDOOR, "10.0.0.200", Hosts("198.51.100.1", 200))],
    ids=["stranger", "insider"],
)
def test_a_host_flooding_look_alikes_does_not_make_them_normal(world, undisturbed, behaviour, host, target):
    flood = World((Stream(behaviour, Hosts(host), target, 30_000),), START, START + 10 * DAY, 1).whole().flows
    flood = flood.filter(TROUBLE).with_columns(uid="F" + pl.col("uid"))
    assert_as_good(detection(world, flows=pl.concat([world.flows, flood])), undisturbed)


def test_a_candidate_that_is_worse_on_held_back_labels_is_refused(world, monkeypatch):
    method = Pool(parameters=Parameters(min_validation_hits=5))
    monkeypatch.setitem(METHODS, "alert-rate", lambda: method)
    flows = world.flows.filter(pl.col("ts") < START + 2 * DAY)
    _, engine = play(flows, world.alerts, world.activity, update_every=6 * HOUR)
    version = engine.trainer.model().version
    method.parameters = method.parameters._replace(attack_threshold=2.0)  # No member will ever vote attack.

    update = engine.update(always=True)()

    assert (update.changed, update.version) == (False, version)
    assert "held-back labels" in update.note
    assert (engine.trainer.verdicts(engine.trainer.evidence().hits) == ATTACK).mean() > 0.9

"""Each stage and member of the default method does its part."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from tests.training.small_sites import (
    BOT,
    HOUR,
    PROBE,
    WEB,
    as_scored,
    channel,
    crowd,
    evidence_of,
    learned,
    observed,
)
from zeek_bridge.model.verdicts import VERDICT
from zeek_bridge.training.pool import FORESTS, STREAMS, Pool
from zeek_bridge.training.streams import KINDS

BROWSING = crowd(WEB, range(1, 41), 30)
BOTS = crowd(BOT, range(1, 6), 12, hit=1) + crowd(BOT, [6], 12)
CHECK_IN = PROBE | {"resp_h": "203.0.113.9", "resp_p": 6893, "proto": 17, "history": "D", "orig_bytes": 14}


def judged(model, kind, host=99):
    flow = as_scored(observed(channel(kind, host)))
    return VERDICT.categories[int(model.score(*flow).verdicts[0])], model.decided_by(*flow)[0]


def burst(host, flows=40, start=5 * HOUR, hit=0):
    return channel(CHECK_IN, host, start=start, hit=hit) + channel(
        CHECK_IN, host, flows - 1, start + 1, gap=0.1
    )


@pytest.fixture(scope="module")
def evidence():
    return evidence_of(BROWSING, BOTS)


@pytest.fixture(scope="module")
def model(evidence):
    return learned(evidence).model


def test_every_member_tells_the_bot_from_browsing_and_rivers_have_over_a_third_of_the_vote(model, evidence):
    bot, web = (as_scored(evidence.sample.filter(resp_p=port))[0] for port in (6667, 443))
    ballots = {ballot.member: ballot for ballot in model.ballots(np.vstack([bot[-1:], web[-1:]]))}
    assert list(ballots) == [*KINDS, *FORESTS]
    assert all(ballot.votes.tolist() == [1, 0] for ballot in ballots.values())
    assert sum(ballots[kind].share for kind in KINDS) > 1 / 3


def test_stream_learners_keep_their_splits_when_the_evidence_is_gone_and_forests_do_not(evidence):
    pool = Pool()
    learned(evidence, pool=pool)
    later = learned(evidence_of(BROWSING, channel(WEB, 1, hit=1)), pool=pool).model.pool
    sizes = np.diff(np.append(later.trees.roots, len(later.trees.nodes))[later.members.tree_starts])
    has_splits = dict(zip(later.names, sizes > np.diff(later.members.tree_starts), strict=True))
    assert has_splits == dict.fromkeys(STREAMS, True) | dict.fromkeys(FORESTS, False)


def test_the_votes_decide_on_known_traffic_and_the_novelty_check_on_the_rest(model):
    assert judged(model, BOT) == ("attack", "votes")
    assert judged(model, WEB) == ("normal", "votes")
    assert judged(model, BOT | {"orig_bytes": 9000}) == ("rejected", "novelty")
    assert judged(model, WEB | {"resp_bytes": 10**7}) == ("rejected", "novelty")


def test_a_known_attack_reaches_further_for_flows_from_outside():
    ping = {"proto": 1, "resp_p": 0, "service": None, "history": None, "orig_bytes": 4, "resp_bytes": 4}
    strangers = [f"198.51.100.{n}" for n in range(40)]
    model = learned(evidence_of(BROWSING, crowd(ping, strangers, hit=1))).model
    assert judged(model, ping | {"orig_bytes": 18, "resp_bytes": 18}, "192.0.2.1") == ("attack", "votes")
    assert judged(model, ping)[0] != "attack"
    visit = ping | {"orig_bytes": 18, "resp_bytes": 18, "service": "http"}
    assert judged(model, visit, "192.0.2.1") == ("rejected", "novelty")


def test_alerts_that_are_not_relevant_still_give_a_model_of_what_is_normal():
    outcome = learned(evidence_of(BROWSING, channel(WEB | {"resp_h": "203.0.113.5"}, 1, 10, hit=1)))
    assert judged(outcome.model, WEB) == ("normal", "votes")
    assert outcome.teachers == {}


@pytest.mark.parametrize(
    ("flows", "found"),
    [
        (burst(1, 2000, hit=1), True),
        (burst(1, 2000, hit=1) + burst(2, 2000, start=HOUR), True),
        (burst(1, 20, hit=1), False),
        (burst(1, 2000, hit=1) + crowd(CHECK_IN, range(2, 20)), False),
        (burst(1, 2000, hit=1) + channel(WEB, 3, hit=1), False),
    ],
    ids=["alone", "after a victim with no alert", "too few flows", "common here", "the rule fires elsewhere"],
)
def test_one_alert_on_a_rare_burst_is_a_first_sighting(flows, found):
    outcome = learned(evidence_of(BROWSING, flows))
    assert (judged(outcome.model, CHECK_IN) == ("attack", "override")) == found


def test_a_normal_label_cancels_its_own_flows_hits_and_nothing_more(evidence):
    flows = observed(BROWSING, BOTS).filter(resp_p=6667).drop("hit").with_columns(attack=False)
    assert judged(learned(evidence, flows.filter(orig_h="10.0.0.1")).model, BOT) == ("attack", "votes")
    assert learned(evidence, flows).model is None


def test_an_attack_label_is_a_hit(evidence):
    flows = observed(BROWSING, BOTS).filter(pl.col("hit") > 0).drop("hit").with_columns(attack=True)
    outcome = learned(evidence.without_hits(pl.lit(True)), flows)
    assert judged(outcome.model, BOT) == ("attack", "votes")
    assert list(outcome.teachers) == [-1]


def test_the_vote_alone_would_accept_what_the_novelty_check_rejects(model):
    assert judged(replace(model, checks=()), BOT | {"orig_bytes": 9000}) == ("attack", "votes")

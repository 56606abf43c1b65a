"""The default method: stream learners and refitted forests, voting with alert-rate confidence."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.tables import Evidence, as_hits
from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.features.keys import row_key
from zeek_bridge.features.table import Codes, Group, columns
from zeek_bridge.model.parameters import DEFAULTS, Parameters
from zeek_bridge.model.trees import Trees
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model
from zeek_bridge.model.vote import Members, PoolVote
from zeek_bridge.training import trial
from zeek_bridge.training.examples import Examples
from zeek_bridge.training.forest import grow_tree
from zeek_bridge.training.method import BY_ANALYST, Outcome, TrainingRequest
from zeek_bridge.training.novelty import novelty_check
from zeek_bridge.training.overrides import find_overrides
from zeek_bridge.training.rates import leaf_confidence
from zeek_bridge.training.streams import StreamLearner

# Context tells a scan from a stray connection; members without it still catch an attacker whose pace is new.
STREAMS = {
    "hoeffding_tree": columns(Group.FLOW),
    "oza_bag": columns(Group.FLOW, Group.WINDOW, Group.HISTORY),
    "leveraging_bag": columns(Group.FLOW),
}
FORESTS = {"flow_forest": columns(Group.FLOW), "context_forest": columns(Group.FLOW, Group.HISTORY)}

Grown = tuple[list[np.ndarray], StreamLearner | None]  # A member's trees, and what goes on learning.


class Pool:
    def __init__(self, seed: int = 0, parameters: Parameters = DEFAULTS) -> None:
        self._p = parameters
        self._random = np.random.default_rng(seed)
        self._streams = [StreamLearner(kind, features, seed) for kind, features in STREAMS.items()]
        self._standing = np.ones(len(STREAMS) + len(FORESTS))  # Each member's merit beside the best one's.

    def learn(self, request: TrainingRequest) -> Outcome:
        p = self._p
        evidence = _apply_analyst_labels(request.evidence, request.analyst_labels)
        by_analyst = request.analyst_labels[
            "episode"
        ]  # An analyst's label is for learning from, and at once.
        training_set, held_back = trial.hold_back(evidence, by_analyst, p)
        if noisy := training_set.noisy_signatures() if training_set else ():
            training_set, held_back = trial.hold_back(
                evidence.without_hits(pl.col("signature_id").is_in(noisy)), by_analyst, p
            )
        if training_set is None:
            return Outcome(None, "no labels to learn from", noisy)

        model = self._earn_say(self._grow(training_set, request), held_back or training_set)
        flagged = trial.verdicts_on_hits(model, training_set) == ATTACK
        # A stray on busy benign traffic may share a leaf with attacks, but must not vouch for its kind.
        attacks = flagged & (training_set.hits.credit > p.min_attack_probability)
        overrides, sighted = find_overrides(training_set, request.analyst_labels, p)
        novelty = novelty_check(training_set, attacks, self._random, p)
        model = replace(model, checks=(novelty, overrides) if overrides else (novelty,))

        if held_back and request.current and (fault := trial.fault(model, request.current, held_back, p)):
            return Outcome(None, fault, noisy)
        return Outcome(model, "", noisy, _teachers(training_set, attacks | sighted))

    def _grow(self, training_set: TrainingSet, request: TrainingRequest) -> Model:
        p = self._p
        examples = Examples.of(training_set, p)
        jobs = [
            partial(_teach, stream, *examples.balanced_draw(request.fresh_s, self._random, p))
            for stream in self._streams
        ] + [
            partial(_grow_forest, examples, features, self._random.integers(1 << 31, size=p.forest_trees), p)
            for features in FORESTS.values()
        ]
        members, streams = zip(*request.map_members(operator.call, jobs), strict=True)
        self._streams = list(filter(None, streams))
        trees = Trees.join([tree for member in members for tree in member])
        thresholds = np.tile(
            np.array((p.normal_threshold, p.attack_threshold), np.float32), (len(members), 1)
        )
        return Model(
            PoolVote(
                (*STREAMS, *FORESTS),
                Members(np.cumsum([0, *map(len, members)]), thresholds, self._say()),
                trees,
                leaf_confidence(trees, training_set, p.attack_share * 3 ** (1 - 2 * request.sensitivity), p),
            )
        )

    def _earn_say(self, model: Model, labels: TrainingSet) -> Model:
        merits = trial.member_merits(model, labels)
        self._standing += (merits / (merits.max() + 1e-9) - self._standing) / 4
        return Model(replace(model.pool, members=model.pool.members._replace(weights=self._say())))

    def _say(self) -> NDArray[np.float32]:
        at_best = np.array([getattr(self._p, f"{name}_weight") for name in (*STREAMS, *FORESTS)])
        standing = (self._standing + 1e-9) / (self._standing.max() + 1e-9)
        return (at_best * (standing ** (2 * self._p.earned) + 1e-3)).astype(np.float32)


def _teachers(training_set: TrainingSet, learned: NDArray[np.bool_]) -> dict[int, str]:
    """The signatures with a fair share of their hits learned. Any signature's stray may land on an attack."""
    ids, starts, *_ = training_set.signatures
    shares = np.add.reduceat(learned.astype(int), starts[:-1]) / np.diff(starts)
    names = training_set.hit_rows["signature"].gather(starts[:-1])
    return {int(id): name for id, name, share in zip(ids, names, shares, strict=True) if share >= 0.25}


def _teach(stream: StreamLearner, codes: Codes, hit: NDArray[np.bool_]) -> Grown:
    stream.learn(codes, hit)
    return stream.trees(), stream


def _grow_forest(examples: Examples, features: np.ndarray, seeds: np.ndarray, p: Parameters) -> Grown:
    return [grow_tree(examples, features, seed, p) for seed in seeds], None


def _apply_analyst_labels(evidence: Evidence, analyst_labels: pl.DataFrame) -> Evidence:
    """An analyst outranks Suricata: `normal` cancels an episode's hits, and `attack` is a hit."""
    if analyst_labels.is_empty():
        return evidence
    cleared = pl.col("episode").is_in(analyst_labels.remove("attack")["episode"].implode())
    confirmed = (
        analyst_labels.filter("attack")
        .drop("attack")
        .with_columns(
            alert=row_key("uid"),
            alert_ts="ts",
            **BY_ANALYST,
        )
    )
    return evidence.without_hits(cleared).add([], [as_hits(confirmed, due=True)])

"""The default method: stream learners and refitted forests, voting with alert-rate confidence."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.relevance import Relevance
from zeek_bridge.evidence.tables import Evidence, as_hits
from zeek_bridge.evidence.training_set import Flags, TrainingSet
from zeek_bridge.features.keys import row_key
from zeek_bridge.features.table import Codes, Group, columns
from zeek_bridge.model.parameters import DEFAULTS, Parameters
from zeek_bridge.model.trees import Nodes, Trees
from zeek_bridge.model.verdicts import ATTACK
from zeek_bridge.model.version import Model
from zeek_bridge.model.vote import Members, PoolVote
from zeek_bridge.training import validation
from zeek_bridge.training.examples import Examples
from zeek_bridge.training.forest import grow_tree
from zeek_bridge.training.method import BY_ANALYST, Outcome, TrainingRequest
from zeek_bridge.training.novelty import novelty_check
from zeek_bridge.training.rates import leaf_confidence
from zeek_bridge.training.sightings import first_sightings
from zeek_bridge.training.streams import StreamLearner

# Context tells a scan from one failed connection. Members without it catch an attacker whose pace is new.
STREAMS = {
    "hoeffding_tree": columns(Group.FLOW),
    "oza_bag": columns(Group.FLOW, Group.WINDOW, Group.HISTORY),
    "leveraging_bag": columns(Group.FLOW),
}
FORESTS = {"flow_forest": columns(Group.FLOW), "context_forest": columns(Group.FLOW, Group.HISTORY)}
TEACHER_SHARE = 0.25  # Of a signature's hits, learned. Any signature's background hit may land on an attack.

Grown = tuple[list[Nodes], StreamLearner | None]  # A member's trees, and what goes on learning.


class Pool:
    # On the class, so that a stored pool takes up a new release's values.
    parameters = DEFAULTS

    def __init__(self, seed: int = 0, parameters: Parameters | None = None) -> None:
        if parameters:
            self.parameters = parameters
        self._random = np.random.default_rng(seed)
        self._streams = {kind: StreamLearner(kind, features, seed) for kind, features in STREAMS.items()}
        self._relevance = Relevance()

    def learn(self, request: TrainingRequest) -> Outcome:
        p, evidence = self.parameters, _with_analyst_labels(request.evidence, request.analyst_labels)

        def split(evidence: Evidence) -> tuple[TrainingSet | None, TrainingSet | None]:
            relevant = self._relevance.of_hits(evidence, p)
            return validation.split(evidence, relevant, request.analyst_labels["episode"], p)

        training_set, held_out = split(evidence)
        if noisy := training_set.noisy_signatures if training_set else ():
            training_set, held_out = split(evidence.without_hits(pl.col("signature_id").is_in(noisy)))
        if training_set is None:
            return Outcome(
                None, "the labels so far are too few, or too like ordinary traffic, to learn from", noisy
            )

        model = Model(self._grow(training_set, request))
        flagged = validation.verdicts_on_hits(model, training_set) == ATTACK
        # A background hit may share a leaf with attacks, but must not become a known attack.
        learned = flagged & (training_set.hits.excess > p.min_excess)
        model = replace(model, checks=(novelty_check(training_set, learned, self._random, p),))
        if sightings := first_sightings(training_set, learned, p):
            model = replace(model, checks=(*model.checks, sightings))
            learned |= sightings.covers(training_set.hits.codes)

        if held_out and request.current and (fault := validation.fault(model, request.current, held_out, p)):
            return Outcome(None, fault, noisy)
        return Outcome(model, "", noisy, _teachers(training_set, learned))

    def _grow(self, training_set: TrainingSet, request: TrainingRequest) -> PoolVote:
        """Members whose weight is 0 are left out."""
        p, random = self.parameters, self._random
        examples = Examples.of(training_set, p)
        jobs = {
            name: partial(_teach, stream, *examples.balanced_draw(request.fresh_s, random, p))
            for name, stream in self._streams.items()
        } | {
            name: partial(_grow_forest, examples, features, random.integers(1 << 31, size=p.forest_trees), p)
            for name, features in FORESTS.items()
        }
        weights = {name: weight for name in jobs if (weight := getattr(p, f"{name}_weight"))}
        members, streams = zip(
            *request.map_members(operator.call, [jobs[name] for name in weights]), strict=True
        )
        self._streams |= {name: stream for name, stream in zip(weights, streams, strict=True) if stream}
        trees = Trees.join([tree for member in members for tree in member])
        return PoolVote(
            tuple(weights),
            Members(
                tree_starts=np.cumsum([0, *map(len, members)]),
                thresholds=np.full((len(members), 2), (p.normal_threshold, p.attack_threshold), np.float32),
                weights=np.array(list(weights.values()), np.float32),
            ),
            trees,
            leaf_confidence(trees, training_set, request.sensitivity, p),
        )


def _teachers(training_set: TrainingSet, learned: Flags) -> dict[int, str]:
    ids, starts, *_ = training_set.signatures
    teaches = training_set.signature_sums(learned) >= TEACHER_SHARE * np.diff(starts)
    names = training_set.hit_rows["signature"].gather(starts[:-1][teaches])
    return dict(zip(ids[teaches].tolist(), names, strict=True))


def _teach(stream: StreamLearner, codes: Codes, hit: Flags) -> Grown:
    stream.learn(codes, hit)
    return stream.trees(), stream


def _grow_forest(
    examples: Examples, features: NDArray[np.int64], seeds: NDArray[np.int64], p: Parameters
) -> Grown:
    return [grow_tree(examples, features, seed, p) for seed in seeds], None


def _with_analyst_labels(evidence: Evidence, labels: pl.DataFrame) -> Evidence:
    """`attack` is a hit, and `normal` cancels its own episode's hits and no others."""
    if labels.is_empty():
        return evidence
    cleared = pl.col("episode").is_in(labels.remove("attack")["episode"].implode())
    confirmed = labels.filter("attack").drop("attack")
    confirmed = confirmed.with_columns(alert=row_key("uid"), alert_ts="ts", **BY_ANALYST)
    return evidence.without_hits(cleared).add([], [as_hits(confirmed, due=True)])

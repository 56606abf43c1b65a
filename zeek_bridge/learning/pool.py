"""The default method: stream learners and refitted forests, voting with alert-rate confidence."""

import operator
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from zeek_bridge.features.table import Group, columns
from zeek_bridge.learning import rates, trial
from zeek_bridge.learning.evidence import Evidence, as_hits
from zeek_bridge.learning.forest import grow_tree
from zeek_bridge.learning.lesson import Lesson
from zeek_bridge.learning.likeness import UNIT, Precedents, cover
from zeek_bridge.learning.method import BY_ANALYST, Assignment, Outcome
from zeek_bridge.learning.model import BEHAVIOUR_CELLS, Gate, Members, Model, behaviour_cells
from zeek_bridge.learning.precedents import find_precedents
from zeek_bridge.learning.streams import StreamLearner
from zeek_bridge.learning.trees import Trees
from zeek_bridge.learning.verdicts import ATTACK

# Context tells a scan from a stray connection; members without it still catch an attacker whose pace is new.
STREAMS = {
    "hoeffding_tree": columns(Group.FLOW),
    "oza_bag": columns(Group.FLOW, Group.WINDOW, Group.HISTORY),
    "leveraging_bag": columns(Group.FLOW),
}
FORESTS = {"flow_forest": columns(Group.FLOW), "context_forest": columns(Group.FLOW, Group.HISTORY)}
FOREST_TREES = 8
STREAM_DRAW, FOREST_DRAW = 48, 1000  # Rows of each class.
STREAM_SAY = 0.4  # At best, beside a forest's 1: an early split that proves wrong is never taken back.
ACCEPT_AT = (0.5, 0.5)
REACH = 4.0  # How far from every known attack a flow may be, and still be called one.
MAX_KNOWN_ATTACKS = 512
FLOOR = 0.03

Draw = tuple[np.ndarray, np.ndarray]
Member = tuple[list[np.ndarray], StreamLearner | None]  # Its trees, and what goes on learning.


class Pool:
    def __init__(self, seed: int = 0) -> None:
        self._random = np.random.default_rng(seed)
        self._streams = [StreamLearner(kind, features, seed) for kind, features in STREAMS.items()]
        self._standing = np.ones(len(STREAMS) + len(FORESTS))  # Each member's merit beside the best one's.

    def learn(self, assignment: Assignment) -> Outcome:
        evidence = _apply_rulings(assignment.evidence, assignment.rulings)
        lesson, held_back = _prepare(evidence)
        noisy = tuple(lesson.noisy_signatures() if lesson else ())
        if noisy:
            lesson, held_back = _prepare(evidence.without_hits(pl.col("signature_id").is_in(noisy)))
        if lesson is None:
            return Outcome(None, "no labels to learn from", noisy)

        model = self._vote_by_alert_rates(lesson, assignment)
        if held_back:
            merits = trial.member_merits(model, held_back)
            self._standing += (merits / (merits.max() + 1e-9) - self._standing) / 4
            model = replace(model, members=model.members._replace(say=self._say()))
        flagged = model.score(lesson.hits.codes, lesson.hit_rows["behaviour"].to_numpy()).verdicts == ATTACK
        model = replace(
            model, gate=self._gate(lesson, flagged), precedents=find_precedents(lesson, assignment.rulings)
        )

        if held_back and assignment.current:
            merit, to_beat = (
                trial.model_merit(version, held_back) for version in (model, assignment.current)
            )
            if merit < trial.TOLERANCE * to_beat:
                return Outcome(
                    None, f"the candidate had {merit / to_beat:.0%} of its merit on held-back labels", noisy
                )
        return Outcome(model, noisy_signatures=noisy, teachers=_teachers(model, lesson))

    def _vote_by_alert_rates(self, lesson: Lesson, assignment: Assignment) -> Model:
        jobs = [
            partial(_teach, stream, lesson.balanced_draw(STREAM_DRAW, self._random, assignment.fresh_s))
            for stream in self._streams
        ]
        for features in FORESTS.values():
            seeds = self._random.integers(1 << 31, size=FOREST_TREES)
            draws = [lesson.balanced_draw(FOREST_DRAW, self._random) for _ in seeds]
            jobs.append(partial(_grow_forest, draws, features, seeds))
        members, streams = zip(*assignment.map_members(operator.call, jobs), strict=True)
        self._streams = list(filter(None, streams))
        trees = Trees.join([tree for member in members for tree in member])
        thresholds = np.tile(np.array(ACCEPT_AT, np.float32), (len(members), 1))
        return Model(
            (*STREAMS, *FORESTS),
            Members(np.cumsum([0, *map(len, members)]), thresholds, self._say()),
            trees,
            rates.confidence(rates.tally(trees, lesson), FLOOR * 4 ** (1 - 2 * assignment.sensitivity)),
            Gate.open(),
            Precedents.none(),
        )

    def _say(self) -> np.ndarray:
        at_best = np.repeat([STREAM_SAY, 1.0], [len(STREAMS), len(FORESTS)])
        return (at_best * (self._standing**2 + 1e-3)).astype(np.float32)

    def _gate(self, lesson: Lesson, flagged: np.ndarray) -> Gate:
        familiar = np.zeros(BEHAVIOUR_CELLS, np.bool_)
        familiar[behaviour_cells(lesson.sample_rows["behaviour"].to_numpy())] = True
        # Shuffled, the commonest attacks tend to come first, where the kernel finds them soonest.
        attacks = lesson.hits.codes[self._random.permutation(np.flatnonzero(flagged))]
        return Gate(cover(attacks, int(REACH * UNIT / 3), MAX_KNOWN_ATTACKS), int(REACH * UNIT), familiar)


def _teach(stream: StreamLearner, draw: Draw) -> Member:
    stream.learn(*draw)
    return stream.trees(), stream


def _grow_forest(draws: list[Draw], features: np.ndarray, seeds: np.ndarray) -> Member:
    return [grow_tree(*draw, features, seed) for draw, seed in zip(draws, seeds, strict=True)], None


def _prepare(evidence: Evidence) -> tuple[Lesson | None, Lesson | None]:
    taught, held_back = trial.hold_back(evidence)
    return Lesson.of(taught), held_back


def _apply_rulings(evidence: Evidence, rulings: pl.DataFrame) -> Evidence:
    """An analyst outranks Suricata: `normal` cancels an episode's hits, and `attack` is a hit."""
    if rulings.is_empty():
        return evidence
    cleared = pl.col("episode").is_in(rulings.remove("attack")["episode"].implode())
    confirmed = (
        rulings.filter("attack")
        .drop("attack")
        .with_columns(
            alert=pl.col("uid").hash(),
            alert_ts="ts",
            **BY_ANALYST,
        )
    )
    return evidence.without_hits(cleared).add([], [as_hits(confirmed, due=True)])


def _teachers(model: Model, lesson: Lesson) -> dict[int, str]:
    flagged = model.score(lesson.hits.codes, lesson.hit_rows["behaviour"].to_numpy()).verdicts == ATTACK
    hits = lesson.hit_rows[["signature_id", "signature"]].filter(flagged)
    return dict(hits.unique("signature_id", maintain_order=True).iter_rows())

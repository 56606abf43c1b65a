"""The first stage: the pool votes, and may reject (algorithm 1 of the delayed-updates paper)."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.bayes import BayesLeaves, add_confidence
from zeek_bridge.model.stage import Judgement
from zeek_bridge.model.trees import BLOCK, Places, Trees, is_array, load, stump, walk, workspace
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED

Votes = NDArray[np.uint8]  # The verdict of each member (rows) on each flow (columns). REJECTED abstains.


class Members(NamedTuple):
    tree_starts: NDArray[np.int64]  # Member m has the trees from tree_starts[m] up to tree_starts[m + 1].
    thresholds: NDArray[np.float32]  # The confidence at which each member accepts NORMAL, and ATTACK.
    weights: NDArray[np.float32]  # Of each member's vote.


@dataclass(frozen=True)
class PoolVote:
    """The weighted majority of the members that do not abstain. No votes, or a tie, is a rejection."""

    name: ClassVar[str] = "votes"

    names: tuple[str, ...]  # Of the members.
    members: Members
    trees: Trees
    confidence: NDArray[np.float32]  # For each leaf: in NORMAL, and in ATTACK.
    bayes: BayesLeaves | None = None  # Leaves whose confidence depends on the flow.

    @classmethod
    def untrained(cls) -> "PoolVote":
        """One member, which always abstains."""
        members = Members(np.arange(2), np.ones((1, 2), np.float32), np.full(1, 1e-6, np.float32))
        return cls(("untrained",), members, Trees.join([stump()]), np.zeros((1, 2), np.float32))

    def apply(self, judgement: Judgement) -> None:
        votes, judgement.scores.suspicion[:] = self._poll(judgement.codes)
        judgement.scores.novel[:] = False
        count_votes(judgement, votes, self.members.weights)

    def votes(self, codes: Codes) -> Votes:
        return self._poll(codes)[0]

    def is_sound(self) -> bool:
        (nodes, roots), (starts, thresholds, weights) = self.trees, self.members
        return bool(
            self.trees.is_sound()
            and is_array(starts, np.int64, len(self.names) + 1)
            and (starts[0], starts[-1]) == (0, len(roots))
            and (starts[1:] > starts[:-1]).all()
            and is_array(weights, np.float32, len(self.names))
            and is_array(thresholds, np.float32, len(weights), 2)
            and is_array(self.confidence, np.float32, len(nodes), 2)
            and (self.bayes is None or self.bayes.is_sound(len(nodes)))
        )

    def _poll(self, codes: Codes) -> tuple[Votes, NDArray[np.float32]]:
        return _poll(codes, self.trees.nodes, self.trees.roots, self.confidence, self.members, self.bayes)


def count_votes(judgement: Judgement, votes: Votes, weights: NDArray[np.float32]) -> None:
    """Adds the votes to those already cast, and sets each verdict to the majority."""
    _count(votes, weights, judgement.margin, judgement.scores.verdicts)
    judgement.total_weight += float(weights.sum())


@njit(cache=True, nogil=True, error_model="numpy")
def _poll(
    codes: Codes,
    nodes: np.ndarray,
    roots: np.ndarray,
    confidence: NDArray[np.float32],
    members: Members,
    bayes: BayesLeaves | None,
) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
    """A member's confidence is the mean over its trees. It votes for a class if that passes the threshold."""
    starts, thresholds, weights = members
    votes = np.empty((len(weights), len(codes)), np.uint8)
    suspicion = np.zeros(len(codes), np.float32)
    (columns, places), sums = workspace(), np.empty((BLOCK, 2), np.float32)
    for start in range(0, len(codes), BLOCK):
        block = codes[start : start + BLOCK]
        load(block, columns)
        for member in range(len(weights)):
            sums[:] = 0
            for tree in range(starts[member], starts[member + 1]):
                walk(nodes, roots, tree, columns, places)
                if bayes is None:  # Settled when the kernel is compiled.
                    _add_fixed(confidence[roots[tree] :], places, sums)
                else:
                    add_confidence(bayes, confidence, block, roots[tree], places, sums)
            trees = np.float32(starts[member + 1] - starts[member])
            least_normal, least_attack = (
                trees * thresholds[member, NORMAL],
                trees * thresholds[member, ATTACK],
            )
            share = weights[member] / (trees * weights.sum())
            member_votes, block_suspicion = votes[member, start:], suspicion[start:]
            for i in range(len(block)):
                vote = NORMAL if sums[i, NORMAL] >= least_normal else REJECTED
                member_votes[i] = ATTACK if sums[i, ATTACK] >= least_attack else vote
                block_suspicion[i] += share * sums[i, ATTACK]
    return votes, suspicion


@njit(cache=True, nogil=True)
def _add_fixed(confidence: NDArray[np.float32], places: Places, sums: NDArray[np.float32]) -> None:
    # As complex numbers, the two classes are fetched and added together.
    pairs, totals = confidence.view(np.complex64), sums.view(np.complex64)
    for i in range(BLOCK):
        totals[i, 0] += pairs[places[i], 0]


@njit(cache=True, nogil=True)
def _count(
    votes: Votes, weights: NDArray[np.float32], margin: NDArray[np.float32], verdicts: NDArray[np.uint8]
) -> None:
    for member in range(len(weights)):
        for i in range(len(margin)):
            margin[i] += weights[member] * (
                np.float32(votes[member, i] == ATTACK) - np.float32(votes[member, i] == NORMAL)
            )
    for i in range(len(margin)):
        verdicts[i] = ATTACK if margin[i] > 0 else NORMAL if margin[i] < 0 else REJECTED

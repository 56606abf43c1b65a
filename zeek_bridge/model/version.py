"""A model version: plain arrays, and the kernel that turns them into verdicts (the paper's algorithm 1)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys
from zeek_bridge.features.table import FLOW_WIDTH, Codes
from zeek_bridge.model.bayes import BayesLeaves, add_confidence
from zeek_bridge.model.distance import PORT, Precedents, first_near
from zeek_bridge.model.imported import ImportedMember, guest_votes
from zeek_bridge.model.trees import BLOCK, Places, Trees, TreeSum, load, stump, walk, workspace
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED, Scores

BEHAVIOUR_CELLS = 1 << 16
KEPT_VERSIONS = 48


class Members(NamedTuple):
    tree_starts: NDArray[np.int64]  # Member m has the trees from tree_starts[m] up to tree_starts[m + 1].
    thresholds: NDArray[np.float32]  # The confidence at which each member accepts NORMAL, and ATTACK.
    say: NDArray[np.float32]  # The weight of each member's vote.


class Gate(NamedTuple):
    """Rejects verdicts on flows unlike anything that the pool has learned from."""

    known_attacks: Codes  # An attack verdict stands near one of these flows,
    reach: NDArray[np.int32]  # as near as each one's reach.
    familiar: NDArray[np.bool_]  # A normal verdict stands for these behaviours.

    @classmethod
    def open(cls) -> "Gate":
        everywhere = np.full(1, np.iinfo(np.int32).max, np.int32)
        return cls(np.zeros((1, FLOW_WIDTH), np.uint16), everywhere, np.ones(BEHAVIOUR_CELLS, np.bool_))


def behaviour_cells(behaviours: Keys) -> NDArray[np.int64]:
    return behaviours.view(np.int64) & (BEHAVIOUR_CELLS - 1)


@dataclass(frozen=True)
class Model:
    names: tuple[str, ...]  # Of the members.
    members: Members
    trees: Trees
    confidence: NDArray[np.float32]  # For each leaf: in NORMAL, and in ATTACK.
    gate: Gate
    precedents: Precedents
    version: int = 0
    bayes: BayesLeaves | None = None  # Leaves whose confidence depends on the flow.
    detectors: tuple[TreeSum, ...] = ()  # By class. A verdict stands unless its margin is negative.
    guests: tuple[ImportedMember, ...] = ()  # They vote beside the members.

    @classmethod
    def of_guests(cls, guests: tuple[ImportedMember, ...]) -> "Model":
        """For a site that has learned nothing yet: its one member of its own always abstains."""
        members = Members(np.arange(2), np.ones((1, 2), np.float32), np.full(1, 1e-6, np.float32))
        trees, confidence = Trees.join([stump()]), np.zeros((1, 2), np.float32)
        return cls(("untrained",), members, trees, confidence, Gate.open(), Precedents.none(), guests=guests)

    def score(self, codes: Codes, behaviours: Keys) -> Scores:
        votes, suspicion = self._poll(codes)
        say = self.members.say
        if self.guests:
            theirs = guest_votes(self.guests, codes)
            suspicion *= say.sum()
            for guest, its_votes in zip(self.guests, theirs, strict=True):
                suspicion[its_votes == ATTACK] += guest.say
            votes = np.vstack([votes, theirs])
            say = np.append(say, [guest.say for guest in self.guests]).astype(np.float32)
            suspicion = np.minimum(suspicion / say.sum(), 1)
        verdicts = _majority(votes, say)
        novel = _review(codes, behaviour_cells(behaviours), self.gate, self.precedents, verdicts, suspicion)
        for verdict, detector in enumerate(self.detectors):
            judged = np.flatnonzero(verdicts == verdict)
            outliers = judged[detector.margins(codes[judged]) < 0]
            verdicts[outliers], novel[outliers] = REJECTED, True
        return Scores(verdicts, suspicion, novel)

    def votes(self, codes: Codes) -> NDArray[np.uint8]:
        """The verdict of each member (rows) on each flow (columns)."""
        return self._poll(codes)[0]

    def _poll(self, codes: Codes) -> tuple[NDArray[np.uint8], NDArray[np.float32]]:
        return _poll(codes, self.trees.nodes, self.trees.roots, self.confidence, self.members, self.bayes)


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
    starts, thresholds, say = members
    votes = np.empty((len(say), len(codes)), np.uint8)
    suspicion = np.zeros(len(codes), np.float32)
    (columns, places), sums = workspace(), np.empty((BLOCK, 2), np.float32)
    for start in range(0, len(codes), BLOCK):
        block = codes[start : start + BLOCK]
        load(block, columns)
        for member in range(len(say)):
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
            share = say[member] / (trees * say.sum())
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
def _majority(votes: NDArray[np.uint8], say: NDArray[np.float32]) -> NDArray[np.uint8]:
    """The weighted majority of the members that accept. No votes, or a tie, is a rejection."""
    lead = np.zeros(votes.shape[1], np.float32)
    for member in range(len(say)):
        for i in range(len(lead)):
            lead[i] += say[member] * (
                np.float32(votes[member, i] == ATTACK) - np.float32(votes[member, i] == NORMAL)
            )
    verdicts = np.empty(len(lead), np.uint8)
    for i in range(len(lead)):
        verdicts[i] = ATTACK if lead[i] > 0 else NORMAL if lead[i] < 0 else REJECTED
    return verdicts


@njit(cache=True, nogil=True)
def _review(
    codes: Codes,
    cells: NDArray[np.int64],
    gate: Gate,
    precedents: Precedents,
    verdicts: NDArray[np.uint8],
    suspicion: NDArray[np.float32],
) -> NDArray[np.bool_]:
    """Applies the precedents and the gate to `verdicts`. Returns which flows were novel."""
    known_attacks, reach, familiar = gate
    known, radii, settled, port_starts = precedents
    novel = np.zeros(len(codes), np.bool_)
    for i in range(len(codes)):
        port = codes[i, PORT]
        precedent = first_near(codes, i, known, radii, port_starts[port], port_starts[port + 1])
        if precedent >= 0:
            verdicts[i] = settled[precedent]
            suspicion[i] = settled[precedent] == ATTACK
        elif verdicts[i] == ATTACK:
            novel[i] = first_near(codes, i, known_attacks, reach, 0, len(reach)) < 0
        else:
            novel[i] = not familiar[cells[i]]
        if novel[i]:
            verdicts[i] = REJECTED
    return novel

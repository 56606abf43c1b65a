"""Gives each leaf its confidence, from how often Suricata hit the episodes that fall in it.

Trees only cut feature space into regions. A region is an attack if its hits are both several times what
their signatures would stray on so many flows, and spread over a fair share of its episodes.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.learning.lesson import Hits, Lesson, Sample, Signatures
from zeek_bridge.learning.strays import Floats
from zeek_bridge.learning.trees import Trees

LIFT = 2.0
DOUBT = 2.0
UNSEEN_ROWS = 2.0
SUPPORT = 2.0
SHARP = 3.0


class Tally(NamedTuple):
    """For each node. Hits of signatures that fire there no more than by chance are left out."""

    rows: Floats  # Of hits, faded.
    lift: Floats  # Hit flows over those expected by chance.
    hit: Floats  # Hit episodes and
    quiet: Floats  # the others, by influence.
    support: Floats  # Quiet episodes.


def tally(trees: Trees, lesson: Lesson) -> Tally:
    sample_leaves, hit_leaves = trees.leaves(lesson.sample.codes), trees.leaves(lesson.hits.codes)
    return Tally(
        *_tally(len(trees.nodes), sample_leaves, hit_leaves, lesson.sample, lesson.hits, lesson.signatures)
    )


def confidence(counts: Tally, floor: float) -> NDArray[np.float32]:
    """In NORMAL and in ATTACK, given the share of hit episodes at which a region is an attack."""
    # A Poisson count's root has a standard deviation of one half.
    beyond_chance = 2 * np.sqrt(counts.rows) * (1 - np.sqrt(LIFT / np.maximum(counts.lift, 1e-9)))
    share = counts.hit / np.maximum(counts.hit + counts.quiet, 1e-9)
    widespread = 1 - 1 / (1 + (share / floor) ** SHARP)
    attack = widespread / (1 + np.exp(-2 * (beyond_chance - DOUBT).clip(-20, 20)))
    cleared = np.where(counts.lift > LIFT, 1 - widespread, 1 - attack)
    normal = cleared * counts.support / (counts.support + SUPPORT)
    return np.column_stack([normal, attack]).astype(np.float32)


@njit(cache=True, nogil=True, error_model="numpy")
def _tally(
    nodes: int,
    sample_leaves: NDArray[np.uint32],
    hit_leaves: NDArray[np.uint32],
    sample: Sample,
    hits: Hits,
    signatures: Signatures,
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    # Silence from before a leaf's signatures first fired is no evidence against them.
    rows, onset, flows, quiet = np.zeros(nodes), np.zeros(nodes), np.zeros(nodes), np.zeros(nodes)
    for leaves in hit_leaves:
        for signature, since in enumerate(signatures.onsets):
            for hit in range(signatures.starts[signature], signatures.starts[signature + 1]):
                leaf = leaves[hit]
                rows[leaf] += 1
                onset[leaf] += since
                flows[leaf] += UNSEEN_ROWS * hits.unseen_flows[hit]
                quiet[leaf] += UNSEEN_ROWS * hits.unseen_influence[hit]
    for leaf in np.flatnonzero(rows):
        onset[leaf], flows[leaf], quiet[leaf] = (
            onset[leaf] / rows[leaf],
            flows[leaf] / rows[leaf],
            quiet[leaf] / rows[leaf],
        )

    support = np.zeros(nodes)
    for leaves in sample_leaves:
        for row, leaf in enumerate(leaves):
            watched = sample.end[row] >= onset[leaf]
            flows[leaf] += watched * sample.flows[row]
            quiet[leaf] += watched * sample.influence[row]
            support[leaf] += sample.quiet[row]

    count, hit_flows, strays, hit_episodes = (
        np.zeros(nodes),
        np.zeros(nodes),
        np.zeros(nodes),
        np.zeros(nodes),
    )
    own_flows, charged = np.zeros(nodes), np.full(nodes, -1)
    for leaves in hit_leaves:
        for signature, rate in enumerate(signatures.stray_rates):
            own = range(signatures.starts[signature], signatures.starts[signature + 1])
            for hit in own:
                own_flows[leaves[hit]] += hits.flows[hit]
            for hit in own:
                leaf = leaves[hit]
                expected = rate * max(flows[leaf], own_flows[leaf])
                if own_flows[leaf] > expected:
                    count[leaf] += hits.fade[hit]
                    hit_flows[leaf] += hits.flows[hit]
                    hit_episodes[leaf] += hits.influence[hit]
                    strays[leaf] += expected * (charged[leaf] != signature)
                    charged[leaf] = signature
            for hit in own:
                own_flows[leaves[hit]] = 0
    return count, hit_flows / (strays + 1e-9), hit_episodes, quiet, support

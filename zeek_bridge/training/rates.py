"""Gives each leaf its confidence, from how often Suricata hit the episodes that fall in it.

Trees only cut feature space into regions. A region is an attack if some signature fires there significantly
more than its background rate, and on enough episodes to mean that a fair share of them are attacks.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.evidence.background import Floats
from zeek_bridge.evidence.training_set import Hits, Sample, Signatures, TrainingSet
from zeek_bridge.kernels import njit
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.trees import Trees

Leaves = NDArray[np.uint32]
Records = NDArray[Any]

LEAF_COUNTS = np.dtype(
    [
        ("onset", "f8"),  # When its signatures first fired. Earlier silence is no evidence against them.
        ("flows", "f8"),  # Since then, in the episodes that touch the leaf;
        ("episodes", "f8"),  # those episodes;
        ("quiet", "f8"),  # and the weight of the quiet ones.
        ("support", "f8"),  # Quiet episodes at any time.
        ("hit", "f8"),  # The weight of the hits beyond the background,
        ("attacks", "f8"),  # and of the attacks, hit or not, that they imply.
        ("significance", "f8"),  # Of the most telling signature.
    ]
)
# One signature's hits in a leaf.
SIGNATURE_COUNTS = np.dtype(
    [("episodes", "f8"), ("hits", "f8"), ("seen", "f8"), ("weight", "f8"), ("latest", "i8")]
)


def leaf_confidence(
    trees: Trees, training_set: TrainingSet, sensitivity: float, p: Parameters
) -> NDArray[np.float32]:
    """For each node: in NORMAL and in ATTACK."""
    return confidence(count_leaves(trees, training_set, p), sensitivity, p)


def confidence(leaves: Records, sensitivity: float, p: Parameters) -> NDArray[np.float32]:
    """From LEAF_COUNTS, by these formulas.

    share      = attacks / (hit + quiet)
    widespread = x / (1 + x), where x = (share / (attack_share * 3 ** (1 - 2 * sensitivity))) ** 3
    attack     = widespread * sigmoid(1.5 * significance)
    doubt      = widespread * sigmoid(1.5 * (significance + doubt_margin))
    normal     = (1 - doubt) * support / (support + normal_episodes)
    """
    share = leaves["attacks"] / (leaves["hit"] + leaves["quiet"] + 1e-9)
    widespread = 1 - 1 / (1 + (share / (p.attack_share * 3 ** (1 - 2 * sensitivity))) ** 3)
    attack = widespread * _sigmoid(1.5 * leaves["significance"])
    doubt = widespread * _sigmoid(1.5 * (leaves["significance"] + p.doubt_margin))
    normal = (1 - doubt) * leaves["support"] / (leaves["support"] + p.normal_episodes)
    return np.column_stack([normal, attack]).astype(np.float32)


def count_leaves(trees: Trees, training_set: TrainingSet, p: Parameters) -> Records:
    """LEAF_COUNTS for each node."""
    leaves, own = np.zeros(len(trees.nodes), LEAF_COUNTS), np.zeros(len(trees.nodes), SIGNATURE_COUNTS)
    leaves["significance"], own["latest"] = -np.inf, -1
    sample, hits, signatures = training_set.sample, training_set.hits, training_set.signatures
    hit_leaves, onsets = trees.leaves(hits.codes), np.repeat(signatures.onsets, np.diff(signatures.starts))
    _start_from_hits(leaves, hit_leaves, onsets, hits, p)
    _count_sample(leaves, trees.leaves(sample.codes), sample)
    _count_signatures(leaves, own, hit_leaves, hits, signatures, sample.flows.sum(), p)
    return leaves


def _sigmoid(x: Floats) -> Floats:
    return np.asarray(1 / (1 + np.exp(-x.clip(-30, 30))))


@njit(cache=True, nogil=True, error_model="numpy")
def _start_from_hits(leaves: Records, hit_leaves: Leaves, onsets: Floats, hits: Hits, p: Parameters) -> None:
    """Sets each leaf's onset, and what the sample may have missed there, to the mean over its hits."""
    counts = np.zeros(len(leaves))
    for places in hit_leaves:
        for hit, place in enumerate(places):
            leaf = leaves[place]
            counts[place] += 1
            step = 1 / counts[place]
            leaf.onset += step * (onsets[hit] - leaf.onset)
            leaf.flows += step * (p.unseen_rows * hits.unseen_flows[hit] - leaf.flows)
            leaf.quiet += step * (p.unseen_rows * hits.unseen_weight[hit] - leaf.quiet)


@njit(cache=True, nogil=True)
def _count_sample(leaves: Records, sample_leaves: Leaves, sample: Sample) -> None:
    latest = np.full(len(leaves), -1)
    for places in sample_leaves:
        for row, place in enumerate(places):
            leaf = leaves[place]
            watched, first = sample.end[row] >= leaf.onset, latest[place] != sample.episode[row]
            latest[place] = sample.episode[row]
            leaf.flows += (watched & first) * sample.episode_flows[row]
            leaf.episodes += (watched & first) * sample.episodes[row]
            leaf.quiet += watched * sample.weight[row]
            leaf.support += (first & sample.quiet[row]) * sample.episodes[row]


@njit(cache=True, nogil=True, error_model="numpy")
def _count_signatures(
    leaves: Records,
    owns: Records,
    hit_leaves: Leaves,
    hits: Hits,
    signatures: Signatures,
    all_flows: float,
    p: Parameters,
) -> None:
    """Adds each signature's hits to its leaves, and the attacks that they imply: `hits / coverage`.

    Its coverage is the share of episodes that it hits, averaged over its hits: the label frequency of
    positive-unlabelled learning.
    """
    touched = np.empty(len(leaves), np.int64)
    for signature, rate in enumerate(signatures.background_rates):
        count = 0
        for places in hit_leaves:
            for hit in range(signatures.starts[signature], signatures.starts[signature + 1]):
                own = owns[places[hit]]
                if own.latest < 0:
                    touched[count] = places[hit]
                    count += 1
                first, own.latest = own.latest != hits.episode[hit], hits.episode[hit]
                own.episodes += first * hits.episodes[hit]
                own.hits += first * hits.episode_hits[hit]
                own.seen += first * hits.seen[hit]
                own.weight += hits.weight[hit] * (hits.excess[hit] > 0)

        covered, total = 0.0, 1e-9
        for place in touched[:count]:
            leaf, own = leaves[place], owns[place]
            score = significance(leaf, own, rate, signatures.background_hits[signature], all_flows, p)
            leaf.significance = max(leaf.significance, score)
            own.weight *= score > -np.inf
            covered += own.weight**2 / (own.weight + leaf.quiet + 1e-9)
            total += own.weight
        coverage = min(max(covered / total, p.min_coverage), p.max_coverage)
        for place in touched[:count]:
            leaf, own = leaves[place], owns[place]
            leaf.hit += own.weight
            leaf.attacks += own.weight / coverage
            own.episodes, own.hits, own.seen, own.weight, own.latest = 0, 0, 0, 0, -1


@njit(cache=True, error_model="numpy")
def significance(
    leaf: np.record, own: np.record, rate: float, background_hits: float, all_flows: float, p: Parameters
) -> float:
    """The log-likelihood ratio of two rates, the leaf's and the background's, against one rate for both.

        max(by flows, by episodes) + the background's term - few_hits / seen - log(all flows / leaf's flows)

    Counting flows, as Poisson, suits a rule that hits every one. Counting episodes, as binomial, suits a
    thresholded rule. The last term is Bonferroni's: the smaller the leaf, the more like it could have been
    tried. The result is minus infinity unless the hits exceed `min_lift` times the background `rate`.
    """
    flows, episodes = max(leaf.flows, own.hits), max(leaf.episodes, 1.05 * own.episodes)
    one_rate = (own.hits + background_hits) / (flows + background_hits / rate)
    ratio = -np.inf
    if own.hits > p.min_lift * rate * flows:
        ratio = own.seen * _poisson_gap(own.hits / flows, one_rate)
    share, by_chance = own.episodes / episodes, -np.expm1(-one_rate * flows / episodes)
    if share > max(by_chance, -p.min_lift * np.expm1(-rate * flows / episodes)):
        gap = share * np.log(share / by_chance) + (1 - share) * np.log((1 - share) / (1 - by_chance))
        ratio = max(ratio, gap * episodes * own.seen / own.hits)
    ratio += background_hits * _poisson_gap(rate, one_rate)
    return float(ratio - p.few_hits / own.seen - np.log(max(all_flows / flows, 1)))


@njit(inline="always")
def _poisson_gap(rate: float, supposed: float) -> float:
    """The log-likelihood lost, for each event, by supposing another rate."""
    return float(np.log(rate / supposed) - 1 + supposed / rate)

"""Gives each leaf its confidence, from how often Suricata hit the episodes that fall in it.

Trees only cut feature space into regions. A region is an attack if some signature fires there well beyond
its stray rate, and on enough episodes, for that signature, to mean that a fair share of them are attacks.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from zeek_bridge.evidence.background import Floats
from zeek_bridge.evidence.training_set import Hits, Sample, Signatures, TrainingSet
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.trees import Trees

Leaves = NDArray[np.uint32]

_LEAF = np.dtype(
    [
        ("onset", "f8"),  # When its signatures first fired. Earlier silence is no evidence against them.
        ("flows", "f8"),  # Since then, in the episodes that touch the leaf;
        ("episodes", "f8"),  # those episodes;
        ("quiet", "f8"),  # and the influence of the quiet ones.
        ("support", "f8"),  # Quiet episodes at any time.
        ("hit", "f8"),  # The influence of hits beyond chance,
        ("attacks", "f8"),  # and of the attacks, hit or not, that they imply.
        ("surprise", "f8"),  # The log-likelihood ratio against chance, for the most telling signature.
    ]
)
# One signature's hits in a leaf.
_OWN = np.dtype([("episodes", "f8"), ("hits", "f8"), ("seen", "f8"), ("influence", "f8"), ("latest", "i8")])


def leaf_confidence(
    trees: Trees, training_set: TrainingSet, least_share: float, p: Parameters
) -> NDArray[np.float32]:
    """For each node: in NORMAL and in ATTACK. At `least_share` of attacks, a region is called one."""
    leaves = _tally(trees, training_set, p)
    share = leaves["attacks"] / (leaves["hit"] + leaves["quiet"] + 1e-9)
    widespread = 1 - 1 / (1 + (share / least_share) ** 3)
    attack = widespread * _belief(leaves["surprise"])
    doubt = widespread * _belief(leaves["surprise"] + p.doubt_margin)
    normal = (1 - doubt) * leaves["support"] / (leaves["support"] + p.normal_episodes)
    return np.column_stack([normal, attack]).astype(np.float32)


def _tally(trees: Trees, training_set: TrainingSet, p: Parameters) -> np.ndarray:
    leaves, own = np.zeros(len(trees.nodes), _LEAF), np.zeros(len(trees.nodes), _OWN)
    leaves["surprise"], own["latest"] = -np.inf, -1
    hits, signatures, hit_leaves = (
        training_set.hits,
        training_set.signatures,
        trees.leaves(training_set.hits.codes),
    )
    onsets = np.repeat(signatures.onsets, np.diff(signatures.starts))
    _start_from_hits(leaves, hit_leaves, onsets, hits, p)
    _count_sample(leaves, trees.leaves(training_set.sample.codes), training_set.sample)
    _weigh_signatures(leaves, own, hit_leaves, hits, signatures, training_set.sample.flows.sum(), p)
    return leaves


def _belief(surprise: Floats) -> Floats:
    return 1 / (1 + np.exp(-1.5 * surprise.clip(-20, 20)))


@njit(cache=True, nogil=True, error_model="numpy")
def _start_from_hits(
    leaves: np.ndarray, hit_leaves: Leaves, onsets: Floats, hits: Hits, p: Parameters
) -> None:
    """Sets each leaf's onset, and what the sample may have missed there, to the mean over its hits."""
    counts = np.zeros(len(leaves))
    for places in hit_leaves:
        for hit, place in enumerate(places):
            leaf = leaves[place]
            counts[place] += 1
            step = 1 / counts[place]
            leaf.onset += step * (onsets[hit] - leaf.onset)
            leaf.flows += step * (p.unseen_rows * hits.unseen_flows[hit] - leaf.flows)
            leaf.quiet += step * (p.unseen_rows * hits.unseen_influence[hit] - leaf.quiet)


@njit(cache=True, nogil=True)
def _count_sample(leaves: np.ndarray, sample_leaves: Leaves, sample: Sample) -> None:
    latest = np.full(len(leaves), -1)
    for places in sample_leaves:
        for row, place in enumerate(places):
            leaf = leaves[place]
            watched, first = sample.end[row] >= leaf.onset, latest[place] != sample.episode[row]
            latest[place] = sample.episode[row]
            leaf.flows += (watched & first) * sample.episode_flows[row]
            leaf.episodes += (watched & first) * sample.episodes[row]
            leaf.quiet += watched * sample.influence[row]
            leaf.support += (first & sample.quiet[row]) * sample.episodes[row]


@njit(cache=True, nogil=True, error_model="numpy")
def _weigh_signatures(
    leaves: np.ndarray,
    owns: np.ndarray,
    hit_leaves: Leaves,
    hits: Hits,
    signatures: Signatures,
    all_flows: float,
    p: Parameters,
) -> None:
    touched = np.empty(len(leaves), np.int64)
    for signature, stray_rate in enumerate(signatures.stray_rates):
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
                own.influence += hits.influence[hit] * (hits.credit[hit] > 0)

        # Where the signature fires beyond chance, the share of episodes that it hits is its coverage.
        covered, total = 0.0, 1e-9
        for place in touched[:count]:
            leaf, own = leaves[place], owns[place]
            surprise = _surprise(leaf, own, stray_rate, signatures.strays[signature], all_flows, p)
            leaf.surprise = max(leaf.surprise, surprise)
            own.influence *= surprise > -np.inf
            covered += own.influence**2 / (own.influence + leaf.quiet + 1e-9)
            total += own.influence
        for place in touched[:count]:
            leaf, own = leaves[place], owns[place]
            leaf.hit += own.influence
            leaf.attacks += own.influence / min(max(covered / total, p.min_coverage), p.max_coverage)
            own.episodes, own.hits, own.seen, own.influence, own.latest = 0, 0, 0, 0, -1


@njit(cache=True, error_model="numpy")
def _surprise(
    leaf: np.record, own: np.record, stray_rate: float, strays: float, all_flows: float, p: Parameters
) -> float:
    """How much likelier a signature's hits are with a rate of the leaf's own than with one rate for all.

    It counts by flows, which suits a rule that hits every one, and by episodes, which suits a thresholded
    rule, and takes the stronger. The smaller the leaf, the more like it could have been tried, which costs
    the logarithm of its share of the traffic.
    """
    flows, episodes = max(leaf.flows, own.hits), max(leaf.episodes, 1.05 * own.episodes)
    one_rate = (own.hits + strays) / (flows + strays / stray_rate)
    ratio = -np.inf
    if own.hits > p.min_lift * stray_rate * flows:
        ratio = own.seen * _poisson_gap(own.hits / flows, one_rate)
    share, by_chance = own.episodes / episodes, -np.expm1(-one_rate * flows / episodes)
    if share > max(by_chance, -p.min_lift * np.expm1(-stray_rate * flows / episodes)):
        gap = share * np.log(share / by_chance) + (1 - share) * np.log((1 - share) / (1 - by_chance))
        ratio = max(ratio, gap * episodes * own.seen / own.hits)
    ratio += strays * _poisson_gap(stray_rate, one_rate)
    return ratio - p.few_hits / own.seen - np.log(max(all_flows / flows, 1))


@njit(inline="always")
def _poisson_gap(rate: float, supposed: float) -> float:
    """The log-likelihood lost, for each event, by supposing another rate."""
    return np.log(rate / supposed) - 1 + supposed / rate

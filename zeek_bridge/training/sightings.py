"""Learns from a single alert on a burst of flows that are rare at this site: a first sighting.

A rule that is limited by source may hit one flow of thousands, once. By its rate that is a background hit.
What sets it apart is that the signature has fired on no other port, and that hardly anyone else behaves so.
"""

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.evidence.training_set import Flags, TrainingSet
from zeek_bridge.features.context import EPISODE_S
from zeek_bridge.model.distance import PORT, UNIT, distances
from zeek_bridge.model.overrides import Overrides
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.verdicts import ATTACK

MAX_EXAMINED = 64  # Hits, the latest first.


def first_sightings(training_set: TrainingSet, learned: Flags, p: Parameters) -> Overrides | None:
    """Overrides for the sightings among the hits that the pool has not `learned`."""
    rows, codes = training_set.hit_rows, training_set.hits.codes
    hits = np.flatnonzero((rows["alerted"] & rows["one_port"]).to_numpy() & ~learned)
    hits, radii = hits[np.argsort(-rows["end"].to_numpy()[hits], kind="stable")], {}
    for _ in range(MAX_EXAMINED):
        if not len(hits):
            break
        if radius := _radius(training_set, hits[0], p):
            radii[hits[0]] = radius
        hits = hits[distances(codes[hits], codes, hits[0]) > max(radius // 2, p.min_sighting_radius * UNIT)]
    if not radii:
        return None
    return Overrides.of(codes[list(radii)], np.array(list(radii.values())), np.full(len(radii), ATTACK))


def _radius(training_set: TrainingSet, hit: int, p: Parameters) -> int:
    """How far the hit's look-alikes are rare, or 0 if it is no sighting."""
    sample, codes = training_set.sample, training_set.hits.codes
    host, end = training_set.hit_rows["host", "end"].row(hit)
    rows = np.flatnonzero(sample.codes[:, PORT] == codes[hit, PORT])
    apart, ends = distances(sample.codes[rows], codes, hit), sample.end[rows]
    hosts = training_set.sample_rows["host"].to_numpy()[rows]
    burst = (hosts == host) & (abs(ends - end) < EPISODE_S)
    others = sample.quiet[rows] & ~burst
    radius = rare_radius(apart[others], hosts[others] + (ends[others] // 3600).astype(np.uint64), p)
    is_burst = sample.flows[rows][burst & (apart <= radius)].sum() >= p.burst_flows
    return radius if is_burst and radius >= p.min_sighting_radius * UNIT else 0


def rare_radius(apart: NDArray[np.int32], host_hours: NDArray[np.uint64], p: Parameters) -> int:
    """Half the distance at which quiet flows come from more than `rare_host_hours` different host-hours.

    A few are allowed, because other victims that drew no alert are among the quiet flows.
    """
    order = np.argsort(apart, kind="stable")
    nearest = np.sort(apart[order][np.unique(host_hours[order], return_index=True)[1]])
    return int((nearest[p.rare_host_hours :] / 2).min(initial=p.max_sighting_radius * UNIT))

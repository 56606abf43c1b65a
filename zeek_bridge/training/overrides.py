"""Finds the flows that are evidence enough on their own: first sightings, and analysts' labels.

A rule limited by source may hit one flow of thousands, once. By its rate that is a stray. What sets it
apart is that the signature has fired nowhere else, and that this network had never behaved so before.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.features.context import EPISODE_S
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import FLOW_WIDTH, Codes
from zeek_bridge.model.distance import PORT, UNIT, cover, distances
from zeek_bridge.model.overrides import Overrides
from zeek_bridge.model.parameters import Parameters
from zeek_bridge.model.verdicts import ATTACK, NORMAL

RULING_RADIUS = int(0.75 * UNIT)
MAX_EXAMINED = 64  # Hits, the latest first.
MAX_RULED_PORTS, MAX_RULED_PER_PORT = 256, 16


def find_overrides(
    training_set: TrainingSet, rulings: pl.DataFrame, p: Parameters
) -> tuple[Overrides | None, NDArray[np.bool_]]:
    """The overrides, and which hits they cover."""
    sighted = np.zeros(len(training_set.hit_rows), np.bool_)
    found = [(flow, RULING_RADIUS, NORMAL) for flow in _cleared(rulings)]
    for hit, radius in _Sightings(training_set, p):
        sighted |= distances(training_set.hits.codes, training_set.hits.codes, hit) <= radius
        found.append((training_set.hits.codes[hit, :FLOW_WIDTH], radius, ATTACK))
    if not found:
        return None, sighted
    flows, radii, verdicts = zip(*found, strict=True)
    return Overrides.of(np.stack(flows), np.array(radii), np.array(verdicts)), sighted


def _cleared(rulings: pl.DataFrame) -> Iterator[Codes]:
    """Only `normal` settles look-alikes outright. `attack` teaches as a hit does, and may be a sighting."""
    cleared = feature_codes(rulings.remove("attack"))
    for port in list(dict.fromkeys(cleared[:, PORT].tolist()))[:MAX_RULED_PORTS]:
        yield from cover(cleared[cleared[:, PORT] == port], RULING_RADIUS // 2, MAX_RULED_PER_PORT)


class _Sightings:
    """Iterates over the hits that are first sightings, each with the radius in which it is the only news."""

    def __init__(self, training_set: TrainingSet, p: Parameters) -> None:
        self._p, self._min_radius, self._max_radius = (
            p,
            int(p.min_sighting_radius * UNIT),
            int(p.max_sighting_radius * UNIT),
        )
        self._set = training_set
        self._alerted = training_set.hit_rows["alerted"].to_numpy()
        self._ends = training_set.hit_rows["end"].to_numpy()
        self._hosts = training_set.hit_rows["orig_h"].hash().to_numpy()
        self._ports = training_set.hits.codes[:, PORT].copy()
        self._sample_hosts = training_set.sample_rows["orig_h"].hash().to_numpy()
        self._sample_ports = training_set.sample.codes[:, PORT].copy()

    def __iter__(self) -> Iterator[tuple[int, int]]:
        codes, rare = self._set.hits.codes, self._rare_hits()
        for _ in range(MAX_EXAMINED):
            if not len(rare):
                return
            hit = rare[0]
            radius = self._radius(hit)
            if radius >= self._min_radius:
                yield hit, radius
            rare = rare[distances(codes[rare], codes, hit) > max(radius // 2, self._min_radius)]

    def _rare_hits(self) -> np.ndarray:
        """The hits of signatures that have fired seldom, and on one port only; the latest first."""
        starts = self._set.signatures.starts
        lowest, highest = (extreme.reduceat(self._ports, starts[:-1]) for extreme in (np.minimum, np.maximum))
        seldom = np.add.reduceat(self._alerted.astype(int), starts[:-1]) <= self._p.rare_hits
        rare = np.flatnonzero(self._alerted & np.repeat(seldom & (lowest == highest), np.diff(starts)))
        return rare[np.argsort(-self._ends[rare], kind="stable")]

    def _radius(self, hit: int) -> int:
        """Halfway to the nearest flow that was quiet before, or 0 if the hit is no sighting."""
        codes, sample = self._set.hits.codes, self._set.sample
        alike = np.flatnonzero(self._alerted & (self._ports == self._ports[hit]))
        alike = alike[distances(codes[alike], codes, hit) <= self._max_radius]
        first, repeats = self._ends[alike].min(), np.count_nonzero(self._hosts[alike] == self._hosts[hit])
        if sample.flows @ (sample.end < first) < self._p.min_history_flows:
            return 0

        rows = np.flatnonzero(self._sample_ports == self._ports[hit])
        apart, ends, hosts = (
            distances(sample.codes[rows], codes, hit),
            sample.end[rows],
            self._sample_hosts[rows],
        )
        quiet, later = sample.quiet[rows], ends >= first + EPISODE_S
        # The hit's siblings are unlabelled at worst: a thresholded rule would not have fired on them.
        sibling = (hosts == self._hosts[hit]) & (abs(ends - first) < EPISODE_S)
        radius = min(
            self._max_radius, apart[quiet & ~sibling & ~later].min(initial=2 * self._max_radius) // 2
        )
        near = apart <= radius

        burst = sample.flows[rows][near & sibling].sum()
        episodes = self._set.hits.episode
        hit_again = np.count_nonzero(episodes[alike] == episodes[hit]) > 1
        since = near & quiet & later
        quiet_hours = len(np.unique(hosts[since] + (ends[since] // 3600).astype(np.uint64)))
        return (
            radius
            if (hit_again or burst >= self._p.burst_flows)
            and quiet_hours <= self._p.quiet_hours_per_hit * repeats
            else 0
        )

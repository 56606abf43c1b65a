"""Finds the flows that are evidence enough on their own: first sightings, and analysts' labels.

A rule limited by source may hit one flow of thousands, once. By its rate that is a stray. What sets it
apart is that the signature has fired nowhere else, and that this network had never behaved so before.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from zeek_bridge.features.context import EPISODE_S
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import INDEX, Codes
from zeek_bridge.learning.lesson import Lesson
from zeek_bridge.learning.likeness import UNIT, Precedents, cover, distances
from zeek_bridge.learning.verdicts import ATTACK, NORMAL

MAX_RADIUS, MIN_RADIUS = int(1.5 * UNIT), int(0.15 * UNIT)
RULING_RADIUS = int(0.75 * UNIT)
MAX_SIGHTINGS, MAX_RULINGS = 128, 256
RARE_HITS = 40  # With more hits than this, a signature's rate speaks for itself.
MIN_HISTORY = 500  # Flows before the hit. With fewer, everything is new.
MIN_BURST = 30  # Look-alike flows from the same host, which a lone hit needs beside it.
QUIET_BURSTS_PER_HIT = 12  # Later look-alikes that no rule hits wear a sighting out.


def find_precedents(lesson: Lesson, rulings: pl.DataFrame) -> Precedents:
    found = [*_rulings(rulings), *_sightings(lesson)]
    if not found:
        return Precedents.none()
    flows, radii, verdicts = zip(*found, strict=True)
    return Precedents.of(np.stack(flows), np.array(radii), np.array(verdicts))


def _rulings(rulings: pl.DataFrame) -> Iterator[tuple[Codes, int, int]]:
    """Only `normal` settles look-alikes outright. `attack` teaches as a hit does, and may be a sighting."""
    cleared = feature_codes(rulings.remove("attack"))
    for port in np.unique(cleared[:, INDEX["port"]])[:MAX_RULINGS]:
        for flow in cover(cleared[cleared[:, INDEX["port"]] == port], RULING_RADIUS // 2, 16):
            yield flow, RULING_RADIUS, NORMAL


def _sightings(lesson: Lesson) -> Iterator[tuple[Codes, int, int]]:
    hits, sample = lesson.hits, lesson.sample
    candidates = _rare_hits(lesson)
    if not len(candidates):
        return
    hit_ends = lesson.hit_rows["end"].to_numpy()
    hit_hosts, sample_hosts = (
        rows["orig_h"].hash().to_numpy() for rows in (lesson.hit_rows, lesson.sample_rows)
    )
    sample_ports, explained = sample.codes[:, INDEX["port"]].copy(), np.zeros(len(hit_ends), np.bool_)
    for hit in candidates[np.argsort(-hit_ends[candidates])][: 4 * MAX_SIGHTINGS]:
        if explained[hit] or sample.flows @ (sample.end < hit_ends[hit]) < MIN_HISTORY:
            continue
        port = hits.codes[hit, INDEX["port"]]
        alike_hits = (distances(hits.codes, hits.codes, hit) <= MAX_RADIUS) & (
            hits.codes[:, INDEX["port"]] == port
        )
        rows = np.flatnonzero(sample_ports == port)
        apart, ends = distances(sample.codes[rows], hits.codes, hit), sample.end[rows]
        first = hit_ends[alike_hits].min()
        # The hit's siblings are unlabelled at worst: a thresholded rule would not have fired on them.
        sibling = (sample_hosts[rows] == hit_hosts[hit]) & (ends > first - EPISODE_S)
        quiet = ~sibling & (sample.quiet[rows] > 0)
        radius = min(MAX_RADIUS, apart[quiet & (ends < first + EPISODE_S)].min(initial=2 * MAX_RADIUS) // 2)
        near = apart <= radius
        explained |= alike_hits & (distances(hits.codes, hits.codes, hit) <= max(radius // 2, MIN_RADIUS))
        repeats = np.count_nonzero(alike_hits & (hit_hosts == hit_hosts[hit]))
        burst = sample.flows[rows][near & sibling & (ends < first + EPISODE_S)].sum()
        later = near & (sample.quiet[rows] > 0) & (ends >= first + EPISODE_S)
        quiet_bursts = len(np.unique(sample_hosts[rows][later] + (ends[later] // 3600).astype(np.uint64)))
        if (
            radius >= MIN_RADIUS
            and (repeats > 1 or burst >= MIN_BURST)
            and quiet_bursts <= QUIET_BURSTS_PER_HIT * repeats
        ):
            yield cover(hits.codes[hit : hit + 1], 0, 1)[0], radius, ATTACK


def _rare_hits(lesson: Lesson) -> np.ndarray:
    """The hits of signatures that have fired seldom, and on one port only."""
    starts, ports = lesson.signatures.starts, lesson.hits.codes[:, INDEX["port"]]
    one_port = np.minimum.reduceat(ports, starts[:-1]) == np.maximum.reduceat(ports, starts[:-1])
    rare = one_port & (np.diff(starts) <= RARE_HITS)
    return np.flatnonzero(np.repeat(rare, np.diff(starts)))

"""Turns the evidence that is due into weighted examples.

An alert is not always an attack, and no alert is not a normal label. So the examples are *hits* and
*quiet* episodes, each weighted by what it stands for, and only their rates are ever believed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.keys import number_distinct
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import Codes
from zeek_bridge.learning.evidence import FADE, IS_DUE, Evidence, flows_represented
from zeek_bridge.learning.strays import Floats, stray_rates

HOST_EPISODES = 4.0  # One host's episodes of one behaviour count in full up to here, then less and less.
HOST_POWER = 0.7
FRESH_BOOST = 10.0
NOISY_RATE = 0.05  # A signature that hits this share of ordinary flows teaches nothing.


class Sample(NamedTuple):
    codes: Codes
    end: Floats
    flows: Floats  # How many flows the row stands for.
    quiet: Floats  # How many episodes without a hit.
    influence: Floats  # The same, with each host's share capped.


class Hits(NamedTuple):
    """Ordered by signature."""

    codes: Codes
    fade: Floats  # 1 for a fresh hit.
    flows: Floats  # How many hit flows the row stands for.
    influence: Floats  # How many hit episodes, with each host's share capped.
    credit: Floats  # The probability that it is no stray.
    unseen_flows: Floats  # What one more row of its behaviour in the sample would have stood for,
    unseen_influence: Floats  # which is how much could hide between the rows that are there.


class Signatures(NamedTuple):
    ids: NDArray[np.int64]
    starts: NDArray[np.int64]  # Where each one's hits begin, and where the last one's end.
    onsets: Floats
    stray_rates: Floats


@dataclass(frozen=True)
class Lesson:
    sample_rows: pl.DataFrame
    hit_rows: pl.DataFrame
    sample: Sample
    hits: Hits
    signatures: Signatures

    @classmethod
    def of(cls, evidence: Evidence) -> "Lesson | None":
        """None until there are both hits and a sample."""
        sample_rows = evidence.sample.filter(IS_DUE)
        hit_rows = evidence.hits.filter(IS_DUE).sort("signature_id", maintain_order=True)
        if sample_rows.is_empty() or hit_rows.is_empty():
            return None
        needed = (
            "episode",
            "behaviour",
            "chance",
            FADE.alias("fade"),
            (pl.col("orig_h").hash() ^ pl.col("behaviour")).alias("host"),
        )
        rows = pl.concat(
            [sample_rows.select(*needed, size=flows_represented()), hit_rows.select(*needed, size=1.0)]
        )
        sampled, hit = slice(len(sample_rows)), slice(len(sample_rows), None)
        episode, behaviour, host = (
            number_distinct(rows[name].to_numpy(writable=True))[0]
            for name in ("episode", "behaviour", "host")
        )
        fade = rows["fade"].to_numpy(writable=True)
        weight = fade / rows["chance"].to_numpy()
        flows = weight * rows["size"].to_numpy()

        # An episode's weight is shared among its hits or, if it has none, among its sampled rows.
        counted = _sums(episode[hit], np.ones(len(hit_rows)), episode) == 0
        counted[hit] = True
        episodes = counted * weight / np.maximum(_sums(episode, counted, episode), 1)
        influence = episodes * (1 + _sums(host, episodes, host) / HOST_EPISODES) ** -HOST_POWER

        ids, starts = np.unique(hit_rows["signature_id"].to_numpy(), return_index=True)
        starts = np.append(starts, len(hit_rows))
        known = evidence.signatures
        onsets = known["onset"].to_numpy()[np.searchsorted(known["signature_id"].to_numpy(), ids)]
        end = sample_rows["end"].to_numpy(writable=True)
        rates, credit = stray_rates(
            onsets, end, behaviour[sampled], flows[sampled], starts, behaviour[hit], flows[hit]
        )

        def unseen(amounts: Floats) -> Floats:
            missed = amounts[sampled] * (1 - sample_rows["chance"].to_numpy())
            rows_alike = _sums(behaviour[sampled], np.ones(len(missed)), behaviour[hit])
            return _sums(behaviour[sampled], missed, behaviour[hit]) / np.maximum(rows_alike, 1)

        return cls(
            sample_rows,
            hit_rows,
            Sample(feature_codes(sample_rows), end, flows[sampled], episodes[sampled], influence[sampled]),
            Hits(
                feature_codes(hit_rows),
                fade[hit],
                flows[hit],
                influence[hit],
                credit,
                unseen(flows),
                unseen(influence),
            ),
            Signatures(ids, starts, onsets, rates),
        )

    def noisy_signatures(self) -> list[int]:
        return self.signatures.ids[self.signatures.stray_rates > NOISY_RATE].tolist()

    def balanced_draw(
        self, count: int, random: np.random.Generator, fresh_s: float = -1
    ) -> tuple[Codes, NDArray[np.bool_]]:
        """`count` hits and as many quiet rows, by influence, shuffled; and which are the hits.

        No signature crowds out the others: its share grows with the root of its weight. Rows that fell due
        within `fresh_s` are preferred.
        """

        def boost(rows: pl.DataFrame) -> Floats | float:
            return np.where(rows["age_s"].to_numpy() <= fresh_s, FRESH_BOOST, 1.0) if fresh_s >= 0 else 1.0

        weights = self.hits.influence * (self.hits.credit + 0.05)
        totals = np.add.reduceat(weights, self.signatures.starts[:-1])
        weights /= np.repeat(np.sqrt(totals), np.diff(self.signatures.starts))
        codes = np.vstack(
            [
                self.sample.codes[
                    _draw((self.sample.influence + 1e-9) * boost(self.sample_rows), count, random)
                ],
                self.hits.codes[_draw(weights * boost(self.hit_rows), count, random)],
            ]
        )
        order = random.permutation(2 * count)
        return codes[order], order >= count


def _draw(weights: Floats, count: int, random: np.random.Generator) -> np.ndarray:
    """Systematic sampling: every row is drawn as nearly in proportion to its weight as can be."""
    bounds = np.cumsum(weights)
    return np.searchsorted(bounds, (np.arange(count) + random.random()) / count * bounds[-1]).clip(
        max=len(weights) - 1
    )


def _sums(groups: NDArray[np.int32], amounts: np.ndarray, wanted: NDArray[np.int32]) -> np.ndarray:
    """The total amount of each wanted group."""
    return np.bincount(groups, amounts, minlength=wanted.max() + 1)[wanted]

"""A training set as the members learn from it: two classes, and balanced draws of them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.evidence.background import Floats
from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.features.keys import Numbers
from zeek_bridge.features.table import Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.parameters import Parameters


class Examples(NamedTuple):
    """The quiet rows, then the hits, with the rows of an episode side by side."""

    codes: Codes
    weight: Floats
    episode: Numbers
    age_s: Floats
    first_hit: int

    @classmethod
    def of(cls, training_set: TrainingSet, p: Parameters) -> "Examples":
        sample, hits, starts = training_set.sample, training_set.hits, training_set.signatures.starts
        weight = hits.weight * (hits.excess + p.background_hit_weight)
        # No signature crowds out the others: beyond the typical one's, its weight grows by the root.
        if len(totals := training_set.signature_sums(weight)):
            weight /= np.repeat(np.sqrt(totals / np.median(totals)).clip(1), np.diff(starts))
        sample_ages, hit_ages = (
            rows["age_s"].to_numpy() for rows in (training_set.sample_rows, training_set.hit_rows)
        )
        # The background hits most episodes of a busy enough channel, which must still count as quiet.
        quiet, background = np.flatnonzero(sample.quiet), np.flatnonzero(hits.excess == 0)
        return cls(
            np.vstack([sample.codes[quiet], hits.codes[background], hits.codes]),
            np.concatenate([sample.weight[quiet], hits.weight[background], weight]),
            np.concatenate([sample.episode[quiet], hits.episode[background], hits.episode]),
            np.concatenate([sample_ages[quiet], hit_ages[background], hit_ages]),
            len(quiet) + len(background),
        )

    def balanced_draw(
        self, fresh_s: float, random: np.random.Generator, p: Parameters
    ) -> tuple[Codes, NDArray[np.bool_]]:
        """`stream_rows` rows of each class, shuffled, and which are hits. Nothing if a class is empty.

        Rows no older than `fresh_s` are preferred; the others keep an incremental learner from forgetting.
        """
        weight = self.weight * np.where(self.age_s <= fresh_s, p.fresh_boost, 1.0)
        classes = np.split(np.arange(len(weight)), [self.first_hit])
        if not all(map(len, classes)):
            return self.codes[:0], np.empty(0, np.bool_)
        drawn = np.empty((len(classes), p.stream_rows), np.int64)
        for rows, out in zip(classes, drawn, strict=True):
            draw(rows, weight, random.random(), out)
        shuffled = random.permutation(drawn.ravel())
        return self.codes[shuffled], shuffled >= self.first_hit


@njit(cache=True, nogil=True, error_model="numpy")
def draw(rows: NDArray[np.int64], weight: Floats, offset: float, out: NDArray[np.int64]) -> float:
    """Systematic sampling, which keeps the rows' order. Returns the weight that each draw stands for."""
    step = 0.0
    for row in rows:
        step += weight[row]
    step /= len(out)
    ahead, position = step * offset, 0
    for i in range(len(out)):
        while ahead > weight[rows[position]] and position < len(rows) - 1:
            ahead -= weight[rows[position]]
            position += 1
        out[i] = rows[position]
        ahead += step
    return step

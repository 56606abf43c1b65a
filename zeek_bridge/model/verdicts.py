"""What a model says about a flow."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

NORMAL, ATTACK, REJECTED = 0, 1, 2
VERDICT = pl.Enum(["normal", "attack", "rejected"])


class Scores(NamedTuple):
    verdicts: NDArray[np.uint8]
    suspicion: NDArray[np.float32]  # The pool's confidence that the flow is an attack, from 0 to 1.
    novel: NDArray[np.bool_]  # Rejected for being unlike anything learned, rather than for doubt.

    @classmethod
    def without_model(cls, count: int) -> "Scores":
        return cls(np.full(count, REJECTED, np.uint8), np.zeros(count, np.float32), np.ones(count, np.bool_))

    def named(self) -> pl.Series:
        return pl.Series("verdict", VERDICT.categories, VERDICT).gather(self.verdicts)

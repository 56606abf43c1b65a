"""What the stages of a model have in common."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys
from zeek_bridge.features.table import Codes
from zeek_bridge.model.verdicts import Scores


@dataclass
class Judgement:
    """A batch of flows on its way through the stages, with the scores so far."""

    codes: Codes
    behaviours: Keys
    scores: Scores
    margin: NDArray[np.float32]  # The weight of the votes for ATTACK, less that of the votes for NORMAL.
    total_weight: float = 0.0  # Of the members that have been asked.

    @classmethod
    def begin(cls, codes: Codes, behaviours: Keys) -> "Judgement":
        return cls(codes, behaviours, Scores.without_model(len(codes)), np.zeros(len(codes), np.float32))


class Stage(Protocol):
    name: ClassVar[str]

    def apply(self, judgement: Judgement) -> None:
        """Changes the scores in place."""

    def is_sound(self) -> bool:
        """Whether its arrays fit together. The kernels check no bounds, so a file's stages must pass this."""

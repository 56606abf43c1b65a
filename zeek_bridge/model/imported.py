"""Members trained at other sites. They never learn here; only the weight of their vote changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from zeek_bridge.features.table import Codes
from zeek_bridge.model.perceptron import Perceptron
from zeek_bridge.model.stage import Judgement
from zeek_bridge.model.trees import TreeSum
from zeek_bridge.model.verdicts import ATTACK, NORMAL
from zeek_bridge.model.vote import Votes, count_votes

MAX_IMPORTED = 16
FIRST_WEIGHT = 0.25  # The site's own heaviest member weighs 1.

Classifier = TreeSum | Perceptron  # Calls a flow an attack where its margin is positive.


class ImportedMember(NamedTuple):
    name: str
    classifier: Classifier
    weight: float = FIRST_WEIGHT


def weights_of(members: Sequence[ImportedMember]) -> dict[str, float]:
    return {member.name: round(member.weight, 2) for member in members}


@dataclass(frozen=True)
class ImportedVote:
    """Adds the imported members' votes to the pool's. They never abstain."""

    name: ClassVar[str] = "imported"

    members: tuple[ImportedMember, ...]

    def apply(self, judgement: Judgement) -> None:
        votes, suspicion = self.votes(judgement.codes), judgement.scores.suspicion
        suspicion *= judgement.total_weight
        for member, its_votes in zip(self.members, votes, strict=True):
            suspicion[its_votes == ATTACK] += member.weight
        count_votes(judgement, votes, np.array([member.weight for member in self.members], np.float32))
        np.minimum(suspicion / judgement.total_weight, 1, out=suspicion)

    def votes(self, codes: Codes) -> Votes:
        margins = np.array([member.classifier.margins(codes) for member in self.members])
        return np.where(margins > 0, np.uint8(ATTACK), np.uint8(NORMAL))

    def is_sound(self) -> bool:
        return all(member.classifier.is_sound() and 0 < member.weight <= 1 for member in self.members)

"""A model version: a list of stages, each of which may change the verdicts of those before it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys
from zeek_bridge.features.table import Codes
from zeek_bridge.model.imported import ImportedMember, ImportedVote
from zeek_bridge.model.lessons import Lessons
from zeek_bridge.model.stage import Judgement, Stage
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.model.vote import PoolVote

KEPT_VERSIONS = 48


class Ballot(NamedTuple):
    member: str
    votes: NDArray[np.uint8]  # Its verdict on each flow. REJECTED abstains.
    share: float  # Of the weight of all members.


@dataclass(frozen=True)
class Model:
    pool: PoolVote
    checks: tuple[Stage, ...] = ()  # They follow the vote, in this order.
    imported: tuple[ImportedMember, ...] = ()  # They pass from each version to the next.
    version: int = 0
    lessons: Lessons = field(default_factory=Lessons)  # For judging channels, which a sensor does.

    @classmethod
    def of_imported(cls, imported: tuple[ImportedMember, ...]) -> "Model":
        """For a site that has learned nothing yet."""
        return cls(PoolVote.untrained(), imported=imported)

    @property
    def stages(self) -> list[Stage]:
        return [self.pool, *([ImportedVote(self.imported)] if self.imported else []), *self.checks]

    def score(self, codes: Codes, behaviours: Keys) -> Scores:
        judgement = Judgement.begin(codes, behaviours)
        for stage in self.stages:
            stage.apply(judgement)
        return judgement.scores

    def decided_by(self, codes: Codes, behaviours: Keys) -> list[str]:
        """For each flow, the name of the last stage that changed its verdict or found it novel."""
        judgement, stages = Judgement.begin(codes, behaviours), self.stages
        (verdicts, _, novel), deciders = judgement.scores, np.zeros(len(codes), np.int64)
        for number, stage in enumerate(stages):
            verdicts_before, novel_before = verdicts.copy(), novel.copy()
            stage.apply(judgement)
            deciders[(verdicts != verdicts_before) | (novel != novel_before)] = number
        return [stages[number].name for number in deciders]

    def ballots(self, codes: Codes) -> list[Ballot]:
        """How each member votes, the site's own first."""
        names = [*self.pool.names, *(member.name for member in self.imported)]
        weights = [*self.pool.members.weights.tolist(), *(member.weight for member in self.imported)]
        votes = [*self.pool.votes(codes), *ImportedVote(self.imported).votes(codes)]
        return list(map(Ballot, names, votes, [weight / sum(weights) for weight in weights]))

"""Viegas, Santin, Cogo and Abreu: Facing the Unknown. A Hoeffding tree's verdict stands if the outlier
detector of that class knows the flow. The other flows are rejected, and both learn from them."""

import numpy as np

from zeek_bridge.model.novelty import OutlierCheck
from zeek_bridge.model.trees import TreeSum
from zeek_bridge.model.verdicts import ATTACK, NORMAL
from zeek_bridge.model.version import Model
from zeek_bridge.model.vote import PoolVote
from zeek_bridge.training.method import Outcome, TrainingRequest
from zeek_bridge.training.papers.examples import ExampleQueue, Examples
from zeek_bridge.training.papers.half_space import HalfSpaceTrees
from zeek_bridge.training.papers.members import pool_of, published_learner

# The paper's operating point: it reached this error by finding up to a tenth of known traffic unreliable.
ERROR, UNRELIABLE_SHARES = 0.005, np.linspace(0, 0.1, 11)


class FacingTheUnknown:
    def __init__(self, seed: int = 0) -> None:
        self.learners = {"hoeffding_tree": published_learner("hoeffding_tree", seed)}
        self._detectors = {verdict: HalfSpaceTrees(seed + verdict) for verdict in (NORMAL, ATTACK)}
        self._queue = ExampleQueue()

    def learn(self, request: TrainingRequest) -> Outcome:
        examples, validation = self._queue.next(request)
        self.learners["hoeffding_tree"].learn(*examples)
        for verdict, detector in self._detectors.items():
            detector.learn(examples.codes[examples.attack == verdict])
        if not self._queue.taught:
            return Outcome(None, "no day has labels of both classes yet")
        pool = pool_of(self.learners)
        checks = tuple(
            OutlierCheck(verdict, self._calibrated(verdict, pool, validation)) for verdict in self._detectors
        )
        return self._queue.issue(Model(pool, checks), request)

    def _calibrated(self, verdict: int, pool: PoolVote, validation: Examples) -> TreeSum:
        """The class's detector, less the lowest mass at which that verdict is reliable."""
        detector = self._detectors[verdict].masses()
        judged = pool.votes(validation.codes)[0] == verdict
        masses, wrong = detector.margins(validation.codes[judged]), validation.attack[judged] != verdict
        if not len(masses):
            return detector.plus(-1 - detector.values.max() * len(detector.roots))  # None is.
        for least in np.quantile(masses, UNRELIABLE_SHARES, method="lower"):
            if wrong[masses >= least].mean() <= ERROR:
                break
        return detector.plus(-least)

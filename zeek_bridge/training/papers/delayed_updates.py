"""Horchulhack, Viegas and Santin: Toward Feasible Machine Learning Model Updates in Network-based
Intrusion Detection. Three stream learners vote with a reject option, and learn from what they rejected."""

from dataclasses import replace

import numpy as np

from zeek_bridge.model.version import Model
from zeek_bridge.training.method import Outcome, TrainingRequest
from zeek_bridge.training.papers.error_reject import operating_point, pareto_curve
from zeek_bridge.training.papers.examples import ExampleQueue, Examples
from zeek_bridge.training.papers.members import pool_of, published_learner
from zeek_bridge.training.streams import KINDS

ERROR = 0.1  # The paper's operating point.
MOST_REJECTED = 0.5  # Ours: where many attacks draw no alert, no threshold reaches that error.


class DelayedUpdates:
    def __init__(self, seed: int = 0) -> None:
        self.learners = {kind: published_learner(kind, seed) for kind in KINDS}
        self._queue = ExampleQueue()

    def learn(self, request: TrainingRequest) -> Outcome:
        examples, validation = self._queue.next(request)
        for learner in self.learners.values():
            learner.learn(*examples)
        if not self._queue.taught:
            return Outcome(None, "no day has labels of both classes yet")
        pool = pool_of(self.learners)
        # The paper chooses them once, on its second month. A daemon has no such month, so it chooses anew.
        thresholds = np.array([self._thresholds(kind, validation) for kind in KINDS], np.float32)
        model = Model(replace(pool, members=pool.members._replace(thresholds=thresholds)))
        return self._queue.issue(model, request)

    def _thresholds(self, kind: str, validation: Examples) -> tuple[float, float]:
        member = Model(pool_of({kind: self.learners[kind]}))
        suspicion = member.score(validation.codes, np.zeros(len(validation.codes), np.uint64)).suspicion
        if not (curve := pareto_curve(suspicion, validation.attack)):
            return np.inf, np.inf  # With nothing to check it against, a member accepts nothing.
        point = operating_point(curve, ERROR, MOST_REJECTED)
        return point.normal_threshold, point.attack_threshold

"""The plain learners that the delayed-updates paper compares itself with (its section IV).

They take an alert for an attack and no alert for normal, learn from a class-balanced draw, and never reject.
"""

from collections.abc import Callable
from copy import deepcopy
from importlib.util import find_spec
from typing import Protocol

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError, install_hint
from zeek_bridge.evaluation.contenders import Entry
from zeek_bridge.evaluation.sources import Step
from zeek_bridge.evaluation.tally import HOUR_S, UNJUDGED, is_scored
from zeek_bridge.evaluation.teacher import by_lot
from zeek_bridge.features.observer import OBSERVED, feature_codes
from zeek_bridge.features.table import FEATURES, Codes
from zeek_bridge.training.streams import KINDS, StreamLearner

MAX_TRAINING = 2000  # Flows of each class, in each training.
MAX_JUDGED = 30_000  # Of more flows than this, a random share is judged.
ESTIMATORS = 100

_WAITING = pl.Schema(
    {"features": OBSERVED["features"], "alerted": pl.Boolean(), "time": pl.Float64(), "lot": pl.UInt64()}
)


class Trio(Protocol):
    """Three learners. Their vote is a fourth."""

    names: tuple[str, ...]

    def train(self, codes: Codes, alerted: np.ndarray) -> None: ...

    def predict(self, codes: Codes) -> list[np.ndarray]: ...


class BatchTrio:
    """Each training discards the one before."""

    names: tuple[str, ...] = ("random forest", "gradient boosting", "AdaBoost", "batch vote")

    def __init__(self, seed: int) -> None:
        from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier, RandomForestClassifier

        kinds = (RandomForestClassifier, GradientBoostingClassifier, AdaBoostClassifier)
        self._models = [kind(n_estimators=ESTIMATORS, random_state=seed) for kind in kinds]

    def train(self, codes: Codes, alerted: np.ndarray) -> None:
        for model in self._models:
            model.fit(codes, alerted)

    def predict(self, codes: Codes) -> list[np.ndarray]:
        return [model.predict(codes) for model in self._models]


class StreamTrio:
    """Each training adds to the one before. river's defaults are the paper's parameters."""

    names: tuple[str, ...] = ("Hoeffding tree", "OzaBag", "leveraging bag", "stream vote")

    def __init__(self, seed: int) -> None:
        self._members = [StreamLearner(kind, np.arange(len(FEATURES)), seed, {}) for kind in KINDS]

    def train(self, codes: Codes, alerted: np.ndarray) -> None:
        for member in self._members:
            member.learn(codes, alerted)

    def predict(self, codes: Codes) -> list[np.ndarray]:
        return [member.predict(codes) for member in self._members]


class PlainLearners:
    """Trained when scoring begins. One copy stays so; another trains each period on what has fallen due."""

    def __init__(self, period_s: float, delay_s: float, flows: int, seed: int) -> None:
        if not find_spec("sklearn"):
            raise UserError(f"the paper's baselines need scikit-learn: {install_hint('baselines')}")
        self._period_s, self._delay_s, self._seed = period_s, delay_s, seed
        self._judged_share = min(1.0, MAX_JUDGED / max(flows, 1))
        kinds: list[Callable[[int], Trio]] = [BatchTrio, StreamTrio]
        self._retrained = [kind(seed) for kind in kinds]
        self._frozen: list[Trio] = []
        self._entries = [
            Entry(f"{name}, {how}", "baseline")
            for how in ("frozen", "retrained")
            for trio in self._retrained
            for name in trio.names
        ]
        self._waiting = _WAITING.to_frame()
        self._next_training = -np.inf

    def note(self) -> str:
        judged = f" They judge a random {self._judged_share:.2%} of the flows." * (self._judged_share < 1)
        return (
            f"The paper's plain learners train on at most {MAX_TRAINING:,} flows of each class,"
            f" every {self._period_s / HOUR_S:,.3g} hours if retrained.{judged}"
        )

    def take(self, step: Step) -> None:
        scored, uids = is_scored(step.truth), step.truth["uid"]
        judged = scored & by_lot(uids, self._judged_share, self._seed + 1)
        arrivals = step.truth.select(
            features=pl.Series(step.flows.features),
            alerted=pl.col("alerted") == 1,
            time=step.times,
            lot=uids.hash(),
        )
        verdicts = np.full((len(self._entries), len(scored)), UNJUDGED, np.uint8)
        start = 0
        while start < len(scored):
            due = np.flatnonzero(scored[start:] & (step.times[start:] >= self._next_training))
            stop = start + due[0] if len(due) else len(scored)
            if len(rows := start + np.flatnonzero(judged[start:stop])):
                verdicts[:, rows] = self._predict(step.flows.features[rows])
            self._keep(arrivals[start:stop])
            if len(due):
                self._train(step.times[stop])
            start = stop
        for entry, row in zip(self._entries, verdicts, strict=True):
            entry.tally.add(step, row)

    def entries(self) -> list[Entry]:
        return self._entries

    def _keep(self, arrivals: pl.DataFrame) -> None:
        """Of each period and class, the flows with the lowest lots: a uniform draw of bounded size."""
        if arrivals.is_empty():
            return
        period = (
            pl.col("time").clip(arrivals.item(-1, "time") - self._delay_s - self._period_s) // self._period_s
        )
        place = pl.col("lot").rank("ordinal").over(period, "alerted")
        self._waiting = pl.concat([self._waiting, arrivals]).filter(place <= MAX_TRAINING)

    def _train(self, now: float) -> None:
        is_due = pl.col("time") <= now - self._delay_s
        classes = self._waiting.filter(is_due).sort("lot").partition_by("alerted")
        if len(classes) < 2:
            self._next_training = now + min(HOUR_S, self._period_s)
            return
        each = min(MAX_TRAINING, *map(len, classes))
        rows = pl.concat(part.head(each) for part in classes).sample(
            fraction=1, shuffle=True, seed=self._seed
        )
        for trio in self._retrained:
            trio.train(feature_codes(rows), rows["alerted"].to_numpy())
        self._frozen = self._frozen or deepcopy(self._retrained)
        self._waiting, self._next_training = self._waiting.remove(is_due), now + self._period_s

    def _predict(self, codes: Codes) -> np.ndarray:
        if not self._frozen:
            return np.zeros((len(self._entries), len(codes)), np.uint8)
        trios = [trio.predict(codes) for trio in self._frozen + self._retrained]
        return np.array([row for votes in trios for row in (*votes, np.sum(votes, axis=0) >= 2)], np.uint8)

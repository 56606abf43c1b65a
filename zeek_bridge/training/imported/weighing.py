"""Carries guests from one model version to the next, with the say that this site's labels give them."""

import logging
from dataclasses import replace

import numpy as np

from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.model.imported import FIRST_SAY, ImportedMember
from zeek_bridge.model.version import Model
from zeek_bridge.training import trial
from zeek_bridge.training.method import Assignment, Method, Outcome

log = logging.getLogger(__name__)

LEAST_SAY = FIRST_SAY / 4  # Below this, a guest is removed.
TRUST_HITS = 10  # This many hit episodes weigh as much as the trust with which a guest arrives.
CHANCE = 1.0  # The merit of flagging everything.


def learn_beside(guests: tuple[ImportedMember, ...], method: Method, assignment: Assignment) -> Outcome:
    """The method never sees the guests, so a guest cannot keep the site's own members from their place."""
    if not guests:
        return method.learn(assignment)
    current = assignment.current and replace(assignment.current, guests=())
    outcome = method.learn(replace(assignment, current=current))
    if outcome.model is None:
        return outcome
    if training_set := TrainingSet.of(assignment.evidence):
        guests = weigh(guests, outcome.model, training_set)
    return replace(outcome, model=replace(outcome.model, guests=guests))


def weigh(
    guests: tuple[ImportedMember, ...], own: Model, training_set: TrainingSet
) -> tuple[ImportedMember, ...]:
    """A guest's standing is its merit above chance, beside the best, as far as there are hits to tell.

    It has learned from none of this site's evidence, so all of it is a fair trial.
    """
    lifts = (trial.guest_merits(guests, training_set) - CHANCE).clip(0)
    best = max(lifts.max(), trial.model_merit(own, training_set) - CHANCE, 1e-9)
    hits = training_set.hits.episodes @ (
        training_set.hits.credit * np.diff(training_set.hits.episode, prepend=-1).astype(bool)
    )
    standings = (hits * lifts / best + TRUST_HITS * np.sqrt(FIRST_SAY)) / (hits + TRUST_HITS)
    weighed = [
        guest._replace(weight=float(standing**2)) for guest, standing in zip(guests, standings, strict=True)
    ]
    for guest in weighed:
        if guest.weight < LEAST_SAY:
            log.info("imported member %r is removed: this site's labels do not bear it out", guest.name)
    return tuple(guest for guest in weighed if guest.weight >= LEAST_SAY)

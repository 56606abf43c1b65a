"""Carries imported members to the next model version, weighted by how they do on this site's labels."""

import logging
from dataclasses import replace

import numpy as np

from zeek_bridge.evidence.training_set import TrainingSet
from zeek_bridge.model.imported import FIRST_WEIGHT, ImportedMember, ImportedVote
from zeek_bridge.model.version import Model
from zeek_bridge.training import validation
from zeek_bridge.training.method import Method, Outcome, TrainingRequest

log = logging.getLogger(__name__)

MIN_WEIGHT = FIRST_WEIGHT / 4  # Below this, a member is removed.
TRUST_HITS = 10  # This many hit episodes weigh as much as the trust with which a member arrives.
CHANCE = 1.0  # The merit of flagging everything.


def learn_beside(imported: tuple[ImportedMember, ...], method: Method, request: TrainingRequest) -> Outcome:
    """The method never sees the imported members, so they cannot make it refuse a candidate of its own."""
    if not imported:
        return method.learn(request)
    current = request.current and replace(request.current, imported=())
    outcome = method.learn(replace(request, current=current))
    if outcome.model is None:
        return outcome
    if training_set := TrainingSet.of(request.evidence):
        imported = weigh(imported, outcome.model, training_set)
    return replace(outcome, model=replace(outcome.model, imported=imported))


def weigh(
    imported: tuple[ImportedMember, ...], own: Model, training_set: TrainingSet
) -> tuple[ImportedMember, ...]:
    """A member's standing is its merit above chance, beside the best, as far as there are hits to tell.

    It has learned from none of this site's evidence, so all of it is a fair test.
    """
    on_hits, on_sample = (
        ImportedVote(imported).votes(rows.codes) for rows in (training_set.hits, training_set.sample)
    )
    lifts = (validation.merit_of(on_hits, on_sample, training_set) - CHANCE).clip(0)
    best = max(lifts.max(), validation.model_merit(own, training_set) - CHANCE, 1e-9)
    hits = training_set.hits.episodes @ (
        training_set.hits.excess * np.diff(training_set.hits.episode, prepend=-1).astype(bool)
    )
    standings = (hits * lifts / best + TRUST_HITS * np.sqrt(FIRST_WEIGHT)) / (hits + TRUST_HITS)
    weighed = [
        member._replace(weight=float(standing**2))
        for member, standing in zip(imported, standings, strict=True)
    ]
    for member in weighed:
        if member.weight < MIN_WEIGHT:
            log.info("imported member %r is removed: this site's labels do not bear it out", member.name)
    return tuple(member for member in weighed if member.weight >= MIN_WEIGHT)

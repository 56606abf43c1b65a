"""Works out what a model has seen enough of to judge: the known attacks, and the familiar behaviours."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.training_set import TrainingSet, is_inbound
from zeek_bridge.features.table import Codes
from zeek_bridge.model.distance import UNIT, cover, distances, neighbours
from zeek_bridge.model.version import BEHAVIOUR_CELLS, Gate, behaviour_cells

MAX_KNOWN_ATTACKS, MAX_EVERYDAY = 512, 128
GRAIN, NEIGHBOURHOOD = int(1.5 * UNIT), 10 * UNIT  # Known attacks are kept GRAIN apart, and reach that far.
REACH_PER_DOUBLING = 1.3 * UNIT
EVERYDAY_FLOWS = 1000  # Of one channel.
# Signatures take days to be written, so a new behaviour is not called normal at once. To a young sensor
# everything is new, so this probation grows with the evidence.
YOUNG_S, MAX_PROBATION_S = 3 * 86400, 5 * 86400


def build_gate(training_set: TrainingSet, attacks: NDArray[np.bool_], random: np.random.Generator) -> Gate:
    """`attacks` says which of the lesson's hits to believe.

    A known attack reaches further the more it has around it, for varied attacks have unseen kin, whereas a
    channel that never varies says nothing of flows that differ. It stops short of everyday traffic.
    """
    # Shuffled, the commonest attacks tend to come first, where the kernel finds them soonest.
    known = cover(
        training_set.hits.codes[random.permutation(np.flatnonzero(attacks))], GRAIN, MAX_KNOWN_ATTACKS
    )
    reach = GRAIN + REACH_PER_DOUBLING * np.log2(neighbours(known, NEIGHBOURHOOD))
    everyday = cover(_everyday(training_set, attacks), GRAIN, MAX_EVERYDAY)
    for flow in range(len(everyday)):
        reach = np.minimum(reach, distances(known, everyday, flow) - GRAIN)
    return Gate(known, reach.clip(GRAIN).astype(np.int32), _familiar(training_set))


def _everyday(training_set: TrainingSet, attacks: NDArray[np.bool_]) -> Codes:
    """Flows of busy channels with no attack among their hits. Inbound ones may be an unlisted attacker's."""
    channel, attacked = pl.col("channel"), training_set.hit_rows["channel"].filter(attacks).implode()
    rows = training_set.sample_rows.select("channel", flows=pl.Series(training_set.sample.flows))
    busy = rows.select((pl.col("flows").sum().over(channel) >= EVERYDAY_FLOWS) & ~channel.is_in(attacked))
    return training_set.sample.codes[busy.to_series().to_numpy() & ~is_inbound(training_set.sample.codes)]


def _familiar(training_set: TrainingSet) -> NDArray[np.bool_]:
    ages = training_set.sample_rows["age_s"].to_numpy()
    probation_s = np.clip((ages.max() - YOUNG_S) / 2, 0, MAX_PROBATION_S)
    familiar = np.zeros(BEHAVIOUR_CELLS, np.bool_)
    familiar[behaviour_cells(training_set.sample_rows["behaviour"].to_numpy()[ages >= probation_s])] = True
    return familiar

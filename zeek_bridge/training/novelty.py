"""Works out what a model has seen enough of to judge: the known attacks, and the familiar behaviours."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.training_set import TrainingSet, is_inbound
from zeek_bridge.features.table import Codes
from zeek_bridge.model.distance import UNIT, cover, distances, neighbours
from zeek_bridge.model.novelty import BEHAVIOUR_CELLS, NoveltyCheck, behaviour_cells
from zeek_bridge.model.parameters import Parameters

MAX_KNOWN_ATTACKS, MAX_EVERYDAY = 512, 128


def novelty_check(
    training_set: TrainingSet, attacks: NDArray[np.bool_], random: np.random.Generator, p: Parameters
) -> NoveltyCheck:
    """`attacks` says which of the hits to believe.

    A known attack reaches further the more it has around it, for varied attacks have unseen kin, whereas a
    channel that never varies says nothing of flows that differ. It stops short of everyday traffic.
    """
    spacing = int(p.attack_spacing * UNIT)
    # Shuffled, the commonest attacks tend to come first, where the kernel finds them soonest.
    known = cover(
        training_set.hits.codes[random.permutation(np.flatnonzero(attacks))], spacing, MAX_KNOWN_ATTACKS
    )
    reach = spacing + p.radius_per_doubling * UNIT * np.log2(neighbours(known, int(p.neighbourhood * UNIT)))
    everyday = cover(_everyday(training_set, attacks, p), spacing, MAX_EVERYDAY)
    for flow in range(len(everyday)):
        reach = np.minimum(reach, distances(known, everyday, flow) - spacing)
    return NoveltyCheck(known, reach.clip(spacing).astype(np.int32), _familiar(training_set, p))


def _everyday(training_set: TrainingSet, attacks: NDArray[np.bool_], p: Parameters) -> Codes:
    """Flows of busy channels with no attack among their hits. Inbound ones may be an unlisted attacker's."""
    channel, attacked = pl.col("channel"), training_set.hit_rows["channel"].filter(attacks).implode()
    rows = training_set.sample_rows.select("channel", flows=pl.Series(training_set.sample.flows))
    busy = rows.select(
        (pl.col("flows").sum().over(channel) >= p.busy_channel_flows) & ~channel.is_in(attacked)
    )
    return training_set.sample.codes[busy.to_series().to_numpy() & ~is_inbound(training_set.sample.codes)]


def _familiar(training_set: TrainingSet, p: Parameters) -> NDArray[np.bool_]:
    ages = training_set.sample_rows["age_s"].to_numpy()
    probation_s = np.clip((ages.max() - p.young_s) / 2, 0, p.max_probation_s)
    familiar = np.zeros(BEHAVIOUR_CELLS, np.bool_)
    familiar[behaviour_cells(training_set.sample_rows["behaviour"].to_numpy()[ages >= probation_s])] = True
    return familiar

"""Works out what a model has seen enough of to judge: the known attacks, and the familiar behaviours."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.training_set import Flags, TrainingSet, is_inbound
from zeek_bridge.features.keys import Keys
from zeek_bridge.features.table import Codes
from zeek_bridge.model.distance import UNIT, cover, distances, neighbours
from zeek_bridge.model.novelty import BEHAVIOUR_CELLS, NoveltyCheck, behaviour_cells
from zeek_bridge.model.parameters import Parameters

MAX_KNOWN_ATTACKS, MAX_BUSY_FLOWS = 512, 128


def novelty_check(
    training_set: TrainingSet, attacks: Flags, random: np.random.Generator, p: Parameters
) -> NoveltyCheck:
    """`attacks` says which of the hits to believe."""
    spacing, sample = int(p.attack_spacing * UNIT), training_set.sample_rows
    # Shuffled, the commonest attacks tend to come first, where the kernel finds them soonest.
    shuffled = training_set.hits.codes[random.permutation(np.flatnonzero(attacks))]
    known = cover(shuffled, spacing, MAX_KNOWN_ATTACKS)
    busy = cover(_busy_quiet_flows(training_set, attacks, p), spacing, MAX_BUSY_FLOWS)
    familiar = familiar_cells(sample["behaviour"].to_numpy(), sample["age_s"].to_numpy(), p)
    inbound_radii = attack_radii(known, busy[:0], p) + np.int32(p.inbound_margin * UNIT)
    return NoveltyCheck(known, attack_radii(known, busy, p), inbound_radii, familiar)


def attack_radii(known: Codes, busy: Codes, p: Parameters) -> NDArray[np.int32]:
    """`attack_spacing + radius_per_doubling * log2(neighbours)`, stopping one spacing short of a busy flow.

    Varied attacks have variants that were not seen, whereas a channel that never varies says nothing of
    flows that differ from it.
    """
    spacing = p.attack_spacing * UNIT
    radii = spacing + p.radius_per_doubling * UNIT * np.log2(neighbours(known, int(p.neighbourhood * UNIT)))
    for flow in range(len(busy)):
        radii = np.minimum(radii, distances(known, busy, flow) - spacing)
    return np.maximum(radii, spacing).astype(np.int32)


def familiar_cells(behaviours: Keys, ages_s: NDArray[np.float64], p: Parameters) -> Flags:
    """A behaviour is familiar after a probation of `(oldest age - young_s) / 2`, up to `max_probation_s`.

    Signatures take days to be written, so a new behaviour is not called normal at once. To a young sensor
    everything is new, so the probation grows with the evidence.
    """
    probation_s = np.clip((ages_s.max() - p.young_s) / 2, 0, p.max_probation_s)
    familiar = np.zeros(BEHAVIOUR_CELLS, np.bool_)
    familiar[behaviour_cells(behaviours[ages_s >= probation_s])] = True
    return familiar


def _busy_quiet_flows(training_set: TrainingSet, attacks: Flags, p: Parameters) -> Codes:
    """Flows of busy channels with no attack among their hits. Inbound ones may be an unlisted attacker's."""
    channel, attacked = pl.col("channel"), training_set.hit_rows["channel"].filter(attacks).implode()
    rows = training_set.sample_rows.select("channel", flows=pl.Series(training_set.sample.flows))
    busy = (pl.col("flows").sum().over(channel) >= p.busy_channel_flows) & ~channel.is_in(attacked)
    codes = training_set.sample.codes
    return np.compress(rows.select(busy).to_series().to_numpy() & ~is_inbound(codes), codes, axis=0)

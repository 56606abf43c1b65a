"""The flows kept for learning: those that Suricata hit, and a weighted sample of all.

The sample is drawn without regard to alerts, so it stays a fair picture of the traffic however late
they come. Each row records its `chance` of having been kept, and so stands for 1 / chance rows like it.
Chances are decided by episode: an episode's rows are kept or dropped together as far as possible.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys, last_rows, mix, number_distinct, repeats, totals
from zeek_bridge.features.observer import OBSERVED, Observations
from zeek_bridge.kernels import njit
from zeek_bridge.labels.matching import MATCHES
from zeek_bridge.logs.schema import extended
from zeek_bridge.model.novelty import BEHAVIOUR_CELLS, behaviour_cells
from zeek_bridge.model.verdicts import REJECTED

# Rows of one behaviour kept for certain between two updates; after that, ever fewer.
QUOTA, REJECTED_QUOTA = 24, 96
MAX_SAMPLE, MAX_HITS = 20_000, 10_000  # Due rows; as many again may wait for their labels.
MAX_HITS_PER_EPISODE = 4  # For each signature.
HALF_LIFE_S = 30 * 86400

# `age_s` is the time of traffic seen since the row fell due, and negative until then.
_KEPT = {"chance": pl.Float64, "age_s": pl.Float64}
SAMPLE = extended(OBSERVED, verdict=pl.UInt8, **_KEPT)  # The verdict on arrival, never a label.
HITS = extended(MATCHES, hit_flows=pl.UInt32, **_KEPT)  # An episode's first row counts those not kept too.
SIGNATURES = pl.Schema({"signature_id": pl.Int64, "onset": pl.Float64})  # When each first hit a flow.

IS_DUE = pl.col("age_s") >= 0
FADE = pl.lit(0.5).pow(pl.col("age_s").clip(0) / HALF_LIFE_S)

_HIT_KEYS = [
    pl.row_index(),
    pl.col("alert", "signature_id", "end", "age_s", "hit_flows"),
    pl.col("uid").hash(),
    pl.struct("uid", "signature_id").hash().alias("hit"),
    pl.struct("episode", "signature_id").hash(),
]


@dataclass(frozen=True)
class Evidence:
    sample: pl.DataFrame = field(default_factory=SAMPLE.to_frame)
    hits: pl.DataFrame = field(default_factory=HITS.to_frame)
    signatures: pl.DataFrame = field(default_factory=SIGNATURES.to_frame)

    @classmethod
    def restore(
        cls, sample: pl.DataFrame | None, hits: pl.DataFrame | None, signatures: pl.DataFrame | None
    ) -> "Evidence":
        """From whichever tables could be read."""
        if signatures is None and hits is not None:
            return cls.restore(sample, None, None).add([], [hits])
        tables = {"sample": sample, "hits": hits, "signatures": signatures}
        return cls(**{name: table for name, table in tables.items() if table is not None})

    def add(self, sample: list[pl.DataFrame], hits: list[pl.DataFrame]) -> "Evidence":
        """Adds rows. A hit replaces an earlier match of its alert, and a repeated alert counts once."""
        merged, signatures = self.hits, self.signatures
        if hits:
            # Rows are wide and a storm brings many repeats, so they are chosen by their keys and copied once.
            every = pl.concat([merged, *hits])
            keys = _distinct_hits(every)
            onsets = pl.concat([signatures, keys.select_seq("signature_id", onset="end")])
            signatures = onsets.group_by("signature_id").min().sort("signature_id")
            rows, hit_flows = _first_of_each_episode(keys)
            merged = every[rows].with_columns(hit_flows=hit_flows).rechunk()
        return Evidence(pl.concat([self.sample, *sample], rechunk=True), merged, signatures)

    def mature(self, horizon: pl.Expr | float, traffic_s: float, max_age_s: float) -> "Evidence":
        """Ages the due rows by `traffic_s`, and makes due those from before `horizon`."""

        def aged(rows: pl.DataFrame, since: pl.Expr) -> pl.DataFrame:
            older = pl.col("age_s") + max(traffic_s, 1e-3)  # Only the rows that fall due now are of age 0.
            age = pl.when(IS_DUE).then(older).when(since <= horizon).then(0).otherwise(-1)
            return rows.with_columns_seq(age_s=age).filter(pl.col("age_s") <= max_age_s)

        hits = aged(self.hits, pl.max_horizontal("end", "alert_ts"))
        return Evidence(aged(self.sample, pl.col("end")), hits, _still_hitting(self.signatures, hits))

    def thin(self) -> "Evidence":
        """Brings both tables within their bounds."""
        return replace(
            self,
            sample=_thin(self.sample, MAX_SAMPLE, ["behaviour"]),
            hits=_thin(self.hits, MAX_HITS, ["behaviour", "signature_id"]),
        )

    def where(self, condition: pl.Expr) -> "Evidence":
        return Evidence(self.sample.filter(condition), self.hits.filter(condition), self.signatures)

    def without_hits(self, condition: pl.Expr) -> "Evidence":
        hits = self.hits.remove(condition)
        return Evidence(self.sample, hits, _still_hitting(self.signatures, hits))


def _distinct_hits(hits: pl.DataFrame) -> pl.DataFrame:
    """The keys of one row for each flow and signature, the oldest first, with its `index` among the hits."""
    keys = hits.select_seq(_HIT_KEYS)
    # A correction replaces a match; a copy of the same match does not, lest it make an old label young.
    uids = keys["uid"].to_numpy()
    keys = keys.filter(uids == uids[last_rows(keys["alert"].to_numpy())])
    keys = keys.sort(-pl.col("age_s"), "end", "alert")  # The order of arrival depends on batch cuts.
    return keys[number_distinct(keys["hit"].to_numpy())[1]]


def _first_of_each_episode(keys: pl.DataFrame) -> tuple[pl.Series, NDArray[np.uint32]]:
    """The `index` of the rows to keep, and their `hit_flows`."""
    episodes, counts = keys["episode"].to_numpy(), keys["hit_flows"].to_numpy()
    order = repeats(episodes)
    kept = order < MAX_HITS_PER_EPISODE
    counts = counts + totals(episodes, counts * ~kept).astype(np.uint32) * (order == 0)
    return keys["index"].filter(kept), counts[kept]


def _still_hitting(signatures: pl.DataFrame, hits: pl.DataFrame) -> pl.DataFrame:
    return signatures.filter(pl.col("signature_id").is_in(hits["signature_id"].unique().implode()))


def as_hits(matches: pl.DataFrame, chance: pl.Series | float = 1.0, *, due: bool = False) -> pl.DataFrame:
    return matches.with_columns(hit_flows=pl.lit(1, pl.UInt32), chance=chance, age_s=0.0 if due else -1.0)


class Sampler:
    """Picks flows for the sample as they arrive: all of a rare behaviour, and ever fewer of a common one."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, BEHAVIOUR_CELLS), np.uint32)

    def saved(self) -> dict[str, np.ndarray]:
        cells = np.flatnonzero(self.counts)
        return {"cells": cells, "counts": self.counts.flat[cells]}

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self.counts.flat[saved["cells"]] = saved["counts"]

    def pick(self, flows: Observations, verdicts: NDArray[np.uint8]) -> pl.DataFrame:
        cells = behaviour_cells(flows.behaviour)
        rows, chances = _pick(self.counts, cells, verdicts, flows.episode, flows.rank)
        kept = {"verdict": verdicts[rows], "chance": chances, "age_s": np.full(len(rows), -1.0)}
        return flows.take(rows).hstack(pl.DataFrame(kept))

    def restart(self) -> None:
        self.counts[:] = 0


def flows_represented() -> pl.Expr:
    """An episode gives its 1st, 2nd, 3rd, 4th, 6th, 8th, 12th... flow, for which this sums to its size."""
    return (0.35 * pl.col("rank")).clip(1)


@njit(inline="always")
def _lot(episode: np.uint64) -> float:
    """The episode's number between 0 and 1. Its rows are kept while their chance exceeds it."""
    return (np.float64(mix(episode, 1) >> np.uint64(12)) + 0.5) / 2.0**52


@njit(cache=True, nogil=True)
def lots(episodes: Keys) -> NDArray[np.float64]:
    return np.array([_lot(episode) for episode in episodes])


@njit(cache=True, nogil=True, error_model="numpy")
def _pick(
    counts: NDArray[np.uint32],
    cells: NDArray[np.int64],
    verdicts: NDArray[np.uint8],
    episodes: Keys,
    ranks: NDArray[np.uint32],
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    rows, chances, kept = np.empty(len(cells), np.int64), np.empty(len(cells)), 0
    for i, cell in enumerate(cells):
        rank = np.int64(ranks[i])
        if rank > 3 * (rank & -rank):
            continue
        rejected = np.int64(verdicts[i] == REJECTED)
        counts[rejected, cell] += 1
        chance = min(1.0, (REJECTED_QUOTA if rejected else QUOTA) / counts[rejected, cell])
        if _lot(episodes[i]) < chance:
            rows[kept], chances[kept] = i, chance
            kept += 1
    return rows[:kept], chances[:kept].copy()


def _thin(rows: pl.DataFrame, most: int, stratum: list[str]) -> pl.DataFrame:
    """Priority sampling of due and waiting rows apart. The common, the old and busy hosts' rows go first."""
    due = rows["age_s"].to_numpy() >= 0
    if max(due.sum(), (~due).sum()) <= most:
        return rows
    groups = pl.struct(*stratum, "orig_h").hash().alias("host"), pl.struct(*stratum, IS_DUE).hash()
    hosts, crowds, fade = (column.to_numpy() for column in rows.select_seq(*groups, fade=FADE))
    chances = rows["chance"].to_numpy(writable=True)
    host_share = totals(hosts, fade / chances) ** -0.5
    worth = fade * host_share * totals(crowds, fade / chances * host_share) ** -0.75
    lot = lots(rows["episode"].to_numpy(writable=True))
    priority, kept = worth / lot, lot < chances
    for part in (due, ~due):
        if part.sum() > most:
            # Going well under the bound spares the next few updates this work.
            cut = np.partition(priority[part], -most * 7 // 8)[-most * 7 // 8]
            chances[part] = np.minimum(chances[part], worth[part] / cut)
            kept[part] &= priority[part] > cut
    return rows.with_columns(chance=chances).filter(kept)

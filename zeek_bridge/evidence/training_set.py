"""Turns the evidence that is due into weighted examples for positive-unlabelled learning.

An alert is not always an attack, and no alert is not a normal label. So the examples are *hits* and *quiet*
episodes, each weighted by what it stands for, and only their rates are ever believed.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.background import Floats, Rows, estimate_background
from zeek_bridge.evidence.tables import FADE, IS_DUE, MAX_HITS_PER_EPISODE, Evidence, flows_represented
from zeek_bridge.features.keys import Numbers, group_sums, number_distinct, totals
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import INDEX, Codes
from zeek_bridge.model.parameters import DEFAULTS, Parameters

_COLUMNS = ("uid", "features", "end", "behaviour", "episode", "chance", "age_s")
_HOST = pl.struct("sensor", "orig_h").hash()
_CHANNEL = pl.struct("sensor", "orig_h", "resp_h", "resp_p").hash()

Flags = NDArray[np.bool_]


class Sample(NamedTuple):
    """Ordered by episode."""

    codes: Codes
    end: Floats
    flows: Floats  # How many flows the row stands for,
    weight: Floats  # and how many quiet episodes, with each host's share capped.
    episode: Numbers  # The rest describes the row's whole episode:
    episodes: Floats  # how many it stands for,
    episode_flows: Floats  # with how many flows,
    quiet: Flags  # and whether it has no relevant hit.


class Hits(NamedTuple):
    """The relevant ones, ordered by signature and then by episode."""

    codes: Codes
    weight: Floats  # How many hit episodes the row stands for, with each host's share capped.
    excess: Floats  # The probability that it is not a background hit.
    unseen_flows: Floats  # The flows that one more sampled row of its behaviour would stand for,
    unseen_weight: Floats  # and that row's weight: how much could hide between the sampled rows.
    episode: Numbers  # The rest describes this signature's hits on the row's whole episode:
    episodes: Floats  # how many episodes they stand for,
    episode_hits: Floats  # how many hits,
    seen: Floats  # and how many rows that rests on, faded.


class Signatures(NamedTuple):
    """Those with relevant hits."""

    ids: NDArray[np.int64]
    starts: NDArray[np.int64]  # Where each one's hits begin, and where the last one's end.
    onsets: Floats
    background_rates: Floats
    background_hits: Floats  # How many hits that rate rests on.


@dataclass(frozen=True)
class TrainingSet:
    sample_rows: pl.DataFrame
    hit_rows: pl.DataFrame  # `alerted` is false for the flows that only share an episode with a hit.
    sample: Sample
    hits: Hits
    signatures: Signatures
    noisy_signatures: tuple[int, ...]

    @classmethod
    def of(
        cls,
        evidence: Evidence,
        p: Parameters = DEFAULTS,
        relevant: Flags | bool = True,
        where: pl.Expr | bool = True,
    ) -> "TrainingSet | None":
        """Of the rows that `where` chooses. None until there are both hits and a sample.

        Hits that are not `relevant` count only towards their signature's background rate.
        """
        sample_rows = _due(evidence.sample, where, flows_represented().alias("size"))
        sample_rows = sample_rows.sort("episode", maintain_order=True)
        alerted = evidence.hits.with_columns(
            relevant=relevant, one_port=pl.col("resp_p").n_unique().over("signature_id") == 1
        )
        alerted = _due(alerted, where, "signature_id", "signature", "hit_flows", "relevant", "one_port")
        if sample_rows.is_empty() or alerted.is_empty():
            return None
        hit_rows = _spread_over_episodes(alerted, sample_rows)
        sample_codes, hit_codes = feature_codes(sample_rows), feature_codes(hit_rows)
        kept = hit_rows["relevant"].to_numpy()

        # From here on, arrays hold the sampled rows followed by the hits.
        sampled, hit = slice(len(sample_rows)), slice(len(sample_rows), None)

        def both(name: str) -> NDArray[Any]:
            return np.concatenate([sample_rows[name].to_numpy(), hit_rows[name].to_numpy()])

        episode, behaviour, channel = (
            number_distinct(both(name))[0] for name in ("episode", "behaviour", "channel")
        )
        size, fade, chance = both("size"), both("fade"), both("chance")
        episodes = fade / chance
        flows = episodes * size
        # An episode counts once: shared among its sampled rows, and again among its hits.
        side = 2 * episode + (np.arange(len(size)) >= len(sample_rows))
        shares = flows / group_sums(side, size, side)
        quiet = group_sums(episode[hit], kept, episode[sampled]) == 0
        weight = _capped(
            shares * np.concatenate([quiet, kept]),
            number_distinct(both("host") ^ both("behaviour"))[0],
            np.concatenate([is_inbound(sample_codes), is_inbound(hit_codes)]),
            p,
        )

        def unseen(amounts: Floats) -> Floats:
            rows_alike = group_sums(behaviour[sampled], np.ones(len(quiet)), behaviour[hit])
            missed = group_sums(behaviour[sampled], (amounts * (1 - chance))[sampled], behaviour[hit])
            return np.asarray(missed / np.maximum(rows_alike, 1))

        ids, starts = _runs(hit_rows)
        known = evidence.signatures
        onsets = known["onset"].to_numpy()[np.searchsorted(known["signature_id"].to_numpy(), ids)]
        end, whole, counts = both("end")[sampled], episode[sampled], hit_rows["hits"].to_numpy()
        sample_totals, hit_totals = (
            Rows(behaviour[part], channel[part], size[part], flows[part], shares[part])
            for part in (sampled, hit)
        )
        background = estimate_background(sample_totals, end, hit_totals, starts, onsets, p)
        sample = Sample(
            codes=sample_codes,
            end=end,
            flows=flows[sampled],
            weight=weight[sampled],
            episode=whole,
            episodes=group_sums(whole, shares[sampled], whole),
            episode_flows=group_sums(whole, flows[sampled], whole),
            quiet=quiet,
        )
        hits = Hits(
            codes=hit_codes,
            weight=weight[hit],
            excess=background.excess,
            unseen_flows=unseen(flows),
            unseen_weight=unseen(weight),
            episode=episode[hit],
            episodes=episodes[hit],
            episode_hits=episodes[hit] * counts,
            seen=fade[hit] * np.minimum(counts, MAX_HITS_PER_EPISODE),
        )
        hit_rows = hit_rows.filter(kept)
        kept_ids, kept_starts = _runs(hit_rows)
        at = np.searchsorted(ids, kept_ids)
        return cls(
            sample_rows,
            hit_rows,
            sample,
            Hits(*(column[kept] for column in hits)),
            Signatures(kept_ids, kept_starts, onsets[at], background.rates[at], background.counts[at]),
            tuple(ids[background.noisy].tolist()),
        )

    def signature_sums(self, amounts: NDArray[Any]) -> Floats:
        """From an amount for each hit, the sum for each signature."""
        return np.diff(np.append(0.0, np.cumsum(amounts))[self.signatures.starts])


def is_inbound(codes: Codes) -> Flags:
    return codes[:, INDEX["local_orig"]] < codes[:, INDEX["local_resp"]]


def _due(rows: pl.DataFrame, where: pl.Expr | bool, *more: str | pl.Expr) -> pl.DataFrame:
    rows_due = rows.lazy().filter(IS_DUE, where)
    return rows_due.select(*_COLUMNS, *more, fade=FADE, host=_HOST, channel=_CHANNEL).collect()


def _runs(hit_rows: pl.DataFrame) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The signatures' ids, and where the rows of each begin and the last one's end."""
    ids, starts = np.unique(hit_rows["signature_id"].to_numpy(), return_index=True)
    return ids, np.append(starts, len(hit_rows))


def _spread_over_episodes(alerted: pl.DataFrame, sample: pl.DataFrame) -> pl.DataFrame:
    """Shares each episode's `hits` among its flows, since a thresholded rule picks one of them by chance."""
    group = pl.struct("episode", "signature_id").hash()

    def episode_totals(rows: pl.DataFrame, name: str) -> Floats:
        return totals(rows.select_seq(group).to_series().to_numpy(), rows[name].to_numpy())

    hits = episode_totals(alerted, "hit_flows")
    alerted = alerted.drop("hit_flows").with_columns_seq(hits=hits, size=1.0, alerted=True)
    shared = ["episode", "signature_id", "signature", "hits", "chance", "fade", "relevant", "one_port"]
    others = (
        sample.drop("chance", "fade")
        .join(alerted[shared].filter(group.is_first_distinct()), on="episode", maintain_order="left_right")
        .remove(pl.col("uid").is_in(alerted["uid"].implode()))
        .with_columns(alerted=False)
    )
    rows = pl.concat([alerted, others[alerted.columns]]).sort("signature_id", "episode", maintain_order=True)
    return rows.with_columns(size=pl.col("hits") * pl.col("size") / pl.Series(episode_totals(rows, "size")))


def _capped(episodes: Floats, group: Numbers, inbound: Flags, p: Parameters) -> Floats:
    """Scales down the `n` episodes of each host and behaviour, so that no one host decides what is normal.

    A local host's count for `n / sqrt(1 + n / local_host_episodes)`. An outside host's count for
    `n / (1 + n / outside_host_episodes)`: a list of hostile sources hits all of its flows or none, so its
    thousandth quiet episode says no more than its first.
    """
    n = group_sums(group, episodes, group)
    divisor: Floats = np.where(
        inbound, 1 + n / p.outside_host_episodes, np.sqrt(1 + n / p.local_host_episodes)
    )
    return episodes / divisor

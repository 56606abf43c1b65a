"""Turns the evidence that is due into weighted examples.

An alert is not always an attack, and no alert is not a normal label. So the examples are *hits* and
*quiet* episodes, each weighted by what it stands for, and only their rates are ever believed.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.background import Floats, Rows, estimate_background
from zeek_bridge.evidence.tables import FADE, IS_DUE, MAX_HITS_PER_EPISODE, Evidence, flows_represented
from zeek_bridge.features.keys import Numbers, group_sums, number_distinct, totals
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import INDEX, Codes
from zeek_bridge.model.parameters import DEFAULTS, Parameters

_COLUMNS = ("uid", "orig_h", "features", "end", "behaviour", "episode", "chance", "age_s")


class Sample(NamedTuple):
    """Ordered by episode."""

    codes: Codes
    end: Floats
    flows: Floats  # How many flows the row stands for,
    influence: Floats  # and how many quiet episodes, with each host's share capped.
    episode: Numbers  # The rest describes the row's whole episode:
    episodes: Floats  # how many it stands for,
    episode_flows: Floats  # with how many flows,
    quiet: NDArray[np.bool_]  # and whether no signature hit it.


class Hits(NamedTuple):
    """Ordered by signature, then by episode."""

    codes: Codes
    influence: Floats  # How many hit episodes the row stands for, with each host's share capped.
    credit: Floats  # The probability that it is no stray.
    unseen_flows: Floats  # What one more row of its behaviour in the sample would have stood for,
    unseen_influence: Floats  # which is how much could hide between the rows that are there.
    episode: Numbers  # The rest describes this signature's hits on the row's whole episode:
    episodes: Floats  # how many episodes they stand for,
    episode_hits: Floats  # how many hits,
    seen: Floats  # and how many rows that rests on, faded.


class Signatures(NamedTuple):
    ids: NDArray[np.int64]
    starts: NDArray[np.int64]  # Where each one's hits begin, and where the last one's end.
    onsets: Floats
    stray_rates: Floats
    strays: Floats  # How many hits that rate rests on.
    noisy: NDArray[np.bool_]


@dataclass(frozen=True)
class TrainingSet:
    sample_rows: pl.DataFrame
    hit_rows: pl.DataFrame  # `alerted` is false for the flows that only share an episode with a hit.
    sample: Sample
    hits: Hits
    signatures: Signatures

    @classmethod
    def of(
        cls, evidence: Evidence, p: Parameters = DEFAULTS, where: pl.Expr | bool = True
    ) -> "TrainingSet | None":
        """Of the rows `where` says. None until there are both hits and a sample."""
        sample_rows = _due(evidence.sample, where, size=flows_represented()).sort(
            "episode", maintain_order=True
        )
        alerted = _due(evidence.hits, where, "signature_id", "signature", "hit_flows")
        if sample_rows.is_empty() or alerted.is_empty():
            return None
        hit_rows = _spread_over_episodes(alerted, sample_rows)
        sample_codes, hit_codes = feature_codes(sample_rows), feature_codes(hit_rows)

        # From here on, arrays hold the sampled rows followed by the hits.
        sampled, hit = slice(len(sample_rows)), slice(len(sample_rows), None)

        def both(name: str) -> np.ndarray:
            return np.concatenate([sample_rows[name].to_numpy(), hit_rows[name].to_numpy()])

        episode, behaviour, host, channel = (
            number_distinct(both(name))[0] for name in ("episode", "behaviour", "host", "channel")
        )
        size, fade, chance = both("size"), both("fade"), both("chance")
        weight = fade / chance
        flows = weight * size
        # An episode counts once: shared among its sampled rows, and again among its hits.
        side = 2 * episode + (np.arange(len(size)) >= len(sample_rows))
        shares = flows / group_sums(side, size, side)
        quiet = group_sums(episode[hit], size[hit], episode[sampled]) == 0
        inbound = np.concatenate([is_inbound(sample_codes), is_inbound(hit_codes)])
        influence = _capped(np.concatenate([shares[sampled] * quiet, shares[hit]]), host, inbound, p)

        def unseen(amounts: Floats) -> Floats:
            rows_alike = group_sums(behaviour[sampled], np.ones(len(quiet)), behaviour[hit])
            missed = group_sums(behaviour[sampled], (amounts * (1 - chance))[sampled], behaviour[hit])
            return missed / np.maximum(rows_alike, 1)

        ids, starts = np.unique(hit_rows["signature_id"].to_numpy(), return_index=True)
        starts, known = np.append(starts, len(hit_rows)), evidence.signatures
        onsets = known["onset"].to_numpy()[np.searchsorted(known["signature_id"].to_numpy(), ids)]
        end, whole, hits = both("end")[sampled], episode[sampled], hit_rows["hits"].to_numpy()
        sample_totals, hit_totals = (
            Rows(behaviour[part], channel[part], flows[part], shares[part]) for part in (sampled, hit)
        )
        strays = estimate_background(sample_totals, end, hit_totals, starts, onsets, p)
        return cls(
            sample_rows,
            hit_rows,
            Sample(
                codes=sample_codes,
                end=end,
                flows=flows[sampled],
                influence=influence[sampled],
                episode=whole,
                episodes=group_sums(whole, shares[sampled], whole),
                episode_flows=group_sums(whole, flows[sampled], whole),
                quiet=quiet,
            ),
            Hits(
                codes=hit_codes,
                influence=influence[hit],
                credit=strays.credit,
                unseen_flows=unseen(flows),
                unseen_influence=unseen(influence),
                episode=episode[hit],
                episodes=weight[hit],
                episode_hits=weight[hit] * hits,
                seen=fade[hit] * np.minimum(hits, MAX_HITS_PER_EPISODE),
            ),
            Signatures(ids, starts, onsets, strays.rates, strays.counts, strays.noisy),
        )

    def noisy_signatures(self) -> tuple[int, ...]:
        return tuple(self.signatures.ids[self.signatures.noisy].tolist())


def _due(rows: pl.DataFrame, where: pl.Expr | bool, *columns: str, **more: pl.Expr) -> pl.DataFrame:
    host = pl.col("orig_h").hash() ^ pl.col("behaviour")
    channel = pl.struct("orig_h", "resp_h", "resp_p").hash()
    return (
        rows.lazy()
        .filter(IS_DUE, where)
        .select(*_COLUMNS, *columns, **more, fade=FADE, host=host, channel=channel)
        .collect()
    )


def _spread_over_episodes(alerted: pl.DataFrame, sample: pl.DataFrame) -> pl.DataFrame:
    """Shares each episode's `hits` among its flows, since a thresholded rule picks one of them by chance."""
    group = pl.struct("episode", "signature_id").hash()

    def episode_totals(rows: pl.DataFrame, name: str) -> Floats:
        return totals(rows.select_seq(group).to_series().to_numpy(), rows[name].to_numpy())

    hits = episode_totals(alerted, "hit_flows")
    alerted = alerted.drop("hit_flows").with_columns_seq(hits=hits, size=1.0, alerted=True)
    episodes = alerted[["episode", "signature_id", "signature", "hits", "chance", "fade"]]
    mates = (
        sample.drop("chance", "fade")
        .join(episodes.filter(group.is_first_distinct()), on="episode", maintain_order="left_right")
        .remove(pl.col("uid").is_in(alerted["uid"].implode()))
        .with_columns(alerted=False)
    )
    rows = pl.concat([alerted, mates[alerted.columns]]).sort("signature_id", "episode", maintain_order=True)
    return rows.with_columns(size=pl.col("hits") * pl.col("size") / pl.Series(episode_totals(rows, "size")))


def is_inbound(codes: Codes) -> NDArray[np.bool_]:
    return codes[:, INDEX["local_orig"]] < codes[:, INDEX["local_resp"]]


def _capped(episodes: Floats, host: Numbers, inbound: NDArray[np.bool_], p: Parameters) -> Floats:
    """Lists of hostile sources hit all of a stranger's flows or none, so its thousandth quiet episode says
    no more than its first. A local host's long quiet history is what normal is made of."""
    busy = group_sums(host, episodes, host)
    return episodes / np.where(
        inbound, 1 + busy / p.outside_host_episodes, np.sqrt(1 + busy / p.local_host_episodes)
    )

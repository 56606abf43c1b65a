"""Gathers late labels in bounded memory, and tells the new ones from those that were learned before."""

import polars as pl

from zeek_bridge.evidence.tables import HITS, Evidence, as_hits, lots
from zeek_bridge.features.context import EPISODE_S
from zeek_bridge.labels import hostile

MAX_LABELS = 100_000  # Of one re-scan.

# An episode that a signature hit, spelled out: unlike its key, this outlasts an upgrade of polars.
_EPISODE = ("signature_id", "sensor", "orig_h", "resp_h", "proto", "resp_p")
TAKEN = pl.Schema({**{name: HITS[name] for name in _EPISODE}, "period": pl.Int64()})


class LateLabels:
    """HITS, of which only a fair sample of the busiest signatures' is kept once there are too many."""

    def __init__(self) -> None:
        self.hits = HITS.to_frame()
        self.shares: dict[int, float] = {}  # Of each sampled signature's episodes that are kept.

    def add(self, matches: pl.DataFrame, chance: pl.Series | float = 1.0) -> None:
        if matches.is_empty():
            return
        self.hits = self._sampled(Evidence(hits=self.hits).add([], [as_hits(matches, chance, due=True)]).hits)
        while len(self.hits) > MAX_LABELS:
            busiest = self.hits["signature_id"].mode().sort().item(0)
            self.shares[busiest] = self.shares.get(busiest, 1.0) / 2
            self.hits = self._sampled(self.hits)

    def _sampled(self, hits: pl.DataFrame) -> pl.DataFrame:
        if not self.shares:
            return hits
        share = pl.col("signature_id").replace_strict(self.shares, default=1.0)
        return hits.filter(_lots(hits) < share).with_columns(chance=pl.min_horizontal("chance", share))


def episodes_of(hits: pl.DataFrame) -> pl.DataFrame:
    """As TAKEN, row for row."""
    return hits.select(*_EPISODE, period=(pl.col("end") // EPISODE_S).cast(pl.Int64))


def only_new(hits: pl.DataFrame, evidence: Evidence, taken: pl.DataFrame) -> pl.DataFrame:
    """Leaves out the episodes that the evidence stands for, and those TAKEN from earlier re-scans."""
    # A signature with no hits left was forgotten or found noisy. It may have been mended since.
    taken = taken.join(evidence.signatures, on="signature_id", how="semi")
    known = pl.concat([taken, episodes_of(evidence.hits)])
    unknown = episodes_of(hits).with_row_index().join(known, on=TAKEN.names(), how="anti")
    hits = hits[unknown["index"].sort()]
    return hits.remove(_thinned_out(hits, evidence))


def _thinned_out(hits: pl.DataFrame, evidence: Evidence) -> pl.Series:
    """Which may have come live and been dropped since. Those kept weigh for them, so they must not return."""
    held = evidence.hits.remove(pl.col("signature_id").is_in(list(hostile.SIGNATURES)))
    kind = ["signature_id", "behaviour"]
    behaviours = held.group_by(kind).agg(kept=pl.col("chance").min())
    # A behaviour with no hit left was as rare as any, so its chance was about the signature's best.
    signatures = held.group_by("signature_id").agg(best=pl.col("chance").max(), until=pl.col("end").max())
    beside = (
        hits.select(*kind, "end", lot=_lots(hits))
        .join(behaviours, kind, "left", maintain_order="left")
        .join(
            signatures.join(evidence.signatures, "signature_id"),
            "signature_id",
            "left",
            maintain_order="left",
        )
    )
    went = (pl.col("lot") >= pl.coalesce("kept", "best")) & pl.col("end").is_between("onset", "until")
    return beside.select(went.fill_null(False)).to_series()


def _lots(hits: pl.DataFrame) -> pl.Series:
    return pl.Series(lots(hits["episode"].to_numpy(writable=True)))

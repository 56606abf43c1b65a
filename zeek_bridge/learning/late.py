"""Gathers late labels in bounded memory, and tells the new ones from those that were learned before."""

import polars as pl

from zeek_bridge.features.context import EPISODE_S
from zeek_bridge.learning.evidence import HITS, Evidence, as_hits, lots

MAX_LABELS = 100_000  # Of one re-scan.

# An episode that a signature hit, spelled out: unlike its key, this outlasts an upgrade of polars.
_EPISODE = ("signature_id", "sensor", "orig_h", "resp_h", "proto", "resp_p")
TAKEN = pl.Schema({**{name: HITS[name] for name in _EPISODE}, "period": pl.Int64})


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

    # Where common hits were thinned, those kept weigh for those that went, which must not come back.
    kind = ["signature_id", "behaviour"]
    thinned = (
        evidence.hits.group_by(kind)
        .agg(kept_share=pl.col("chance").min(), until=pl.col("end").max())
        .join(evidence.signatures, on="signature_id")
    )
    beside = hits.select(*kind, "end", lot=_lots(hits)).join(thinned, kind, "left", maintain_order="left")
    went = (pl.col("lot") >= pl.col("kept_share")) & pl.col("end").is_between("onset", "until")
    return hits.filter(beside.select(~went.fill_null(False)).to_series())


def _lots(hits: pl.DataFrame) -> pl.Series:
    return pl.Series(lots(hits["episode"].to_numpy(writable=True)))

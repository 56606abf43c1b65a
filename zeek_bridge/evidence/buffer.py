"""Holds the evidence as it arrives. Merging and thinning are dear, so new rows wait to be done together."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.evidence.tables import HITS, MAX_HITS, MAX_SAMPLE, SAMPLE, Evidence

MAX_STAGED_ROWS, MAX_STAGED_PARTS = 2 * (MAX_SAMPLE + MAX_HITS), 64

Unwatched = Callable[[pl.DataFrame], np.ndarray]  # Which OBSERVED flows Suricata could not see.


@dataclass
class EvidenceBuffer:
    evidence: Evidence = field(default_factory=Evidence)  # As last gathered.
    staged_sample: list[pl.DataFrame] = field(default_factory=list)
    staged_hits: list[pl.DataFrame] = field(default_factory=list)

    def add_sample(self, rows: pl.DataFrame) -> None:
        self._stage(self.staged_sample, rows)

    def add_hits(self, hits: pl.DataFrame) -> None:
        self._stage(self.staged_hits, hits)

    def kept(self) -> Evidence:
        """All the evidence, staged rows included."""
        return self.evidence.add(self.staged_sample, self.staged_hits)

    def unmerged(self) -> dict[str, list[pl.DataFrame]]:
        """The parts of each table as they lie, for a reader that cannot afford `kept`."""
        return {
            "sample": [self.evidence.sample, *self.staged_sample],
            "hits": [self.evidence.hits, *self.staged_hits],
        }

    def take(self) -> Evidence:
        """All the evidence, of which none stays here."""
        taken, self.evidence = self._gather(), Evidence()
        return taken

    def mature(self, horizon: pl.Expr, traffic_s: float, max_age_s: float, unwatched: Unwatched) -> Evidence:
        """Makes the rows from before `horizon` due, less the unwatched sample. Returns those, unthinned."""
        evidence = self._gather().mature(horizon, traffic_s, max_age_s)
        if (blind := unwatched(evidence.sample)).any():
            evidence = replace(evidence, sample=evidence.sample.filter(~blind))
        self.evidence = evidence.thin()
        return evidence.where(pl.col("age_s") == 0)

    def remove(self, hits: pl.Expr, sample: pl.Expr) -> tuple[int, int]:
        """Returns how many rows of each went."""
        before = self._gather()
        self.evidence = after = replace(before.without_hits(hits), sample=before.sample.remove(sample))
        return len(before.hits) - len(after.hits), len(before.sample) - len(after.sample)

    def discard_signatures(self, ids: tuple[int, ...]) -> None:
        """Staged hits stay, to be judged at the next update."""
        self.evidence = self.evidence.without_hits(pl.col("signature_id").is_in(ids))

    def saved(self) -> dict[str, Any]:
        """Parts for `restore`. Staged rows stay apart, so that a checkpoint need not rewrite the others."""
        return {
            "sample": self.evidence.sample,
            "hits": self.evidence.hits,
            "signatures": self.evidence.signatures,
            "staged_sample": pl.concat([SAMPLE.to_frame(), *self.staged_sample]),
            "staged_hits": pl.concat([HITS.to_frame(), *self.staged_hits]),
        }

    def restore(self, parts: Mapping[str, Any]) -> None:
        """A part that is missing stays empty."""
        self.evidence = Evidence.restore(parts.get("sample"), parts.get("hits"), parts.get("signatures"))
        self.staged_sample = [parts["staged_sample"]] if "staged_sample" in parts else []
        self.staged_hits = [parts["staged_hits"]] if "staged_hits" in parts else []

    def _gather(self) -> Evidence:
        self.evidence = self.kept()
        self.staged_sample, self.staged_hits = [], []
        return self.evidence

    def _stage(self, staged: list[pl.DataFrame], rows: pl.DataFrame) -> None:
        if rows.is_empty():
            return
        staged.append(rows)
        if len(staged) > MAX_STAGED_PARTS:
            staged[:] = [pl.concat(staged, rechunk=True)]
        if sum(map(len, staged)) > MAX_STAGED_ROWS:
            self.evidence = self._gather().thin()

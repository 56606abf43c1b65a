"""What a state has kept, read without its lock, so that a running daemon is not disturbed."""

from collections.abc import Collection, Sequence
from dataclasses import asdict
from functools import cached_property
from typing import Any

import polars as pl

from zeek_bridge.channels.findings import Channel
from zeek_bridge.evidence.tables import HITS, SAMPLE
from zeek_bridge.features.observer import OBSERVED, feature_codes
from zeek_bridge.incidents.flow_filters import unlearned
from zeek_bridge.model.verdicts import ATTACK, NORMAL, Scores
from zeek_bridge.model.version import Model
from zeek_bridge.store import allowlist, history, incidents, labels
from zeek_bridge.store.checkpoints import Checkpoints
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.models import ModelShelf
from zeek_bridge.store.samples import from_json
from zeek_bridge.training.method import Guidance
from zeek_bridge.triage.labels import guidance


class Casefile:
    """As of the latest checkpoint."""

    def __init__(self, folder: StateFolder) -> None:
        self.folder = folder
        self._checkpoints = Checkpoints(folder)

    @cached_property
    def guidance(self) -> Guidance:
        return guidance(self.folder.db)

    def sample(self, columns: Sequence[str] = tuple(SAMPLE)) -> pl.DataFrame:
        return self._checkpoints.peek(["sample", "staged_sample"], SAMPLE, columns)

    def hits(self) -> pl.DataFrame:
        return self._hits

    @cached_property
    def _hits(self) -> pl.DataFrame:
        return self._checkpoints.peek(["hits", "staged_hits"], HITS, HITS.names())

    def allowlist(self) -> list[dict[str, Any]]:
        """Each entry, with how many stored `incidents` it hides, and how much `evidence` it sets aside."""
        db, sample, hits = self.folder.db, self.sample(), self.hits()
        hidden = incidents.hidden_counts(db)
        listed = []
        for entry in allowlist.entries(db):
            flows, signatures = unlearned([entry])
            evidence = len(sample.filter(flows)) + len(hits.filter(flows | signatures))
            listed.append(asdict(entry) | {"incidents": hidden.get(entry.id or 0, 0), "evidence": evidence})
        return listed

    def model(self, version: int | None = None) -> Model | None:
        """That version if it is still stored, or else the one in use."""
        if version not in self.folder.model_versions():
            version = self.folder.get("summary", {}).get("model_version")
        return ModelShelf(self.folder).load(version) if version else None

    def teachers(self, version: int) -> list[int]:
        """The signatures that the update which made this version gave as its teachers."""
        made = history.update_that_made(self.folder.db, version)
        return list(map(int, made["teachers"])) if made else []

    def flows(self, condition: pl.Expr) -> pl.DataFrame:
        """The OBSERVED rows that meet it, among the evidence and the latest flows."""
        parts = ["hits", "staged_hits", "sample", "staged_sample", "recent"]
        found = self._checkpoints.peek(parts, OBSERVED, OBSERVED.names(), condition)
        return found.unique("uid", keep="first", maintain_order=True)

    def flow(self, uid: str) -> pl.DataFrame:
        """One OBSERVED row, or none."""
        db = self.folder.db
        labelled = from_json(db, (each.flows for each in labels.labels(db, uid)), OBSERVED)
        return pl.concat([self.flows(pl.col("uid") == uid), labelled]).head(1)

    def in_ordinary_use(
        self, addresses: Collection[str], infected: Collection[str], confirmed: Sequence[Channel] = ()
    ) -> set[str]:
        """Those that receive mostly normal flows, or other hosts' flows that are not called attacks.

        The flow model takes most web traffic for normal, so it has no say on `confirmed` channels.
        """
        began = pl.DataFrame(
            [(each.host, each.flow["resp_h"], each.first_seen) for each in confirmed],
            {"orig_h": pl.String, "resp_h": pl.String, "began": pl.Float64},
            orient="row",
        )
        flows = self.flows(_is_among("resp_h", addresses)).join(
            began.group_by("orig_h", "resp_h").min(), on=["orig_h", "resp_h"], how="left"
        )
        judged = pl.lit(pl.Series(scores_of(self.model(), flows).verdicts))
        verdict = pl.when(pl.col("end") >= pl.col("began")).then(ATTACK).otherwise(judged)
        # A bot also downloads from its controller, so a few normal flows of its own do not clear the address.
        vouches = ~_is_among("orig_h", infected) & (verdict != ATTACK)
        uses = flows.select("resp_h", normal=verdict == NORMAL, vouches=vouches)
        return set(uses.filter((pl.col("normal").mean().over("resp_h") > 0.5) | pl.col("vouches"))["resp_h"])


def scores_of(model: Model | None, rows: pl.DataFrame) -> Scores:
    if not (model and len(rows)):
        return Scores.without_model(len(rows))
    return model.score(feature_codes(rows), rows["behaviour"].to_numpy())


def _is_among(column: str, texts: Collection[str]) -> pl.Expr:
    return pl.col(column).is_in(pl.Series(list(texts), dtype=pl.String).implode())

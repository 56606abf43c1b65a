"""The flows that a session still holds."""

import polars as pl

from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.pipeline.engine import Engine


def flows_held(engine: Engine, where: pl.Expr | bool = True) -> pl.DataFrame:
    """The OBSERVED rows that meet a condition, each with its `chance` of being held."""
    evidence = engine.trainer.evidence()
    parts = engine.recent_flows().with_columns(chance=1.0), evidence.sample, evidence.hits
    held = pl.concat(part.filter(where).select(*OBSERVED, "chance") for part in parts)
    return held.unique("uid", keep="first", maintain_order=True)

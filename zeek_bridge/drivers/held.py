"""The flows that a session still holds, and what they say of an address."""

import polars as pl

from zeek_bridge.drivers.session import Session
from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.learning.verdicts import ATTACK, NORMAL
from zeek_bridge.pipeline import Pipeline


def flows_held(pipeline: Pipeline) -> pl.DataFrame:
    """OBSERVED rows, each with its `chance` of being held."""
    evidence = pipeline.learner.kept()
    parts = pipeline.matcher.recent_flows().with_columns(chance=1.0), evidence.sample, evidence.hits
    held = pl.concat(part.select(*OBSERVED, "chance") for part in parts)
    return held.unique("uid", keep="first", maintain_order=True)


def in_ordinary_use(session: Session, addresses: list[str], confirmed_hosts: list[str]) -> list[str]:
    """Those that receive normal flows, or flows from other hosts that the model does not call attacks."""
    flows = flows_held(session.pipeline).filter(
        pl.col("resp_h").is_in(pl.Series(addresses, dtype=pl.String).implode())
    )
    verdicts = pl.Series(session.pipeline.learner.verdicts(flows))
    from_others = ~flows["orig_h"].is_in(pl.Series(confirmed_hosts, dtype=pl.String).implode())
    return (
        flows["resp_h"].filter((verdicts == NORMAL) | (from_others & (verdicts != ATTACK))).unique().to_list()
    )

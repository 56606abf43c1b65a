"""The flows that a session still holds, and what they say of an address."""

import polars as pl

from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.model.verdicts import ATTACK, NORMAL
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.service.session import Session


def flows_held(engine: Engine) -> pl.DataFrame:
    """OBSERVED rows, each with its `chance` of being held."""
    evidence = engine.trainer.evidence()
    parts = engine.recent_flows().with_columns(chance=1.0), evidence.sample, evidence.hits
    held = pl.concat(part.select(*OBSERVED, "chance") for part in parts)
    return held.unique("uid", keep="first", maintain_order=True)


def in_ordinary_use(session: Session, addresses: list[str], confirmed_hosts: list[str]) -> list[str]:
    """Those that receive mostly normal flows, or other hosts' flows that the model does not call attacks."""
    flows = flows_held(session.engine).filter(
        pl.col("resp_h").is_in(pl.Series(addresses, dtype=pl.String).implode())
    )
    verdict = pl.lit(pl.Series(session.engine.trainer.verdicts(flows)))
    from_others = ~pl.col("orig_h").is_in(pl.Series(confirmed_hosts, dtype=pl.String).implode())
    # A bot also downloads from its controller, so a few normal flows of its own do not clear the address.
    uses = flows.select("resp_h", normal=verdict == NORMAL, vouches=from_others & (verdict != ATTACK))
    cleared = (pl.col("normal").mean().over("resp_h") > 0.5) | pl.col("vouches")
    return uses.filter(cleared)["resp_h"].unique().to_list()

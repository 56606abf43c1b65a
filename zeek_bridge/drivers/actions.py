"""What commands can have done to a state. Arguments and results are JSON, for they may travel to the daemon."""

from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import polars as pl

from zeek_bridge.drivers.session import Session


def update(session: Session, rebuild: bool = False) -> dict[str, Any]:
    return asdict(session.pipeline.update_now(afresh=rebuild))


def roll_back(session: Session, version: int) -> dict[str, Any]:
    session.save()  # The version may not be on disk yet.
    session.pipeline.learner.roll_back(session.models.load(version))
    return {"version": version}


def forget(
    session: Session, signature_ids: list[int], since: float | None, until: float | None
) -> dict[str, Any]:
    """Removes the labels of some signatures, or all the evidence of a period, or their overlap, and rebuilds."""
    during = pl.col("end").is_between(since or 0.0, until or float("inf"))
    hits = during & pl.col("signature_id").is_in(signature_ids) if signature_ids else during
    session.pipeline.finish_update()
    removed = session.pipeline.learner.forget(hits, pl.lit(False) if signature_ids else during)
    return {"forgotten": removed} | asdict(session.pipeline.update_now(afresh=removed > 0))


ACTIONS: dict[str, Callable[..., Any]] = {action.__name__: action for action in (update, roll_back, forget)}


def perform(session: Session, action: str, arguments: dict[str, Any]) -> Any:
    """The result is saved before it is told."""
    result = ACTIONS[action](session, **arguments)
    session.unsaved = True
    session.save()
    return result

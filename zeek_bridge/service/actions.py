"""What commands can have done to a state. Arguments and results are JSON, to travel to the daemon."""

from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.service import steering, teaching
from zeek_bridge.service.exchange import import_members
from zeek_bridge.service.late_labels import kept_flows, take_labels
from zeek_bridge.service.session import Session


def update(session: Session, rebuild: bool = False) -> Callable[[], dict[str, Any]]:
    outcome = session.engine.update(afresh=rebuild)
    return lambda: asdict(outcome())


def roll_back(session: Session, version: int) -> dict[str, Any]:
    session.save()  # The version may not be on disk yet.
    session.engine.trainer.roll_back(session.models.load(version))
    return {"version": version}


def forget(
    session: Session, signature_ids: list[int], since: float | None, until: float | None
) -> dict[str, Any]:
    """Removes some signatures' labels, or all of a period's evidence, or their overlap, and rebuilds."""
    period = since or 0.0, float("inf") if until is None else until
    named = pl.col("signature_id").is_in(signature_ids) if signature_ids else pl.lit(True)
    during = pl.col("end").is_between(*period)
    hits, alerts = named & during, named & pl.col("alert_ts").is_between(*period)
    session.engine.drop_alerts(alerts)
    labels, sampled = session.engine.trainer.forget(hits, pl.lit(False) if signature_ids else during)
    return {"forgotten": labels} | asdict(session.engine.update(afresh=bool(labels or sampled))())


ACTIONS: dict[str, Callable[..., Any]] = {
    action.__name__: action
    for action in (
        update,
        roll_back,
        forget,
        kept_flows,
        take_labels,
        import_members,
        *steering.ACTIONS,
        *teaching.ACTIONS,
    )
}


def begin(session: Session, action: str, arguments: dict[str, Any]) -> Callable[[], Any]:
    """Does an action, up to any update that it starts. The returned function gives the result.

    An action whose result depends on that update returns a function, so the daemon can score meanwhile.
    """
    if action not in ACTIONS:
        raise UserError(f"the running zeek-bridge cannot {action}; restart it after an upgrade")
    result = ACTIONS[action](session, **arguments)
    session.unsaved = True

    @cache  # The daemon asks again once it has saved.
    def finish() -> Any:
        return result() if callable(result) else result

    return finish


def perform(session: Session, action: str, arguments: dict[str, Any]) -> Any:
    """The result is saved before it is told."""
    result = begin(session, action, arguments)()
    session.save()
    return result

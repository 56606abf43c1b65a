"""The actions by which an analyst steers a session: labels and the allowlist."""

from typing import Any

import polars as pl

from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.incidents import allowlist, rulings
from zeek_bridge.incidents.samples import flows_named
from zeek_bridge.service.session import Session
from zeek_bridge.triage import review


def label(session: Session, labels: list[list[str]]) -> dict[str, Any]:
    wanted = [rulings.Label(*label) for label in labels]
    session.publish()
    flows = _flows_of(session, [label.subject for label in wanted])
    with session.folder.transaction() as db:
        unknown = rulings.record(db, wanted, flows, session.engine.trainer.latest_version())
    session.take_guidance()
    return {"changed": len(wanted) - len(unknown), "flows": len(flows), "unknown": unknown}


def undo_labels(session: Session, subjects: list[str]) -> dict[str, Any]:
    with session.folder.transaction() as db:
        unknown = rulings.undo(db, subjects)
    session.take_guidance()
    return {"changed": len(set(subjects)) - len(unknown), "unknown": unknown}


def allow(session: Session, **entry: Any) -> dict[str, Any]:
    session.publish()
    with session.folder.transaction() as db:
        id = allowlist.add(db, allowlist.Entry(**entry))
        allowlist.apply_to_stored(db)
    session.take_guidance()
    hidden = db.execute("SELECT count(*) FROM incidents WHERE allowed_by = ?", (id,)).fetchone()[0]
    return {"id": id, "incidents": hidden}


def disallow(session: Session, id: int) -> dict[str, Any]:
    with session.folder.transaction() as db:
        allowlist.remove(db, id)
        allowlist.apply_to_stored(db)
    session.take_guidance()
    return {"removed": id}


ACTIONS = (label, undo_labels, allow, disallow)


def _flows_of(session: Session, subjects: list[str]) -> pl.DataFrame:
    """OBSERVED rows, each with the `subject` that it is, or belongs to."""
    trainer = session.engine.trainer
    evidence = trainer.evidence()
    held = (evidence.hits, evidence.sample, trainer.guidance.analyst_labels, session.engine.recent_flows())
    found = [
        flows_named(session.folder.db, subjects),
        review.group_flows(evidence.sample, trainer.model(), subjects),
        *(rows.filter(pl.col("uid").is_in(subjects)).select(*OBSERVED, subject="uid") for rows in held),
    ]
    return pl.concat(found).unique(["subject", "uid"], keep="first", maintain_order=True)

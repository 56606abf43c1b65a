"""Trains the member that a site gives to others, and seats those that it takes from them."""

import time
from base64 import b64decode
from pathlib import Path
from typing import Any

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.model.verdicts import REJECTED
from zeek_bridge.service.session import Session
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.members import read_members, write_member
from zeek_bridge.training.imported.candidates import f1, hold_contest
from zeek_bridge.training.papers.examples import Examples, label
from zeek_bridge.triage.casefile import Casefile


def own_examples(state: Path) -> Examples:
    """The due evidence, less the flows whose label the model contradicts.

    Those are mostly attacks that no signature covers, and stray alerts. Plain classifiers would learn both.
    """
    with StateFolder(state) as folder:
        case = Casefile(folder)
        evidence, guidance, model = Evidence(case.sample(), case.hits()), case.guidance, case.model()
    rows = label(guidance.allowed(evidence), guidance.analyst_labels)
    if model:
        verdicts = pl.Series(model.score(Examples.of(rows).codes, rows["behaviour"].to_numpy()).verdicts)
        rows = rows.filter(
            rows["by_analyst"] | (verdicts == REJECTED) | (verdicts == rows["attack"].cast(pl.UInt8))
        )
    return Examples.of(rows)


def export_member(examples: Examples, path: Path) -> dict[str, Any]:
    _, winner, test = hold_contest(examples)
    write_member(winner, path)
    flagged = winner.classifier.margins(test.codes) > 0
    return {"kind": winner.name, "f1": round(f1(flagged, test.attack), 4), "test_flows": len(flagged)}


def import_members(session: Session, files: list[tuple[str, str]]) -> dict[str, Any]:
    """Takes each file's path and its content in base64, as the daemon may have no right to read it."""
    imported = read_members((b64decode(content), Path(path)) for path, content in files)
    trainer = session.engine.trainer
    if not (imported or trainer.imported_members()):
        raise UserError("this state has no imported members")
    now = session.engine.log_time() or time.time()  # A new site has no log time yet.
    return {
        "version": trainer.import_members(imported, now).version,
        "imported": [each.name for each in imported],
    }

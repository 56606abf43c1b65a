"""Writes the member and the lessons that a site gives to others, and takes in theirs."""

import time
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.model.lessons import Lesson
from zeek_bridge.model.verdicts import REJECTED
from zeek_bridge.service.session import Session
from zeek_bridge.service.teaching import keep_captures
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.members import MAX_LESSONS, read_exports, write_member
from zeek_bridge.training.captures import IMPORTED, as_imported, for_other_sites, is_imported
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


def own_lessons(state: Path) -> list[Lesson]:
    """Those of the version in use, which has left out what the analysts and the allowlist have."""
    with StateFolder(state) as folder:
        model = Casefile(folder).model()
    return for_other_sites(model.lessons.examples if model else ())


def export_member(examples: Examples, lessons: Sequence[Lesson], path: Path) -> dict[str, Any]:
    """With lessons to give, it is no error that a member cannot be trained: `no_member` says why."""
    kept = lessons[-MAX_LESSONS:]
    report = {"lessons": len(kept), "lessons_left_out": len(lessons) - len(kept)}
    try:
        _, winner, test = hold_contest(examples)
    except UserError as error:
        if not lessons:
            raise
        write_member(None, path, kept)
        return {"kind": None, "f1": None, "test_flows": 0, "no_member": str(error)} | report
    write_member(winner, path, kept)
    flagged = winner.classifier.margins(test.codes) > 0
    score = round(f1(flagged, test.attack), 4)
    return {"kind": winner.name, "f1": score, "test_flows": len(flagged), "no_member": None} | report


def import_members(session: Session, files: list[tuple[str, str]]) -> dict[str, Any]:
    """Takes each file's path and its content in base64, as the daemon may have no right to read it."""
    exports = read_exports((b64decode(content), Path(path)) for path, content in files)
    trainer = session.engine.trainer
    own = {name: lessons for name, lessons in trainer.captures().items() if not is_imported(name)}
    if not (exports or trainer.imported_members() or own != trainer.captures()):
        raise UserError("this state has no imported members or lessons")
    members = tuple(each.member for each in exports if each.member)
    offered = {IMPORTED + each.name: as_imported(each.lessons, IMPORTED + each.name) for each in exports}
    theirs = {name: lessons for name, lessons in offered.items() if lessons}
    keep_captures(session, own | theirs)()  # First, since it may refuse.
    if members or trainer.imported_members():
        trainer.import_members(members, session.engine.log_time() or time.time())
    return {
        "version": trainer.version,
        "imported": [each.name for each in members],
        "lessons": sum(map(len, theirs.values())),
    }

"""Analysts' labels. Each keeps its own flows, so it teaches for as long as it stands, and no longer."""

import hashlib
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.incidents import allowlist
from zeek_bridge.incidents.samples import as_json, from_json
from zeek_bridge.labels.sheets import sheet_rows
from zeek_bridge.training.method import ANALYST_LABELS, Guidance

MAX_LABELS = 50_000

_COLUMNS = {
    "uid": "(zeek|flow|conn)?uid|incident(id)?|id|subject",
    "label": "label",
    "reason": "reason|comment|note",
}
WORDS = {"attack": "attack", "malicious": "attack", "normal": "normal", "benign": "normal"}


class Label(NamedTuple):
    subject: str  # An incident's id, a group's or a Zeek uid.
    label: str  # "attack" or "normal".
    reason: str = ""


def as_label(word: str) -> str:
    if word.lower() not in WORDS:
        raise UserError(f"a label is attack or normal, not {word[:40]!r}")
    return WORDS[word.lower()]


def read_labels(file: Path, default: str | None) -> list[Label]:
    """From CSV with a `uid` or `incident` column. Rows without a `label` take the default, or are skipped."""
    labels: dict[str, Label] = {}
    for line, row in sheet_rows(file, _COLUMNS):
        subject, word = row.get("uid", ""), row.get("label") or default
        if not word or word.lower() == "unknown":
            continue
        try:
            if not subject.isalnum():
                raise UserError(f"{subject[:40]!r} is no uid or incident id; name the columns uid and label")
            label = Label(subject, as_label(word), row.get("reason", ""))
            if labels.setdefault(subject, label).label != label.label:
                raise UserError(f"{subject[:40]} is labelled both attack and normal")
        except UserError as error:
            raise UserError(f"{file}, line {line}: {error}") from error
        if len(labels) > MAX_LABELS:
            raise UserError(f"{file} has over {MAX_LABELS:,} labels, which is more than a state holds")
    if not labels:
        raise UserError(f"{file} has no labels; it needs the columns uid and label")
    return list(labels.values())


def record(
    db: sqlite3.Connection, labels: Sequence[Label], flows: pl.DataFrame, latest_version: int
) -> list[str]:
    """`flows` are OBSERVED rows, each with its `subject`. Returns the subjects that have none.

    A label replaces an earlier one of its subject.
    """
    lines: dict[str, list[str]] = {}
    for subject, line in zip(flows["subject"], as_json(flows, OBSERVED), strict=True):
        lines.setdefault(subject, []).append(line)
    db.executemany(
        "REPLACE INTO analyst_labels VALUES (NULL, ?, ?, ?, ?, ?, ?)",
        (
            (
                subject,
                label,
                reason[: allowlist.MAX_REASON],
                time.time(),
                latest_version,
                "\n".join(lines[subject]),
            )
            for subject, label, reason in labels
            if subject in lines
        ),
    )
    if db.execute("SELECT count(*) FROM analyst_labels").fetchone()[0] > MAX_LABELS:
        raise UserError(f"a state holds at most {MAX_LABELS:,} labels; remove some with `label --undo`")
    return [label.subject for label in labels if label.subject not in lines]


def undo(db: sqlite3.Connection, subjects: Sequence[str]) -> list[str]:
    """Returns the subjects that had no label."""
    query = "DELETE FROM analyst_labels WHERE subject = ?"
    return [subject for subject in dict.fromkeys(subjects) if not db.execute(query, (subject,)).rowcount]


def listed(db: sqlite3.Connection) -> list[dict[str, Any]]:
    rows = db.execute("SELECT subject, label, reason, added_at FROM analyst_labels ORDER BY id DESC")
    return list(map(dict, rows))


def guidance(db: sqlite3.Connection) -> Guidance:
    """The labels and the do-not-learn entries. Ids are never reused, so they make a revision."""
    labels = db.execute("SELECT id, label, flows FROM analyst_labels ORDER BY id DESC").fetchall()
    unlearned = [entry for entry in allowlist.entries(db) if entry.no_learn]
    if not (labels or unlearned):
        return Guidance()
    attack = [row["label"] == "attack" for row in labels for _ in range(row["flows"].count("\n") + 1)]
    flows = from_json((row["flows"] for row in labels), OBSERVED)
    rulings = flows.with_columns(pl.Series("attack", attack, ANALYST_LABELS["attack"]))
    ids = [row["id"] for row in labels], [entry.id for entry in unlearned]
    return Guidance(
        rulings.unique("uid", keep="first", maintain_order=True),
        *allowlist.unlearned(unlearned),
        hashlib.sha256(repr(ids).encode()).hexdigest()[:16],
    )

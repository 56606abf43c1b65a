"""The state's side of a re-scan: it lends the flows that it has kept, and takes the labels that are new."""

import base64
import io
import logging
import sqlite3
from collections.abc import Callable
from typing import Any

import polars as pl

from zeek_bridge.evidence.late import TAKEN, episodes_of, only_new
from zeek_bridge.service.held import flows_held
from zeek_bridge.service.session import Session
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.samples import flows_named

log = logging.getLogger(__name__)

MAX_TAKEN = 1_000_000  # Episodes that are remembered as re-scanned. The earliest taken go first.
MAX_ATTACKS = 1000  # In one report.
_TAKEN_FILE = "rescanned.parquet"


def packed(rows: pl.DataFrame) -> str:
    """As text that can travel in a request."""
    rows.write_parquet(file := io.BytesIO())
    return base64.b64encode(file.getvalue()).decode()


def unpacked(text: str) -> pl.DataFrame:
    return pl.read_parquet(base64.b64decode(text))


def kept_flows(session: Session) -> str:
    return packed(flows_held(session.engine))


def take_labels(session: Session, hits: str) -> Callable[[], dict[str, Any]]:
    engine, offered, taken = session.engine, unpacked(hits), _read_taken(session.folder)
    new = only_new(offered, engine.trainer.evidence(), taken)
    engine.trainer.add_late_labels(new.drop("chance", "age_s"), new["chance"])

    def finish() -> dict[str, Any]:
        # In this order, a crash cannot leave labels marked as taken that the state does not have.
        session.save()
        if len(new):
            with durable_file(session.folder.path / _TAKEN_FILE) as file:
                episodes = pl.concat([taken, episodes_of(new)]).unique(keep="last", maintain_order=True)
                episodes.tail(MAX_TAKEN).write_parquet(file)
        attacks = _attacks(new)
        return {
            "labels_new": len(new),
            "labels_known": len(offered) - len(new),
            "attacks_found": len(attacks),
            "attacks": [
                _with_warning(attack, session.folder.db, engine.log_time() or 0.0)
                for attack in attacks.head(MAX_ATTACKS).iter_rows(named=True)
            ],
        }

    return finish


def _read_taken(folder: StateFolder) -> pl.DataFrame:
    try:
        return pl.read_parquet(folder.path / _TAKEN_FILE)
    except FileNotFoundError:
        pass
    except pl.exceptions.PolarsError as error:
        log.warning("%s is damaged (%s), so earlier re-scans may count as new", _TAKEN_FILE, error)
    return TAKEN.to_frame()


def _attacks(hits: pl.DataFrame) -> pl.DataFrame:
    """One for each originator and signature, those with the most labels first."""
    attacks = hits.sort("end").group_by("sensor", "orig_h", "signature_id", maintain_order=True)
    return attacks.agg(
        pl.col("signature", "uid", "resp_h", "resp_p").first(),
        first_seen=pl.col("ts").min(),
        last_seen=pl.col("end").max(),
        labels=pl.len(),
        responders=pl.col("resp_h").n_unique(),
        ports=pl.col("resp_p").n_unique(),
        behaviours=pl.col("behaviour").unique(),
    ).sort("labels", descending=True, maintain_order=True)


def _with_warning(attack: dict[str, Any], db: sqlite3.Connection, now: float) -> dict[str, Any]:
    """Adds the incident, if any, in which the model had flagged this behaviour of this host by then."""
    behaviours = pl.Series(attack.pop("behaviours"), dtype=pl.UInt64)
    ids = db.execute(
        "SELECT id FROM incidents WHERE sensor = :sensor AND orig_h = :orig_h"
        " AND first_seen <= :last_seen AND last_seen >= :first_seen",
        attack,
    ).fetchall()
    if ids:
        flagged = flows_named(db, [id for (id,) in ids]).filter(
            pl.col("behaviour").is_in(behaviours.implode()), pl.col("end") <= attack["last_seen"]
        )
        for incident, at in flagged[["subject", "end"]].sort("end").head(1).iter_rows():
            return attack | {"incident": incident, "flagged_at": at, "flagged_early_s": max(now - at, 0.0)}
    return attack | dict.fromkeys(("incident", "flagged_at", "flagged_early_s"))

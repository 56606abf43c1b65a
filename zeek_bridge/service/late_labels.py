"""The state's side of a re-scan: it lends the flows that it has kept, and takes the labels that are new."""

import base64
import io
import logging
from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from zeek_bridge import plain
from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.evidence.late import TAKEN, episodes_of, only_new
from zeek_bridge.features.observer import feature_codes
from zeek_bridge.features.table import INDEX
from zeek_bridge.service.held import flows_held
from zeek_bridge.service.past_incidents import store_victims, with_incidents
from zeek_bridge.service.session import Session
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.folder import StateFolder

log = logging.getLogger(__name__)

MAX_TAKEN = 1_000_000  # Episodes that are remembered as re-scanned. The earliest taken go first.
MAX_ATTACKS = 1000  # In one report.
_ATTACK = ("sensor", "orig_h", "signature_id")
_TAKEN_FILE = "rescanned.parquet"


def packed(rows: pl.DataFrame) -> str:
    """As text that can travel in a request."""
    rows.write_parquet(file := io.BytesIO())
    return base64.b64encode(file.getvalue()).decode()


def unpacked(text: str) -> pl.DataFrame:
    return pl.read_parquet(base64.b64decode(text))


def kept_flows(session: Session) -> str:
    return packed(flows_held(session.engine))


def take_labels(session: Session, hits: str, channels: list[list[Any]]) -> Callable[[], dict[str, Any]]:
    engine, offered, taken = session.engine, unpacked(hits), _read_taken(session.folder)
    new = only_new(offered, engine.trainer.evidence(), taken)
    engine.trainer.add_late_labels(new.drop("chance", "age_s"), new["chance"])
    labelled = plain.from_json(channels, list[Labelled])
    lessons = engine.trainer.add_late_lessons(labelled)

    def finish() -> dict[str, Any]:
        # In this order, a crash cannot leave labels marked as taken that the state does not have.
        session.save()
        if len(new):
            with durable_file(session.folder.path / _TAKEN_FILE) as file:
                episodes = pl.concat([taken, episodes_of(new)]).unique(keep="last", maintain_order=True)
                episodes.tail(MAX_TAKEN).write_parquet(file)
        stored, attacks = store_victims(session.folder, offered, labelled), _attacks(offered, new, labelled)
        return {
            "labels_new": len(new),
            "labels_known": len(offered) - len(new),
            "lessons_new": lessons,
            "incidents_new": stored,
            "attacks_found": len(attacks),
            "attacks": [
                with_incidents(attack, session.folder.db, engine.log_time() or 0.0)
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


def _attacks(hits: pl.DataFrame, new: pl.DataFrame, channels: Sequence[Labelled]) -> pl.DataFrame:
    """One for each originator and signature: local hosts' first, and then those with the most labels."""
    names = pl.DataFrame(
        [
            (each.channel.sensor, each.channel.host, each.signature_id, each.channel.destination)
            for each in channels
            if each.is_alerted and each.channel.name
        ],
        {**{column: hits.schema[column] for column in _ATTACK}, "names": pl.String()},
        orient="row",
    )
    hits = hits.with_columns(
        is_new=pl.col("alert").is_in(new["alert"].implode()),
        local=feature_codes(hits)[:, INDEX["local_orig"]] > 0,
    )
    attacks = (
        hits.sort("end")
        .group_by(_ATTACK, maintain_order=True)
        .agg(
            pl.col("signature", "uid", "resp_h", "resp_p", "local").first(),
            first_seen=pl.col("ts").min(),
            last_seen=pl.col("end").max(),
            labels=pl.len(),
            labels_new=pl.col("is_new").sum(),
            responders=pl.col("resp_h").n_unique(),
            ports=pl.col("resp_p").n_unique(),
            behaviours=pl.col("behaviour").unique(),
        )
    )
    named = attacks.join(
        names.group_by(_ATTACK).agg(pl.col("names").unique().sort()), _ATTACK, "left", maintain_order="left"
    )
    return named.with_columns(pl.col("names").fill_null([])).sort(
        "local", "labels", descending=True, maintain_order=True
    )

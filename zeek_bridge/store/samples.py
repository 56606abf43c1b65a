"""Incidents' sample flows. The database holds observed flows as lines of JSON."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

import polars as pl

from zeek_bridge.features.observer import OBSERVED, in_current_order
from zeek_bridge.features.table import INDEX
from zeek_bridge.logs.schema import extended

# A sample flow, with the model version that judged it, and its place among its incident's samples.
SAMPLES = extended(OBSERVED, model_version=pl.Int64, place=pl.Int64)


def as_json(db: sqlite3.Connection, flows: pl.DataFrame, schema: pl.Schema) -> list[str]:
    """Each line names the list of features that it has, so a release with other features can read it."""
    rows = flows.select(*schema, feature_list=feature_list_id(db, list(INDEX)))
    return rows.write_ndjson().split("\n")[:-1]


def from_json(db: sqlite3.Connection, lines: Iterable[str], schema: pl.Schema) -> pl.DataFrame:
    if not (text := "\n".join(filter(None, lines))):
        return schema.to_frame()
    stored = extended(schema, features=pl.List(pl.UInt16), feature_list=pl.Int64)
    flows = pl.read_ndjson(text.encode(), schema=stored).with_row_index()
    parts = []
    for (id,), part in flows.partition_by("feature_list", as_dict=True).items():
        names = json.loads(db.execute("SELECT names FROM feature_lists WHERE id = ?", (id,)).fetchone()[0])
        parts.append(in_current_order(part.with_columns(pl.col("features").list.to_array(len(names))), names))
    return pl.concat(parts).sort("index").select(*schema)


def feature_list_id(db: sqlite3.Connection, names: Sequence[str]) -> int:
    text = json.dumps(names)
    db.execute("INSERT OR IGNORE INTO feature_lists (names) VALUES (?)", (text,))
    return int(db.execute("SELECT id FROM feature_lists WHERE names = ?", (text,)).fetchone()[0])


def save(db: sqlite3.Connection, samples: pl.DataFrame) -> None:
    """Takes SAMPLES, each with its incident's `id`."""
    db.executemany(
        "REPLACE INTO incident_flows VALUES (?, ?, ?, ?)",
        zip(samples["id"], samples["place"], samples["uid"], as_json(db, samples, SAMPLES), strict=True),
    )


def uids_of(db: sqlite3.Connection, id: str) -> list[str]:
    """Oldest first."""
    query = "SELECT uid FROM incident_flows WHERE incident = ? ORDER BY json_extract(flow, '$.end')"
    return [uid for (uid,) in db.execute(query, (id,))]


def flows_named(db: sqlite3.Connection, subjects: Sequence[str]) -> pl.DataFrame:
    """Incidents' sample flows, as OBSERVED, each with the `subject` that names it or its incident."""
    return pl.concat(_looked_up(db, column, subjects) for column in ("incident", "uid"))


def flow_of_incident(db: sqlite3.Connection, uid: str) -> tuple[str, pl.DataFrame] | None:
    """The id of the incident that has this flow among its SAMPLES, and the flow."""
    row = db.execute("SELECT incident, flow FROM incident_flows WHERE uid = ?", (uid,)).fetchone()
    return (row["incident"], from_json(db, [row["flow"]], SAMPLES)) if row else None


def _looked_up(db: sqlite3.Connection, column: str, values: Sequence[str]) -> pl.DataFrame:
    query = f"SELECT value, flow FROM json_each(?) JOIN incident_flows ON value = {column}"
    rows = db.execute(query, (json.dumps(list(values)),)).fetchall()
    flows = from_json(db, (row["flow"] for row in rows), OBSERVED)
    return flows.with_columns(pl.Series("subject", [row["value"] for row in rows], pl.String))

"""Incidents' sample flows. The database holds observed flows as lines of JSON."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

import polars as pl

from zeek_bridge.features.observer import OBSERVED, feature_codes
from zeek_bridge.features.table import INDEX
from zeek_bridge.logs.schema import extended

# A sample flow, with the model version that judged it, and its place among its incident's samples.
SAMPLES = extended(OBSERVED, model_version=pl.Int64, place=pl.Int64)


def as_json(flows: pl.DataFrame, schema: pl.Schema) -> list[str]:
    """Features are written by name, so that a release with other features can read them."""
    named = pl.DataFrame(feature_codes(flows), list(INDEX), orient="row").to_struct("features")
    return flows.select(schema.names()).with_columns(named).write_ndjson().split("\n")[:-1]


def from_json(lines: Iterable[str], schema: pl.Schema) -> pl.DataFrame:
    if not (text := "\n".join(lines)):
        return schema.to_frame()
    named = pl.Struct(dict.fromkeys(INDEX, pl.UInt16))
    flows = pl.read_ndjson(text.encode(), schema={**schema, "features": named})
    codes = flows["features"].struct.unnest().fill_null(0).to_numpy(order="c")
    return flows.with_columns(pl.Series("features", codes, schema["features"]))


def save(db: sqlite3.Connection, samples: pl.DataFrame) -> None:
    """Takes SAMPLES, each with its incident's `id`."""
    db.executemany(
        "REPLACE INTO incident_flows VALUES (?, ?, ?, ?)",
        zip(samples["id"], samples["place"], samples["uid"], as_json(samples, SAMPLES), strict=True),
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
    return (row["incident"], from_json([row["flow"]], SAMPLES)) if row else None


def _looked_up(db: sqlite3.Connection, column: str, values: Sequence[str]) -> pl.DataFrame:
    query = f"SELECT value, flow FROM json_each(?) JOIN incident_flows ON value = {column}"
    rows = db.execute(query, (json.dumps(list(values)),)).fetchall()
    flows = from_json((row["flow"] for row in rows), OBSERVED)
    return flows.with_columns(pl.Series("subject", [row["value"] for row in rows], pl.String))

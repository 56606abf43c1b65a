"""Observed flows as the database holds them: lines of JSON."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

import polars as pl

from zeek_bridge.features.observer import OBSERVED
from zeek_bridge.logs.schema import extended

# A sample flow, with the model version that judged it, and its place among its incident's samples.
SAMPLES = extended(OBSERVED, model_version=pl.Int64, place=pl.Int64)


def as_json(flows: pl.DataFrame, schema: pl.Schema) -> list[str]:
    return flows.select(schema.names()).write_ndjson().split("\n")[:-1]


def from_json(lines: Iterable[str], schema: pl.Schema) -> pl.DataFrame:
    if not (text := "\n".join(lines)):
        return schema.to_frame()
    return pl.read_ndjson(text.encode(), schema={**schema, "features": pl.List(pl.UInt16)}).cast(schema)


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

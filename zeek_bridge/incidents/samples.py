"""Observed flows as rows of the database: JSON objects, one to a flow."""

import json
import sqlite3
from collections.abc import Iterable, Sequence

import polars as pl

from zeek_bridge.incidents.tracker import SAMPLES


def as_json(flows: pl.DataFrame, schema: pl.Schema) -> list[str]:
    return flows.select(schema.names()).write_ndjson().split("\n")[:-1]


def from_json(texts: Iterable[str], schema: pl.Schema) -> pl.DataFrame:
    return pl.from_dicts([json.loads(text) for text in texts], schema)


def sample_flows(db: sqlite3.Connection, ids: Sequence[str]) -> pl.DataFrame:
    """The SAMPLES of these incidents, each with its `incident`, in order of time."""
    rows = db.execute(
        "SELECT incident, flow FROM incident_flows WHERE incident IN (SELECT value FROM json_each(?))",
        (json.dumps(list(ids)),),
    ).fetchall()
    owners = pl.Series("incident", [row["incident"] for row in rows], pl.String)
    flows = from_json((row["flow"] for row in rows), SAMPLES).with_columns(owners)
    return flows.sort("end", maintain_order=True)

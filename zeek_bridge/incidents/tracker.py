"""Groups attack verdicts by originator, so that a scan or a beacon is one incident."""

import hashlib

import numpy as np
import polars as pl

from zeek_bridge.features.observer import OBSERVED, Observations
from zeek_bridge.learning.verdicts import ATTACK, Scores

DAY_S = 86400
MAX_OPEN = 20_000
_HOST = ["sensor", "orig_h"]

# The OBSERVED columns are those of the incident's first flow.
INCIDENTS = pl.Schema(
    {
        **OBSERVED,
        "model_version": pl.Int64,
        "flows": pl.Int64,
        "last_seen": pl.Float64,
        "reported_at": pl.Float64,
    }
)
ALERTED = pl.Schema({"sensor": pl.String, "orig_h": pl.String, "signature_id": pl.Int64})


def incident_id(sensor: str, originator: str, first_seen: float) -> str:
    return hashlib.sha256(f"{sensor} {originator} {first_seen // DAY_S:.0f}".encode()).hexdigest()[:12]


class Tracker:
    def __init__(self, saved: dict[str, pl.DataFrame] | None = None) -> None:
        self._open = (saved or {}).get("open", INCIDENTS.to_frame())
        self._alerted = (saved or {}).get("alerted", ALERTED.to_frame())

    def add_flows(self, flows: Observations, scores: Scores, model_version: int) -> None:
        attacks = flows.take(np.flatnonzero(scores.verdicts == ATTACK)).with_columns(
            model_version=pl.lit(model_version, pl.Int64),
            flows=pl.lit(1, pl.Int64),
            last_seen="end",
            reported_at=pl.lit(None, pl.Float64),
        )
        merged = pl.concat([self._open, attacks]).with_columns(
            pl.col("flows").sum().over(_HOST), pl.col("last_seen").max().over(_HOST)
        )
        self._open = merged.unique(_HOST, keep="first", maintain_order=True).tail(MAX_OPEN)

    def add_alerts(self, matches: pl.DataFrame) -> None:
        """Takes the MATCHES whose flows the model, too, calls attacks."""
        self._alerted = (
            pl.concat([self._alerted, matches[ALERTED.names()]]).unique(_HOST, keep="last").tail(MAX_OPEN)
        )

    def close_period(self, now: float) -> None:
        """Called at each scheduled update."""
        self._open = self._open.filter(pl.col("last_seen") > now - DAY_S)

    def take_reports(self) -> pl.DataFrame:
        """The incidents that are new, or that have gone on for a day since they were last reported."""
        due = (pl.col("last_seen") >= pl.col("reported_at") + DAY_S).fill_null(True)
        reports = self._open.filter(due).join(self._alerted, on=_HOST, how="left")
        self._open = self._open.with_columns(
            reported_at=pl.when(due).then("last_seen").otherwise("reported_at")
        )
        return reports

    def saved(self) -> dict[str, pl.DataFrame]:
        return {"open": self._open, "alerted": self._alerted}

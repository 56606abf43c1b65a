"""Turns the times of logs and frames into epoch seconds."""

import polars as pl

# polars reads ISO 8601 ten times as fast at a fixed width. So the fraction and the zone are read apart.
_FORMAT, _WIDTH = "%Y-%m-%dT%H:%M:%S", len("2024-05-01T12:00:00")
_PARTS = {"time": pl.first().str.head(_WIDTH), "rest": pl.first().str.slice(_WIDTH)}
_ZONE_AT = pl.col("rest").str.find("[Zz+-]").alias("zone_at")
_ZONE, _FRACTION = pl.col("rest").str.slice("zone_at"), "0" + pl.col("rest").str.head("zone_at")


def _microseconds(text: pl.Expr, format: str, *, repeats: bool) -> pl.Expr:
    return text.str.to_datetime(format, time_unit="us", strict=False, cache=repeats).dt.epoch("us")


_MICROSECONDS = (
    _microseconds(pl.col("time"), _FORMAT, repeats=False)
    + _microseconds("1970-01-01T00:00:00" + pl.col("zone"), f"{_FORMAT}%#z", repeats=True)
    + pl.when(pl.col("fraction") < 1).then(pl.col("fraction") * 1e6).round().cast(pl.Int64, strict=False)
)


def iso_seconds(texts: pl.Series) -> pl.Series:
    """Of ISO 8601 times with `Z` or an offset; null for anything else."""
    parts = texts.to_frame().select_seq(**_PARTS).with_columns_seq(_ZONE_AT)
    parts = parts.with_columns_seq(zone=_ZONE, fraction=_FRACTION.cast(pl.Float64, strict=False))
    return parts.select_seq(_MICROSECONDS).select_seq(seconds_of(pl.first(), 1_000_000)).to_series()


def epoch_seconds(time: pl.Expr) -> pl.Expr:
    return seconds_of(time.dt.epoch("us"), 1_000_000)


def seconds_of(ticks: pl.Expr, per_second: int) -> pl.Expr:
    # Dividing by a constant multiplies by its inverse, which misses the number that Zeek would print.
    return ticks // per_second + ticks % per_second / per_second

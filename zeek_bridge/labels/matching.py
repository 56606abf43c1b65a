"""Finds each alert's flow, whichever of the two arrives first.

An alert belongs to the latest flow with the same protocol and endpoints that began at or before it.
Since a better flow may still be open inside Zeek, a match can be followed by a correction: a later
match with the same `alert` id. A flow on another VLAN is taken only for want of a better one.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys, connections_of, maybe_among, number_distinct, row_keys
from zeek_bridge.features.observer import OBSERVED, KeyedFlows, Observations, rows_of
from zeek_bridge.logs.schema import FIRST_INTEL_ID, extended

CLOCK_SKEW_S = 2.0  # How long after an alert its flow may seem to begin, if no flow began before.
MAX_WAIT_S = 7 * 86400

_ALERT = {"alert": pl.UInt64, "alert_ts": pl.Float64, "signature_id": pl.Int64, "signature": pl.String}
# `fit` ranks an alert's candidates: the flow's start, or its negative if that is after the alert, and far
# less on another VLAN.
WAITING = pl.Schema({**_ALERT, "connection": pl.UInt64, "fit": pl.Float64, "vlan": pl.UInt16})
_OTHER_VLAN = -1e12
MATCHES = extended(OBSERVED, **_ALERT)
NO_MATCHES = MATCHES.to_frame()
Times = NDArray[np.float64]
Rows = NDArray[np.int64]

# Over a capture file, Suricata may stamp what it finds in an idle flow with a time that is far from the flow.
_IS_ASTRAY = ~(pl.col("ts") - pl.col("flow_start")).is_between(0, MAX_WAIT_S)
_STAMP = pl.when(_IS_ASTRAY).then("flow_start").otherwise("ts")


def alert_ids(alerts: pl.DataFrame) -> pl.DataFrame:
    """ALERTS as WAITING. Copies of an alert get the same `alert` id."""
    keyed = alerts.select(
        "signature_id",
        "signature",
        "vlan",
        alert_ts=_STAMP,
        connection=pl.Series(connections_of(alerts, ("src_ip", "src_port", "dest_ip", "dest_port"))),
        fit=pl.lit(-np.inf),
    )
    ids = row_keys(keyed[["connection", "alert_ts", "signature_id", "vlan"]])
    return keyed.with_columns(alert=ids)[WAITING.names()]


def match(
    alerts: pl.DataFrame, flows: Observations, offset_s: float = 0.0
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The matches that these flows improve, and the alerts that a later flow might still improve.

    `offset_s` is how far Suricata's clock is ahead of Zeek's.
    """
    if alerts.is_empty() or not len(flows):
        return NO_MATCHES, alerts
    rows, fits, times = best_rows(alerts, flows, offset_s)
    improved = np.flatnonzero(rows >= 0)
    if not len(improved):
        return NO_MATCHES, alerts
    matches = flows.take(rows[improved]).hstack(rows_of(alerts[list(_ALERT)], improved))
    # No other flow with these endpoints can begin while this one lasts.
    settled = (rows >= 0) & (fits >= 0) & (times <= flows.end[rows] + 1e-3)
    return matches, rows_of(alerts.with_columns(fit=fits), np.flatnonzero(~settled))


def match_sample(
    alerts: pl.DataFrame, sample: pl.DataFrame, offset_s: float = 0.0
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """As `match`, for OBSERVED rows that have a `verdict` and a `chance`. So have the matches."""
    connections = connections_of(sample)
    sample = sample[maybe_among(connections, alerts["connection"].to_numpy())]
    matches, left = match(alerts, Observations.of(sample), offset_s)
    kept = sample[["uid", "verdict", "chance"]].unique("uid")
    return matches.join(kept, on="uid", maintain_order="left"), left


def best_rows(
    alerts: pl.DataFrame, flows: Observations | KeyedFlows, offset_s: float
) -> tuple[Rows, Times, Times]:
    """For each alert: the row of a flow that betters its `fit` or else -1, that fit, and its time by Zeek."""
    times, fits = alerts["alert_ts"].to_numpy(writable=True), alerts["fit"].to_numpy(writable=True)
    if offset_s:
        times -= offset_s * (alerts["signature_id"].to_numpy() < FIRST_INTEL_ID)  # Zeek stamps its own hits.
    skew_s = CLOCK_SKEW_S + max(offset_s, 0)  # By either clock, so that a wrong offset loses no match.
    connections, starts = alerts["connection"].to_numpy(), flows.flows["ts"].to_numpy()
    rows = np.full(len(times), -1)

    def consider(which: Rows, best: Rows, fit: Times) -> None:
        better = (fit > fits[which]) & (starts[best] <= times[which] + skew_s)
        rows[which[better]], fits[which[better]] = best[better], fit[better]

    which, best, fit = _latest_begun(connections, times, flows.connection, starts)
    if alerts["vlan"].count() and flows.flows["vlan"].count():
        ours, theirs = (vlans.fill_null(0).to_numpy() for vlans in (alerts["vlan"], flows.flows["vlan"]))
        fit += _OTHER_VLAN * ((ours[which] != theirs[best]) & (ours[which] > 0) & (theirs[best] > 0))
        consider(*_latest_begun(connections + ours, times, flows.connection + theirs, starts))
    consider(which, best, fit)
    return rows, fits, times


def _latest_begun(keys: Keys, times: Times, flow_keys: Keys, starts: Times) -> tuple[Rows, Rows, Times]:
    """The alerts whose key a flow has, the best such flow for each, and its fit."""
    wanted = maybe_among(flow_keys, keys)
    alerts = maybe_among(keys, flow_keys[wanted])
    numbers, _ = number_distinct(np.concatenate([flow_keys[wanted], keys[alerts]]))
    of_flow, of_alert = np.split(numbers, [len(wanted)])
    is_shared = of_alert <= of_flow.max(initial=-1)
    alerts, of_alert = alerts[is_shared], of_alert[is_shared]
    # Complex numbers order by their real part first: here by connection, then by time.
    flows = of_flow + 1j * starts[wanted]
    order = np.argsort(flows, kind="stable")
    wanted, flows = wanted[order], flows[order]
    # The two logs round the same instant differently.
    after = np.searchsorted(flows, of_alert + 1j * (times[alerts] + 1e-6), side="right")
    begun = (after > 0) & (flows.real[after - 1] == of_alert)
    best = wanted[after - begun]
    return alerts, best, np.where(begun, starts[best], -starts[best])

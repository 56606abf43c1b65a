"""Waiting alerts of format 1 whose endpoints the migration could not recover.

Format 1 kept only a key of an alert's connection, made with polars' hash. Such an alert waits here until a
flow has that key, and then takes the flow's key of today.
"""

import polars as pl

from zeek_bridge.features.keys import Keys, connection_keys, connections_of
from zeek_bridge.labels.matching import MAX_WAIT_S, WAITING
from zeek_bridge.state import State

_ENDPOINTS = ("orig_h", "orig_p", "resp_h", "resp_p")


class StrandedAlerts:
    def __init__(self) -> None:
        self._alerts = WAITING.to_frame()

    def __len__(self) -> int:
        return len(self._alerts)

    def claimed_by(self, flows: pl.DataFrame, now: float) -> pl.DataFrame:
        """Gives up those on the connections of these FLOWS, as WAITING."""
        keys = pl.DataFrame({"connection": format_1_keys(flows), "new": connections_of(flows)})
        keys = keys.join(self._alerts, "connection", "semi").unique("connection")
        alerts = self._alerts.join(keys, "connection", "left", maintain_order="left")
        self._alerts = alerts.filter(pl.col("new").is_null(), pl.col("alert_ts") > now - MAX_WAIT_S).drop(
            "new"
        )
        return alerts.drop_nulls("new").with_columns(connection="new").drop("new")

    def drop(self, condition: pl.Expr) -> None:
        self._alerts = self._alerts.remove(condition)

    def saved(self) -> State:
        return {"alerts": self._alerts} if self else {}

    def restore(self, state: State, /) -> None:
        self._alerts = state.get("alerts", self._alerts)


def format_1_keys(flows: pl.DataFrame) -> Keys:
    columns = flows.select("sensor", *_ENDPOINTS, "proto").with_columns(pl.col(pl.String).hash())
    return connection_keys(*(column.to_numpy() for column in columns))

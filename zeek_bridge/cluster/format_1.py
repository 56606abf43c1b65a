"""Opens the value that format 1 kept for a sensor in Spark's checkpoint."""

from collections import Counter

import polars as pl

from zeek_bridge.features.keys import connections_of
from zeek_bridge.labels.matching import WAITING
from zeek_bridge.state import State
from zeek_bridge.store.migrations.to_2.alerts import old_keys
from zeek_bridge.store.migrations.to_2.checkpoint import regrouped

KEPT_S = 7 * 86400  # As long as format 1 let an alert wait.


def scorer_state(old: State) -> State:
    """It kept nothing of an open incident's host but a hash, so such an incident opens again."""
    new = regrouped(old)
    sensor, counts = new["sensors"]["0"], Counter[str](old["counts"]) - Counter(new["counted"]["counts"])
    keys = pl.concat([old["waiting"]["connection"], old["alerts_ahead"]["connection"]])
    is_stranded = pl.col("connection").is_in(keys.implode())
    alerts = sensor["matcher"]["alerts"]
    sensor["matcher"]["alerts"] = alerts.remove(is_stranded)
    stranded = {"alerts": alerts.filter(is_stranded)}
    return {"sensor": sensor, "evidence": new["trainer"]["evidence"], "counts": counts, "stranded": stranded}


class StrandedAlerts:
    """Waiting alerts whose key of format 1 fits no flow that was kept. They get today's from their flow."""

    def __init__(self) -> None:
        self._alerts = WAITING.to_frame()

    def claimed_by(self, flows: pl.DataFrame, now: float) -> pl.DataFrame:
        """Gives up those on the connections of these FLOWS, as WAITING."""
        if self._alerts.is_empty() or flows.is_empty():
            return self._alerts.clear()
        new = connections_of(flows, "orig_h", "orig_p", "resp_h", "resp_p")
        keys = pl.DataFrame({"connection": old_keys(flows), "new": new}).unique("connection")
        alerts = self._alerts.join(keys, "connection", "left", maintain_order="left")
        self._alerts = alerts.filter(pl.col("new").is_null(), pl.col("alert_ts") > now - KEPT_S).drop("new")
        return alerts.drop_nulls("new").with_columns(connection="new").drop("new")

    def saved(self) -> State:
        return {"alerts": self._alerts}

    def restore(self, state: State, /) -> None:
        self._alerts = state["alerts"]

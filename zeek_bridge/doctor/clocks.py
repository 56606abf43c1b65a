"""Whether Zeek, Suricata and this machine agree on the time."""

import numpy as np
import polars as pl

from zeek_bridge.doctor.findings import Finding
from zeek_bridge.features.observer import KeyedFlows
from zeek_bridge.labels.matching import alert_ids
from zeek_bridge.labels.offset import offset_between
from zeek_bridge.reports.health import MAX_LAG_S
from zeek_bridge.wording import span, utc

MAX_AHEAD_S = 60
END = (pl.col("ts") + pl.col("duration").fill_null(0)).alias("end")

_SYNCHRONISE = "synchronise the machines with NTP; `timedatectl` shows whether they are"


def extent(times: pl.Series) -> tuple[float, float]:
    """The first and the last time, passing over one absurd one in a thousand."""
    first, last = np.quantile(times.to_numpy(), [0.001, 0.999], method="nearest")
    return float(first), float(last)


def check_recency(sensor: str, times: pl.Series, now: float) -> Finding:
    latest = extent(times)[1]
    ends = f"{sensor}'s log ends at {utc(latest)} UTC"
    if latest > now + MAX_AHEAD_S:
        return Finding.warning("clocks", f"{ends}, {span(latest - now)} ahead of this machine", _SYNCHRONISE)
    if latest < now - MAX_LAG_S:
        fix = f"if this should be a live log, see that {sensor} is running; `replay` reads finished logs"
        return Finding.warning("clocks", f"{ends}, {span(now - latest)} ago", fix)
    return Finding.ok("clocks", f"{sensor}'s log is current")


def check_skew(flows: pl.DataFrame, alerts: pl.DataFrame) -> Finding:
    offset_s = offset_between(alert_ids(alerts), [KeyedFlows.of(flows)])
    if offset_s is None:
        return Finding.ok("clocks", "too few alerts share a flow's endpoints to compare the sensors' clocks")
    if not offset_s:
        return Finding.ok("clocks", "Zeek and Suricata agree on the time")
    way = f"{span(abs(offset_s))} {'ahead of' if offset_s > 0 else 'behind'}"
    summary = f"Suricata's clock is about {way} Zeek's, which is allowed for while it stays steady"
    return Finding.warning("clocks", summary, _SYNCHRONISE)

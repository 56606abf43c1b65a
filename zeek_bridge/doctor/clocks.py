"""Whether Zeek, Suricata and this machine agree on the time."""

import numpy as np
import polars as pl

from zeek_bridge.doctor.findings import Finding
from zeek_bridge.features.keys import connections_of
from zeek_bridge.labels.matching import CLOCK_SKEW_S, alert_ids
from zeek_bridge.reports.health import MAX_LAG_S
from zeek_bridge.wording import span, utc

MIN_PAIRS = 5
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
    """Goes by the alerts whose endpoints only one flow has, for those pair up whatever the clocks say."""
    connections = pl.Series("connection", connections_of(flows, "orig_h", "orig_p", "resp_h", "resp_p"))
    lone = flows.select("ts", END, connections).unique("connection", keep="none")
    pairs = alert_ids(alerts).sort("alert_ts").unique("connection", keep="first").join(lone, on="connection")
    if len(pairs) < MIN_PAIRS:
        return Finding.ok("clocks", "too few alerts share a flow's endpoints to compare the sensors' clocks")
    early, late = (pairs["ts"] - pairs["alert_ts"]).to_numpy(), (pairs["alert_ts"] - pairs["end"]).to_numpy()
    if (behind := float(np.median(early))) > CLOCK_SKEW_S:
        summary = f"Suricata's clock is about {span(behind)} behind Zeek's, so its alerts miss their flows"
        return Finding.problem("clocks", summary, _SYNCHRONISE)
    # Suricata stamps some alerts when it gives up on an idle flow, so nearly all must be late.
    if (ahead := float(np.quantile(late, 0.1))) > CLOCK_SKEW_S:
        summary = f"Suricata's clock seems {span(ahead)} ahead of Zeek's, so alerts may label the wrong flow"
        return Finding.warning("clocks", summary, _SYNCHRONISE)
    return Finding.ok("clocks", f"Zeek and Suricata agree on the time of {len(pairs):,} connections")

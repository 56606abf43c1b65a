"""Matches alerts to flows for inspection, with no state and no learning."""

import polars as pl

from zeek_bridge.features.observer import Observer
from zeek_bridge.labels.matching import alert_ids, match
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ALERTS
from zeek_bridge.logs.sources import eve_logs, flow_logs
from zeek_bridge.settings import Settings

_DETAILS = ("ts", "src_ip", "src_port", "dest_ip", "dest_port", "proto", "signature")
_UNUSED = ("category", "metadata")


def match_logs(settings: Settings) -> tuple[pl.DataFrame, int]:
    """Every alert with its flow's uid or null, and the count of bad lines. Only alerts stay in memory."""
    policy, observer, bad_lines = Policy.load(settings.policy), Observer(), 0
    flows, eve = (
        flow_logs(settings.zeek, settings.eve, follow=False, details=False),
        eve_logs(settings.eve, {}, follow=False),
    )
    judged = [policy.judge(ALERTS.to_frame()).drop(_UNUSED)]
    while events := eve.read():
        judged.append(policy.judge(events.alerts).drop(_UNUSED))
        bad_lines += events.bad_lines
    alerts = pl.concat(judged, rechunk=True)
    waiting = alert_ids(alerts)
    alerts, found = (
        alerts.with_columns(waiting["alert"]),
        [pl.DataFrame(schema={"alert": pl.UInt64, "uid": pl.String})],
    )
    while batch := flows.read():
        bad_lines += batch.bad_lines
        for observations in observer.observe_all(batch.flows):
            matches, waiting = match(waiting, observations)
            found.append(matches[["alert", "uid"]])
    best = pl.concat(found).unique("alert", keep="last")
    rows = alerts.join(best, on="alert", how="left", maintain_order="left")
    return rows.select("signature_id", "uid", "teaches", "rule", *_DETAILS), bad_lines

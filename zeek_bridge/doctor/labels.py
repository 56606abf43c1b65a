"""Whether Suricata's alerts will become labels."""

from collections.abc import Iterator

import polars as pl

from zeek_bridge.doctor.clocks import END, extent
from zeek_bridge.doctor.findings import Finding
from zeek_bridge.features.observer import Observer
from zeek_bridge.incidents.wording import plural
from zeek_bridge.labels.matching import CLOCK_SKEW_S, alert_ids, match
from zeek_bridge.labels.offset import offset_between
from zeek_bridge.labels.outages import Outages
from zeek_bridge.labels.policy import Policy
from zeek_bridge.wording import span, utc

GOOD_SHARE, POOR_SHARE = 0.8, 0.2
MIN_ALERTS = 10  # Fewer may all be on flows that are still open.
OPEN_FLOWS_S = 300  # Zeek writes a flow once it has ended, or been idle this long.
FIRST_FLOWS = 20
LISTED_SIGNATURES = 10

_XFF = pl.col("xff").str.replace_all(" ", "").str.split(",")
_IS_OVERWRITTEN = _XFF.list.contains(pl.col("src_ip")) | _XFF.list.contains(pl.col("dest_ip"))


def check_matches(flows: pl.DataFrame, alerts: pl.DataFrame, now: float, *, is_cut: bool) -> Finding:
    """Judges only the alerts whose flows the sample should hold."""
    ends = flows.select(END).to_series()
    first, last = extent(ends)
    if is_cut:  # Idle flows are written late, so the earliest end lies before the cut.
        first = extent(ends.head(FIRST_FLOWS))[1]
    last = min(last, max(now - OPEN_FLOWS_S, (first + last) / 2))
    waiting, observed = alert_ids(alerts.drop_nulls("src_ip")).unique("alert"), Observer().observe_all(flows)
    offset_s = offset_between(waiting, observed) or 0.0
    waiting = waiting.filter(
        (pl.col("alert_ts") - offset_s).is_between(first - CLOCK_SKEW_S, last + CLOCK_SKEW_S)
    )
    if waiting.is_empty():
        return Finding.warning(
            "matching",
            f"no alert falls among the sampled flows, from {utc(first)} to {utc(last)} UTC",
            "see that both logs cover the same time, or try again when there are more alerts",
        )
    matched = sum(len(match(waiting, part, offset_s)[0]) for part in observed)
    share = matched / len(waiting)
    summary = f"{matched:,} of {len(waiting):,} alerts match a flow ({share:.0%})"
    if share >= GOOD_SHARE:
        return Finding.ok("matching", summary)
    fix = "give both sensors the same traffic, on the same side of any NAT; `match` lists the alerts"
    if overwritten := alerts.select(_IS_OVERWRITTEN.sum()).item():
        summary += (
            f"; {overwritten:,} have an address from X-Forwarded-For, as in Suricata's xff overwrite mode"
        )
        fix = "in suricata.yaml, set eve-log's xff `mode` to extra-data, which keeps the packet's addresses"
    is_hopeless = share < POOR_SHARE and len(waiting) >= MIN_ALERTS
    return (Finding.problem if is_hopeless else Finding.warning)("matching", summary, fix)


def check_teachers(alerts: pl.DataFrame, policy: Policy) -> Finding:
    if alerts.is_empty():
        fix = "see that rules are loaded (`suricata-update`), and that `alert` is among the types of eve-log"
        return Finding.warning("teaching", "there are no recent alerts to learn from", fix)
    judged = policy.judge(alerts)
    teaching = judged.filter("teaches")
    if teaching.is_empty():
        return Finding.warning(
            "teaching",
            f"none of {len(alerts):,} alerts would teach, and no model is made until one does",
            "load rules for attacks, or let some of these teach with a `policy` file",
            _commonest(judged),
        )
    signatures = teaching["signature_id"].n_unique()
    summary = (
        f"{len(teaching):,} of {len(alerts):,} alerts would teach, from {plural(signatures, 'signature')}"
    )
    return Finding.ok("teaching", summary, _commonest(teaching))


def check_outages(flows: pl.DataFrame, activity: pl.DataFrame) -> Iterator[Finding]:
    """While there were flows, that is: a run over captures stamps its stats with the day of the run."""
    outages = Outages()
    outages.add(activity.filter(pl.col("ts").is_between(*extent(flows.select(END).to_series()))))
    outages.admit(float("inf"))
    if spans := [stop - start for start, stop in outages.past()]:
        yield Finding.warning(
            "outages",
            f"Suricata was silent or dropping packets for {span(sum(spans))}",
            "look for restarts in suricata.log, and at capture.kernel_drops in its stats",
        )


def _commonest(judged: pl.DataFrame) -> tuple[str, ...]:
    counts = judged.group_by("signature_id").agg(pl.len(), pl.first("signature", "rule"))
    top = counts.sort("len", "signature_id", descending=[True, False]).head(LISTED_SIGNATURES)
    return tuple(f"{count:>7,}  {id:>8}  {name} [{rule}]" for id, count, name, rule in top.iter_rows())

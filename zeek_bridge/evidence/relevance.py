"""Tells which hits are about something that a conn row shows.

A conn row has sizes, timing and repetition, which is what a scan, a flood or a bot's channel consists of.
Other alerts are about a name, a URL or a payload, carried by a flow that looks like everyone else's. Learning
its shape would accuse them all, so such a hit is not relevant here. It may still teach the channel detector.
"""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.evidence.tables import IS_DUE, Evidence
from zeek_bridge.features.keys import Keys, row_key
from zeek_bridge.features.table import INDEX, decode
from zeek_bridge.model.parameters import Parameters

DNS_PORT, SMTP_PORT, WEB_PORTS = 53, 25, (80, 443)


def _code(feature: str) -> pl.Expr:
    return pl.col("features").arr.get(INDEX[feature])


def _has(feature: str) -> pl.Expr:
    return _code(feature) > 0


_TRAITS = {
    "service": row_key("sensor", "resp_h", "resp_p"),
    "host": row_key("sensor", "orig_h"),
    "served": _has("orig_bytes") & _has("resp_bytes"),
    "inbound": _has("local_resp") & ~_has("local_orig"),
    "internal": _has("local_resp") & _has("local_orig"),
}
_CHANNEL = ("service", "host")
_LOOK_UP = _has("dns") | (pl.col("resp_p") == DNS_PORT)
_WEB = (_has("http") | _has("tls") | pl.col("resp_p").is_in(WEB_PORTS)) & ~_has("remote_access")


class Relevance:
    """It remembers the popular services that have hits, since thinning wears away the proof of the past."""

    def __init__(self) -> None:
        self._popular: Keys = np.empty(0, np.uint64)

    def of_hits(self, evidence: Evidence, p: Parameters) -> NDArray[np.bool_]:
        """For each hit, whether it is relevant."""
        hits = evidence.hits.with_columns_seq(**_TRAITS)
        return ~(_is_about_content(hits, p) | self._is_routine(hits, evidence.sample, p))

    def _is_routine(self, hits: pl.DataFrame, sample: pl.DataFrame, p: Parameters) -> NDArray[np.bool_]:
        """Whether the service was popular before its first hit, or is internal and this host was using it."""
        flows = pl.concat(
            rows.lazy().filter(IS_DUE).select("episode", "end", **_TRAITS).remove("inbound")
            for rows in (sample, hits)
        ).collect()
        enough = np.clip(p.popular_share * flows["host"].n_unique(), p.min_popular_hosts, p.max_popular_hosts)
        # What was in use when the evidence begins may have been in use for years.
        long_before = pl.max_horizontal(pl.col("first_hit") - p.routine_s, pl.min("end") + p.opening_s)
        channels = (
            flows.join(hits.group_by("service").agg(first_hit=pl.min("end")), "service", "left")
            .filter("served", pl.col("first_hit").is_not_null(), pl.col("end") < long_before)
            .group_by(_CHANNEL)
            .agg(episodes=pl.n_unique("episode"))
        )
        popular = channels.filter(pl.len().over("service") >= enough)["service"].to_numpy()
        services = hits["service"].to_numpy()
        self._popular = np.intersect1d(np.concatenate([self._popular, popular]), services)
        own = hits[[*_CHANNEL, "internal"]].join(channels, _CHANNEL, "left", maintain_order="left")
        regular = own["internal"] & (own["episodes"].fill_null(0) >= p.routine_episodes)
        return ((regular | pl.Series(np.isin(services, self._popular))) & ~hits["inbound"]).to_numpy()


def _is_about_content(hits: pl.DataFrame, p: Parameters) -> NDArray[np.bool_]:
    """Look-ups, requests to the site's public servers, and its hosts' web flows unless they persist."""
    host_flows, failed_percent = (
        decode(hits.select(_code(name)).to_series().to_numpy()) for name in ("host_flows", "host_failures")
    )
    in_burst = pl.Series(host_flows * failed_percent / 100 >= p.burst_flows)
    scanning = ~pl.col("served") & (pl.col("internal") | in_burst)
    lasting = pl.col("episode").filter(IS_DUE).n_unique().over(_CHANNEL) >= p.web_episodes
    visit = pl.col("served") & (_WEB | _LOOK_UP | (pl.col("resp_p") == SMTP_PORT))
    browsing = _WEB & ~scanning & ~lasting
    return hits.select(pl.when("inbound").then(visit).otherwise(_LOOK_UP | browsing)).to_series().to_numpy()

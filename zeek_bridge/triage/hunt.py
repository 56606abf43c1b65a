"""Searches the archives for channels that are like some examples.

It runs in the command's own process and takes no lock, so a running daemon is not disturbed.
"""

from collections import defaultdict
from collections.abc import Set
from math import inf
from typing import NamedTuple

import polars as pl

from zeek_bridge.channels.findings import Channel, Finding
from zeek_bridge.channels.search import ChannelSearch
from zeek_bridge.channels.watch import ChannelWatch
from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.scan import Scan, Scanned
from zeek_bridge.logs.schema import Details
from zeek_bridge.model.lessons import Lessons
from zeek_bridge.triage.entries import Entry, digest
from zeek_bridge.triage.examples import Examples
from zeek_bridge.triage.watches import Watches


class Hunted(NamedTuple):
    entries: list[Entry]  # One for each host and destination, the most alike first.
    examples: int
    missing: list[str]  # The uids that the archives do not have.


def hunt(scan: Scan, examples: Examples, since: float = 0.0, until: float = inf) -> Hunted:
    """Reads the archives once, and before that as far as the last of the examples' `uids`."""
    channels, missing = _channels_of(scan, examples.uids) if examples.uids else ([], [])
    examples.add(channels)
    if not examples.lessons:
        raise UserError(
            f"{missing[0][:40]} is no incident or entry of this state, and no flow in these logs"
            if missing
            else "nothing to compare with: hunt needs a connection from a local host to an outside server"
        )
    lessons = Lessons(tuple(examples.lessons))
    searches = Watches(scan, lambda is_local: ChannelSearch(is_local, lessons, since, until))
    for batch in scan:
        searches.add(batch)
    findings = [finding for search in searches.all() for finding in search.findings()]
    return Hunted(_ranked(findings), len(lessons.examples), missing)


def _channels_of(scan: Scan, uids: Set[str]) -> tuple[list[Channel], list[str]]:
    """Follows the hosts of these flows alone, as if Suricata had hit each. Also gives the uids not found."""
    watches, channels = Watches(scan, ChannelWatch), list[Channel]()
    waiting, hosts = set(uids), set[str]()
    is_given = pl.col("uid").is_in(list(uids))

    def collect() -> None:
        channels.extend(each.channel for each in watches.take_labelled() if each.is_alerted)

    for batch in scan:
        is_last = not waiting  # One more, for the connection that follows a look-up.
        frames = [*(each.flows for each in batch.flows), batch.details.ssl, batch.details.http]
        given = [rows.lazy().filter(is_given).select("uid", "orig_h").collect() for rows in frames]
        hosts.update(host for rows in given for host in rows["orig_h"])
        waiting.difference_update(uid for rows in given[: len(batch.flows)] for uid in rows["uid"])
        matches = pl.concat(given).with_columns(signature_id=pl.lit(1, pl.Int64), signature=pl.lit(""))
        watches.add(_of_hosts(batch, hosts), matches)
        collect()
        if is_last and batch.flows:
            break
    watches.settle()
    collect()
    return channels, sorted(waiting)


def _of_hosts(batch: Scanned, hosts: Set[str]) -> Scanned:
    """Every certificate stays, for Zeek logs each only once a day."""
    is_theirs = pl.col("orig_h").is_in(pl.Series(list(hosts), dtype=pl.String).implode())
    logs = {
        log: rows if log == "x509" else rows.filter(is_theirs) for log, rows in batch.details.by_log().items()
    }
    flows = (each.whole().filter(is_theirs) for each in batch.flows if hosts)
    return batch._replace(
        details=Details(**logs), flows=[Observations.of(rows) for rows in flows if len(rows)]
    )


def _ranked(findings: list[Finding]) -> list[Entry]:
    groups = defaultdict(list)
    for each in sorted(findings, key=lambda each: (-each.suspicion, each.channel.first_seen)):
        groups[each.channel.sensor, each.channel.host, each.channel.destination].append(each)
    return [Entry(f"h{digest(group)[:12]}", group, group[0].suspicion) for group in groups.values()]

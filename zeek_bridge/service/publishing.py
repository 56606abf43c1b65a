"""Projects the tracker's news into the database, and sends out what is due."""

import sqlite3
from collections.abc import Sequence

from zeek_bridge.incidents.events import as_event
from zeek_bridge.incidents.output import Sink
from zeek_bridge.incidents.tracker import News, Tracker
from zeek_bridge.store import allowlist, incidents, samples
from zeek_bridge.store.folder import StateFolder


def publish(tracker: Tracker, folder: StateFolder, sinks: Sequence[Sink]) -> None:
    """If anything fails, the tracker keeps its news for the next call."""
    if not (news := tracker.news()):
        return
    with folder.transaction() as db:
        store(db, news)
    if events := list(map(as_event, news.outgoing)):
        for sink in sinks:
            sink(events)
    tracker.mark_published()


def store(db: sqlite3.Connection, news: News) -> None:
    """Call inside a transaction."""
    incidents.save(db, news.incidents)
    if len(news.samples):
        samples.save(db, news.samples)
    incidents.save_days(db, news.days)
    allowlist.count_flows(db, news.allowed)
    incidents.prune(db)

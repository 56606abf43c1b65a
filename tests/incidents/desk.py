"""A tracker on a state folder, fed with flows that all have an attack verdict."""

import polars as pl

from zeek_bridge.channels.findings import Channel, Finding
from zeek_bridge.clock import Clock
from zeek_bridge.features.observer import Observer
from zeek_bridge.incidents import allowlist, store
from zeek_bridge.incidents.publishing import publish
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.model.verdicts import ATTACK, Scores
from zeek_bridge.store.folder import StateFolder

HOUR, DAY = 3600, 86400
MIDNIGHT = 19_000 * DAY
LOCAL, OTHER_LOCAL = "10.0.0.5", "10.0.0.6"


def flow(at, orig_h=LOCAL, **changes):
    usual = {"sensor": "", "orig_p": 40000, "resp_h": "198.51.100.7", "resp_p": 4444, "proto": 6}
    row = usual | {"ts": float(MIDNIGHT + at), "orig_h": orig_h} | changes
    return {"uid": f"C{abs(hash(tuple(row.values())))}"} | row


def strangers(count, at=0, resp_bytes=1):
    hosts = (f"100.{64 + n // 65536}.{n // 256 % 256}.{n % 256}" for n in range(count))
    return [flow(at, host, resp_h=LOCAL, resp_bytes=resp_bytes) for host in hosts]


def beacon(since, until, orig_h=LOCAL, **changes):
    return [flow(at, orig_h, **changes) for at in range(since, until, 600)]


def finding(at, host=LOCAL, resp_h="198.51.100.7", port=4444):
    first = dict.fromkeys(FLOWS) | flow(at, host, resp_h=resp_h, resp_p=port) | {"end": MIDNIGHT + at}
    times = {"first_seen": first["ts"], "last_seen": first["ts"]}
    channel = Channel(host=host, destination=resp_h, port=port, flow=first, **times)
    return Finding(channel=channel, at=first["ts"], suspicion=0.9)


def observed(rows):
    (flows,) = Observer().observe_all(pl.from_dicts(rows, FLOWS))
    return flows


class Desk:
    def __init__(self, path, budget=10):
        self.folder = StateFolder(path, create=True)
        self.db, self.tracker, self.clock, self.events = self.folder.db, Tracker(budget), Clock(), []

    def add(self, flows, version=1, suspicion=1):
        flows = observed(flows) if isinstance(flows, list) else flows
        scores = Scores.without_model(len(flows))
        scores.verdicts[:], scores.suspicion[:] = ATTACK, suspicion
        self.tracker.add_flows(flows, scores, version, self.clock.advance(flows.end))
        return self

    def alert(self, row, signature_id):
        self.tracker.add_alerts(pl.DataFrame([row | {"end": row["ts"], "signature_id": signature_id}]))
        return self

    def allow(self, **conditions):
        id = allowlist.add(self.db, allowlist.Entry(reason="known", **conditions))
        allowlist.apply_to_stored(self.db)
        self.tracker.allowing = allowlist.unreported_flows(allowlist.entries(self.db))
        return id

    def publish(self):
        publish(self.tracker, self.folder, [self.events.extend])
        return self

    def incidents(self):
        return store.list_incidents(self.publish().db)

    def sent(self):
        return [event["src_ip"] for event in self.publish().events]

    def counts(self):
        return store.incident_counts(self.publish().db)

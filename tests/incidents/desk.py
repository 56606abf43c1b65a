"""A tracker on a state folder, fed with flows that all have an attack verdict."""

from types import SimpleNamespace

import polars as pl

from zeek_bridge.channels.findings import Channel, Finding, Likeness
from zeek_bridge.clock import Clock
from zeek_bridge.evidence.tables import Evidence
from zeek_bridge.features.observer import OBSERVED, Observer
from zeek_bridge.incidents import views
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.logs.schema import FLOWS
from zeek_bridge.model.verdicts import ATTACK, NORMAL, Scores
from zeek_bridge.service import steering
from zeek_bridge.service.publishing import publish
from zeek_bridge.store import incidents as store
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.labels import coverage
from zeek_bridge.triage import labels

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


def finding(at, host=LOCAL, resp_h="198.51.100.7", port=4444, name=None, family=None, suspicion=0.9, **more):
    """`more` are the channel's fields, or the finding's."""
    first = dict.fromkeys(FLOWS) | flow(at, host, resp_h=resp_h, resp_p=port) | {"end": float(MIDNIGHT + at)}
    domain = ".".join(name.split(".")[-2:]) if name else resp_h
    own = {key: more.pop(key) for key in ("reasons", "alerts", "before", "like") if key in more}
    if family:
        lesson = {"signature_id": 7, "seen_at": MIDNIGHT - DAY, "host": "10.0.0.7"}
        own["like"] = Likeness(signature=f"SIM MALWARE {family} Checkin", **lesson)
    fields = {"first_seen": first["ts"], "last_seen": first["ts"]} | more
    channel = Channel(host=host, destination=domain, port=port, name=name, flow=first, **fields)
    return Finding(channel=channel, at=channel.last_seen, suspicion=suspicion, **own)


def observed(rows):
    (flows,) = Observer().observe_all(pl.from_dicts(rows, FLOWS))
    return flows


class Desk:
    """Stands in for a session, so the analyst's actions are the real ones."""

    def __init__(self, path, budget=10):
        self.folder = StateFolder(path, create=True)
        self.db, self.tracker, self.clock, self.events = self.folder.db, Tracker(budget), Clock(), []
        trainer = SimpleNamespace(evidence=Evidence, model=lambda: None, guidance=labels.guidance(self.db))
        self.engine = SimpleNamespace(trainer=trainer, recent_flows=OBSERVED.to_frame)

    def add(self, flows, version=1, suspicion=1, verdict=ATTACK):
        flows = observed(flows) if isinstance(flows, list) else flows
        scores = Scores.without_model(len(flows))
        scores.verdicts[:], scores.suspicion[:] = verdict, suspicion
        self.tracker.add_flows(flows, scores, version, self.clock.advance(flows.end))
        return self

    def wait(self, until):
        return self.add([flow(until)] * 5, verdict=NORMAL)

    def find(self, *findings):
        self.tracker.add_findings(findings)
        return self.publish()

    def alert(self, row, signature_id, signature="SIM rule"):
        alert = {"end": row["ts"], "signature_id": signature_id, "signature": signature}
        self.tracker.add_alerts(pl.DataFrame([row | alert]))
        return self

    def allow(self, **conditions):
        return steering.allow(self, reason="known", **conditions)["id"]

    def label(self, word, *subjects):
        return steering.label(self, [[subject, word] for subject in subjects])

    def take_guidance(self):
        self.tracker.cover(coverage(self.db))

    def restart(self):
        saved, self.tracker = self.publish().tracker.saved(), Tracker(self.tracker.daily_budget)
        self.take_guidance()
        self.tracker.restore(saved)
        return self

    def publish(self):
        publish(self.tracker, self.folder, [self.events.extend])
        return self

    def incidents(self):
        return list(map(views.as_json, store.list_incidents(self.publish().db)))

    def sent(self):
        return [event["src_ip"] for event in self.publish().events]

    def told(self, key):
        return [(event | event["zeek_bridge"]).get(key) for event in self.publish().events]

    def counts(self):
        return store.incident_counts(self.publish().db)

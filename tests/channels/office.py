"""A small office whose logs a test can add to, and a way to play them through an engine."""

import random
from collections import defaultdict
from itertools import count

import polars as pl

from zeek_bridge.features.observer import Describer
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ALERTS, DNS, FLOWS, HTTP, SSL, TCP, UDP, X509, Details, EveBatch
from zeek_bridge.pipeline.engine import Engine
from zeek_bridge.settings import Settings

HOUR, DAY, START = 3600, 86400, 1_800_057_600
HOSTS = [f"10.0.0.{n}" for n in range(11, 23)]
RESOLVER, PROXY = "10.0.0.53", "10.0.0.8"
BROWSER = "Mozilla/5.0 (a browser)"
SCHEMAS = {"conn": FLOWS, "dns": DNS, "ssl": SSL, "http": HTTP, "x509": X509, "alerts": ALERTS}


class Office:
    """Times are seconds from START. Its people browse for `hours`, half over TLS, by way of any `proxy`."""

    def __init__(self, hours=12, seed=0, proxy=None):
        self.rows, self.proxy, self._numbers = defaultdict(list), proxy, count(1)
        draw = random.Random(seed)
        for at in range(0, hours * HOUR, 60):
            site = draw.randrange(5) if draw.random() < 0.4 else draw.randrange(5, 100_000)
            name, address = f"www.site{'abcdefghij'[site % 10]}{site}.com", f"93.{site % 200}.{site // 400}.9"
            host = HOSTS[at // 60 % len(HOSTS)]
            self.lookup(at, host, name, address)
            if site % 2:
                self.handshake(at + 1, host, address, name, sent=draw.randrange(500, 9000))
            else:
                self.request(
                    at + 1, host, address, name, f"/news/{draw.randrange(999)}.html", has_referrer=True
                )

    def add(self, log, **row):
        self.rows[log].append({"sensor": "", **row})
        return self.rows[log][-1]

    def flow(
        self, at, host, address, port=443, sent=700, received=4000, duration=1.0, proto=TCP, service=None
    ):
        number, answered = next(self._numbers), received > 0
        return self.add(
            "conn",
            **{
                "ts": float(START + at),
                "uid": f"C{number}",
                "orig_h": host,
                "orig_p": 1024 + number % 60_000,
            },
            **{"resp_h": address, "resp_p": port, "proto": proto, "service": service, "duration": duration},
            **{"orig_bytes": sent, "resp_bytes": received, "orig_pkts": 5, "resp_pkts": 5 * answered},
            conn_state="SF" if answered else "S0",
            history=("ShADadFf" if answered else "S") if proto == TCP else "D",
        )

    def detail(self, log, flow, **fields):
        shared = {name: flow[name] for name in ("ts", "uid", "orig_h", "orig_p", "resp_h", "resp_p")}
        self.add(log, **shared, **fields)
        return flow

    def lookup(self, at, host, name, answer=None):
        flow = self.flow(at, host, RESOLVER, 53, 40, 90, 0.01, UDP, "dns")
        return self.detail(
            "dns", flow, query=name, qtype="A", rcode="NOERROR" if answer else "NXDOMAIN", answers=answer
        )

    def request(self, at, host, address, name, uri, sent=400, **fields):
        if self.proxy:
            address, uri = self.proxy, f"http://{name}{uri}"
        flow = self.flow(at, host, address, 3128 if self.proxy else 80, sent, service="http")
        usual = {"method": "GET", "user_agent": BROWSER, "status": 200, "response_type": "text/html"}
        return self.detail("http", flow, host=name, uri=uri, **usual | fields)

    def handshake(self, at, host, address, name, sent=700, duration=1.0, **fields):
        flow = self.flow(
            at, host, self.proxy or address, 3128 if self.proxy else 443, sent, 4000, duration, service="ssl"
        )
        if self.proxy:
            self.detail("http", flow, method="CONNECT", host=name, uri=f"{name}:443", user_agent=BROWSER)
            flow = flow | {"ts": flow["ts"] + 0.1}
        return self.detail("ssl", flow, server_name=name, **{"version": "TLSv13", "cipher": "AES"} | fields)

    def check_in(self, at, host, address, name):
        """A bot that no sign gives away: only its user agent and its URL do."""
        self.lookup(at, host, name, address)
        return self.request(
            at + 1, host, address, name, "/v2/inbox/ping", 333, user_agent="Quill/1.0", has_referrer=True
        )

    def alert(self, flow, signature_id=2100001):
        ends = zip(
            ("src_ip", "src_port", "dest_ip", "dest_port"),
            ("orig_h", "orig_p", "resp_h", "resp_p"),
            strict=True,
        )
        self.add(
            "alerts",
            **{theirs: flow[ours] for theirs, ours in ends},
            **{
                "ts": flow["ts"] + 0.005,
                "proto": flow["proto"],
                "signature_id": signature_id,
                "metadata": [],
            },
            **{"signature": "TEST MALWARE Quill check-in", "category": "A Network Trojan was detected"},
        )

    def frame(self, log):
        rows = pl.DataFrame(self.rows[log], SCHEMAS[log])
        return rows.sort(pl.col("ts") + pl.col("duration") if log == "conn" else "ts", maintain_order=True)


def play(office, batch_flows=10**6, without=(), restart=False, **settings):
    """Returns each flow's verdict by its uid, and every finding that was told."""
    told, verdicts = [], {}

    def new_engine():
        engine = Engine(Settings(**settings), Policy.load(None))
        engine._shared.on_leads = told.extend
        return engine

    engine, until = new_engine(), 0
    engine.add_eve(EveBatch(office.frame("alerts")))
    details = {log: office.frame(log) for log in Details().by_log() if log not in without}
    for flows in office.frame("conn").iter_slices(batch_flows):
        since, until = until, (flows["ts"] + flows["duration"]).max() + 60
        due = pl.col("ts").is_between(since, until, closed="right")
        engine.add_details(Details(**{log: rows.filter(due) for log, rows in details.items()}))
        for described in Describer().describe(flows):
            for part, scores in engine.add_flows(described):
                verdicts |= zip(part.flows["uid"], scores.named(), strict=True)
        if restart:
            saved, model, engine = engine.saved(), engine.trainer.model(), new_engine()
            engine.restore(saved)
            if model:
                engine.trainer.resume(model)
    engine.settle()
    return verdicts, told


def convicted(told):
    """By host and destination. Habits alone can raise a lead's suspicion, so tests of them look at `told`."""
    return {(each.channel.host, each.channel.destination): each for each in told if each.suspicion >= 0.5}

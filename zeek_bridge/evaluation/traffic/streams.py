"""Draws the flows and alerts of one behaviour among given hosts, as columns of numbers."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from zeek_bridge.evaluation.traffic.behaviours import OUTCOMES, Behaviour, Outcome, Spread
from zeek_bridge.evaluation.traffic.hosts import IPV6, Hosts, trait
from zeek_bridge.logs.schema import ICMP, ICMP6, TCP

HOUR, DAY = 3600, 86_400
SEGMENT_BYTES = 1400
TTL_S = 300
GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
STRIDE = 2**31 - 1  # A prime above any block's size, so stepping by it visits every host.

Columns = dict[str, np.ndarray]

_OUTCOME = {name: np.array(values) for name, *values in zip(Outcome._fields, *OUTCOMES.values(), strict=True)}

# How busy people are in each hour of the week, from Monday 00:00 UTC.
_WORKDAY = np.interp(np.arange(24), (0, 6, 9, 12, 14, 17, 20, 23), (0.08, 0.1, 1, 0.75, 1, 0.7, 0.2, 0.1))
_WEEK = np.concatenate([_WORKDAY] * 5 + [np.minimum(_WORKDAY, 0.18)] * 2)
_EPOCH_HOUR_OF_WEEK = 72


@dataclass(frozen=True)
class Signature:
    """A simulated Suricata rule, and which flows of a stream it hits."""

    signature_id: int
    message: str
    category: str
    rating: str | None = "Major"  # The signature_severity in its metadata.
    hostile: bool = True  # Whether it claims an attack, rightly or not.
    since: float = -math.inf
    client_share: float = 1.0
    flow_share: float = 1.0
    limit_s: float = 0  # At most one flow for each client in this time.
    repeats: int = 1  # Alerts on each flow that it hits.


@dataclass(frozen=True)
class Stream:
    """Who shows a behaviour, towards whom, how much and when."""

    behaviour: Behaviour
    clients: Hosts
    servers: Hosts
    flows_per_day: float | None = None  # None: every client, without pause, at the behaviour's gap.
    since: float = -math.inf
    until: float = math.inf
    signatures: tuple[Signature, ...] = ()
    ipv6_share: float = 0.0  # Of the clients.
    growth: float = 1.0  # The factor by which sizes drift in a year.
    asks_for: Hosts | None = None  # The servers whose names a stream of look-ups is about.


class Sampler:
    """The random state of one run through a world."""

    def __init__(self, seed: int, start: float) -> None:
        # The start is mixed in so that a log which continues another repeats none of its uids.
        self.rng = np.random.default_rng([seed, int(start)])
        self._start = start
        self._turns: Counter[Hosts] = Counter()

    def flows(self, stream: Stream, start: float, end: float) -> Columns:
        """The flows of the sessions that begin between the two times. They may go on past `end`."""
        schedule = self._ticks if stream.flows_per_day is None else self._sessions
        return self._completed(stream, schedule(stream, start, end), start)

    def _completed(self, stream: Stream, flows: Columns, start: float) -> Columns:
        flows |= self._measurements(stream, flows, years=(start - self._start) / (365 * DAY))
        ipv6 = trait(flows["client"], salt=1) < stream.ipv6_share
        flows["client"] |= ipv6 * IPV6
        flows["server"] |= ipv6 * IPV6
        proto = stream.behaviour.proto
        if proto == ICMP:
            flows["proto"] = np.where(ipv6, ICMP6, ICMP)
            flows["orig_p"], flows["resp_p"] = np.where(ipv6, 128, 8), np.where(ipv6, 129, 0)
        else:
            flows["proto"] = np.full(len(ipv6), proto)
            flows["orig_p"] = self.rng.integers(32_768, 61_000, len(ipv6))
        flows["header_bytes"] = (52 if proto == TCP else 28) + 20 * ipv6
        return flows

    def asked(self, stream: Stream, flows: Columns) -> np.ndarray:
        """The server that each look-up is about, as a negative number since no connection follows."""
        return -(self._pick(stream.asks_for, len(flows["ts"])) if stream.asks_for else flows["server"])

    def lookups(self, stream: Stream, flows: Columns) -> Columns:
        """The flows of a stream of look-ups, one just before each of these flows' sessions."""
        clients, servers, times = flows["client"], flows["server"], flows["ts"]
        gaps = np.diff(times, prepend=-math.inf)
        is_cached = (
            (np.diff(clients, prepend=0) == 0) & (np.diff(servers, prepend=0) == 0) & (abs(gaps) < TTL_S)
        )
        firsts = np.flatnonzero(~is_cached)
        lookups = {
            "client": clients[firsts] % IPV6,
            "server": self._pick(stream.servers, len(firsts)),
            "resp_p": np.full(len(firsts), stream.behaviour.ports[0]),
        }
        lookups = self._completed(stream, lookups | {"ts": times[firsts]}, self._start)
        lookups["ts"] = lookups["ts"] - lookups["duration"] - 0.001
        return lookups | {"asked": servers[firsts]}

    def hits(self, signature: Signature, flows: Columns) -> np.ndarray:
        """The row of `flows` for each alert that the signature raises."""
        ts, clients = flows["ts"], flows["client"]
        rows = np.flatnonzero(self.rng.random(len(ts), np.float32) < signature.flow_share)
        # Multiples of the golden ratio spread evenly, so the share holds even among a few neighbours.
        covered = clients[rows] % IPV6 * GOLDEN_RATIO % 1 < signature.client_share
        rows = rows[covered & (ts[rows] >= signature.since)]
        if signature.limit_s:
            rows = rows[np.argsort(ts[rows])]
            windows = (ts[rows] // signature.limit_s).astype(np.int64)
            rows = rows[np.unique(windows * 2 * IPV6 + clients[rows], return_index=True)[1]]
        return np.repeat(rows, signature.repeats)

    def _sessions(self, stream: Stream, start: float, end: float) -> Columns:
        behaviour, rng = stream.behaviour, self.rng
        per_second = (stream.flows_per_day or 0) / DAY / behaviour.burst
        if behaviour.office_hours:
            begins = rng.uniform(start, end, rng.poisson(per_second * (end - start) / _WEEK.mean()))
            hours = (begins // HOUR + _EPOCH_HOUR_OF_WEEK).astype(np.int64) % len(_WEEK)
            begins = begins[rng.random(len(begins)) < _WEEK[hours]]
        else:
            origin = max(stream.since, self._start)
            count = round(per_second * (end - origin)) - round(per_second * (start - origin))
            begins = rng.uniform(start, end, count)
        sizes = rng.geometric(1 / behaviour.burst, len(begins))
        session = np.repeat(np.arange(len(begins)), sizes)
        elapsed = np.cumsum(self._draw(behaviour.gap_s, len(session)))
        firsts = np.cumsum(sizes) - sizes
        each = np.arange(len(session))
        server_draw = each if behaviour.sweeps == "hosts" else session
        port_draw = each if behaviour.sweeps == "ports" else session
        ports = np.asarray(behaviour.ports)
        return {
            "ts": (begins - elapsed[firsts])[session] + elapsed,
            "client": self._pick(stream.clients, len(begins))[session],
            "server": self._pick(stream.servers, server_draw.max(initial=-1) + 1)[server_draw],
            "resp_p": rng.choice(ports, port_draw.max(initial=-1) + 1)[port_draw],
        }

    def _ticks(self, stream: Stream, start: float, end: float) -> Columns:
        period, jitter = stream.behaviour.gap_s.median, stream.behaviour.gap_s.sigma
        clients = stream.clients.base + np.arange(stream.clients.count)
        beats = np.arange(start // period, end // period + 1)
        times = (beats[:, None] + trait(clients, salt=2)) * period
        beat, client = np.nonzero((times >= start) & (times < end))
        return {
            "ts": times[beat, client] + np.abs(self.rng.normal(0, jitter * period, len(client))),
            "client": clients[client],
            "server": stream.servers.base + client % stream.servers.count,
            "resp_p": np.asarray(stream.behaviour.ports)[client % len(stream.behaviour.ports)],
        }

    def _measurements(self, stream: Stream, flows: Columns, years: float) -> Columns:
        behaviour, count = stream.behaviour, len(flows["ts"])
        weights = np.array([behaviour.outcomes.get(name, 0) for name in OUTCOMES])
        outcome = self.rng.choice(len(OUTCOMES), count, p=weights / weights.sum())
        # Servers differ from each other for good, and larger transfers take longer.
        heft = (trait(flows["server"], salt=3) - 0.5) * 2 + self.rng.standard_normal(count) * 0.4
        drift = stream.growth**years
        columns = {"outcome": outcome}
        for side, size in (("orig", behaviour.sent), ("resp", behaviour.received)):
            payload = np.rint(self._draw(size, count, heft) * drift).clip(1, 2e9).astype(np.int64)
            columns[f"{side}_bytes"] = payload * _OUTCOME[f"{side}_sends"][outcome]
        segments = {side: -(-columns[f"{side}_bytes"] // SEGMENT_BYTES) for side in ("orig", "resp")}
        for side, other in (("orig", "resp"), ("resp", "orig")):
            acks = segments[other] // 2 if behaviour.proto == TCP else 0
            columns[f"{side}_pkts"] = _OUTCOME[f"{side}_bare_packets"][outcome] + segments[side] + acks

        round_trip = (0.0005 if stream.servers.local == stream.clients.local else 0.03) * np.exp(heft)
        without_payload = np.where(columns["resp_pkts"] > 0, round_trip, 3 + round_trip)
        talk = np.minimum(self._draw(behaviour.duration_s, count, heft), 2 * HOUR)
        duration = np.where(columns["orig_bytes"] > 0, talk, without_payload)
        columns["duration"] = duration * (columns["orig_pkts"] + columns["resp_pkts"] > 1)
        columns["linger"] = _OUTCOME["linger_s"][outcome]
        return columns

    def _draw(self, spread: Spread, count: int, shared: np.ndarray | None = None) -> np.ndarray:
        """Log-normal values, half of whose variance comes from `shared` if that is given."""
        normal = self.rng.standard_normal(count)
        if shared is not None:
            normal = normal * math.sqrt(0.5) + shared
        return spread.median * np.exp(spread.sigma * normal)

    def _pick(self, hosts: Hosts, count: int) -> np.ndarray:
        if hosts.zipf:
            power = 1 - hosts.zipf
            ranks = (1 - self.rng.random(count) * (1 - hosts.count**power)) ** (1 / power)
            return np.asarray(hosts.base + ranks.astype(np.int64) * STRIDE % hosts.count)
        if not hosts.in_turn:
            return hosts.base + (self.rng.random(count) ** hosts.skew * hosts.count).astype(np.int64)
        turns = (self._turns[hosts] + np.arange(count)) % hosts.count
        self._turns[hosts] += count
        return np.asarray(hosts.base + turns * STRIDE % hosts.count)

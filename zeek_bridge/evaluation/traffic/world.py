"""Runs a world's streams through time, and delivers what Zeek and Suricata would have logged."""

import math
import string
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import polars as pl

from zeek_bridge.evaluation.traffic.behaviours import DNS, OUTCOMES
from zeek_bridge.evaluation.traffic.details import DetailWriter
from zeek_bridge.evaluation.traffic.hosts import Hosts, spell
from zeek_bridge.evaluation.traffic.streams import DAY, Columns, Sampler, Signature, Stream
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, FLOWS, TCP, Details, filled

TRUTH = pl.Schema(
    {
        "uid": pl.String,
        "label": pl.String,  # "attack" or "normal".
        "family": pl.String,  # Null for normal flows.
        "alerted": pl.Int8,  # 1 if a signature claimed an attack, rightly or not.
        "scored": pl.Int8,  # 0 during the warm-up.
    }
)

_ENDPOINTS = ("client", "server", "orig_p", "resp_p", "proto")
_UID_LETTERS = np.frombuffer((string.ascii_letters + string.digits).encode(), np.uint8)
_UID_LENGTH = 18
_OUTCOME_TEXT = pl.DataFrame(
    [outcome[:2] for outcome in OUTCOMES.values()], ["conn_state", "history"], orient="row"
)


class Chunk(NamedTuple):
    """What the sensors wrote in one step of time. As in real logs, an alert may come before its flow."""

    flows: pl.DataFrame
    truth: pl.DataFrame  # Row for row with `flows`.
    alerts: pl.DataFrame
    activity: pl.DataFrame
    details: Details = Details()  # Of `flows`.


@dataclass(frozen=True)
class World:
    """A simulated network. Iterating over it gives the same chunks every time."""

    streams: tuple[Stream, ...]
    start: float
    end: float
    seed: int = 0
    noise: tuple[Signature, ...] = ()  # Signatures that fall on every stream.
    step_s: float = DAY  # Memory use follows the traffic of one step.
    warm_up_s: float = 0
    stats_interval_s: float | None = 60  # None: a site that logs alerts only.
    long_histories: bool = False
    resolvers: Hosts | None = None  # With these, hosts look names up, and the chunks have details.

    def __len__(self) -> int:
        return math.ceil(round((self.end - self.start) / self.step_s, 6))

    def __iter__(self) -> Iterator[Chunk]:
        sampler = Sampler(self.seed, self.start)
        writer = self.resolvers and DetailWriter(
            [each.behaviour for each in self._streams], self.seed, self.start
        )
        open_flows, coming_alerts = pl.DataFrame(), pl.DataFrame()
        edges = [self.start + step * self.step_s for step in range(len(self))] + [self.end]
        for start, end in pairwise(edges):
            flows, alerts = self._draw(sampler, start, end)
            due = end if end < self.end else math.inf  # Zeek logs what is still open when it stops.
            flows, open_flows = _split(open_flows.vstack(flows), "written", due)
            alerts, coming_alerts = _split(coming_alerts.vstack(alerts), "ts", due)
            rows = self._spell_flows(flows, sampler.rng)
            yield Chunk(
                filled(rows, FLOWS),
                rows.select(TRUTH.names()).cast(TRUTH),
                self._spell_alerts(alerts),
                self._activity(start, end, alerts["ts"].to_numpy()),
                writer.details(rows) if writer else Details(),
            )

    def whole(self) -> Chunk:
        """Everything as one chunk, for worlds that fit in memory."""
        *tables, details = zip(*self, strict=True)
        flows, truth, alerts, activity = (pl.concat(frames, rechunk=True) for frames in tables)
        return Chunk(flows, truth, alerts, activity, Details.concat(details))

    @cached_property
    def _streams(self) -> list[Stream]:
        """Those given and then, in the same order, the look-ups that each may need."""
        if not (resolvers := self.resolvers):
            return list(self.streams)
        answered = replace(DNS, outcomes={"looked up": 1})
        lookups = (
            Stream(
                replace(answered, name=own.name, attack=own.attack, dialect=own.dialect),
                stream.clients,
                resolvers,
            )
            for stream in self.streams
            for own in [stream.behaviour]
        )
        return [*self.streams, *lookups]

    @cached_property
    def _signatures(self) -> list[Signature]:
        return list(
            dict.fromkeys(self.noise + tuple(s for stream in self.streams for s in stream.signatures))
        )

    def _draw(self, sampler: Sampler, start: float, end: float) -> tuple[pl.DataFrame, pl.DataFrame]:
        all_flows: list[Columns] = []
        all_alerts: list[Columns] = []
        for index, stream, flows in self._drawn(sampler, start, end):
            flows["ts"] = flows["ts"].round(6)
            flows["duration"] = np.minimum(flows["duration"], self.end - flows["ts"]).round(6)
            flows["written"] = flows["ts"] + flows["duration"] + flows.pop("linger")
            flows["stream"] = np.full(len(flows["ts"]), index)
            flows["alerted"] = np.zeros(len(flows["ts"]), bool)
            for signature in stream.signatures + self.noise:
                rows = sampler.hits(signature, flows)
                flows["alerted"][rows] |= signature.hostile
                delay = np.minimum(flows["duration"][rows], 1) * sampler.rng.random(len(rows))
                all_alerts.append(
                    {name: flows[name][rows] for name in _ENDPOINTS}
                    | {
                        "ts": (flows["ts"][rows] + delay).round(6),
                        "signature": np.full(len(rows), self._signatures.index(signature)),
                    }
                )
            all_flows.append(flows)
        no_alerts = {name: all_flows[0][name][:0] for name in (*_ENDPOINTS, "ts")}
        return _frame(all_flows), _frame([no_alerts | {"signature": np.arange(0)}, *all_alerts])

    def _drawn(self, sampler: Sampler, start: float, end: float) -> Iterator[tuple[int, Stream, Columns]]:
        for index, stream in enumerate(self.streams):
            since, until = max(start, stream.since), min(end, stream.until)
            if since >= until and index:  # The first stream is always drawn, to give the columns.
                continue
            flows = sampler.flows(stream, since, max(since, until))
            in_time = flows["ts"] < min(stream.until, self.end)
            if not in_time.all():
                flows = {name: column[in_time] for name, column in flows.items()}
            if self.resolvers:
                flows["asked"] = sampler.asked(stream, flows)
            if self.resolvers and _looks_up(stream) and len(flows["ts"]):
                place = len(self.streams) + index
                yield place, self._streams[place], sampler.lookups(self._streams[place], flows)
            yield index, stream, flows

    @cached_property
    def _stream_fields(self) -> pl.DataFrame:
        rows = [
            {
                "service": stream.behaviour.service,
                "local_orig": stream.clients.local,
                "local_resp": stream.servers.local,
                "label": "attack" if stream.behaviour.attack else "normal",
                "family": stream.behaviour.name if stream.behaviour.attack else None,
            }
            for stream in self._streams
        ]
        return pl.DataFrame(rows, schema_overrides={"service": pl.String, "family": pl.String})

    @cached_property
    def _signature_fields(self) -> pl.DataFrame:
        rows = [
            (
                s.signature_id,
                s.message,
                s.category,
                [f"signature_severity={s.rating}"] * bool(s.rating),
            )
            for s in self._signatures
        ]
        names = ("signature_id", "signature", "category", "metadata")
        return pl.DataFrame(rows, {name: ALERTS[name] for name in names}, orient="row")

    def _spell_flows(self, flows: pl.DataFrame, rng: np.random.Generator) -> pl.DataFrame:
        letters = _UID_LETTERS[
            rng.integers(len(_UID_LETTERS), size=(len(flows), _UID_LENGTH), dtype=np.uint8)
        ]
        letters[:, 0] = ord("C")
        has_payload = pl.col("orig_bytes") > 0
        rows = flows.with_columns(
            *self._stream_fields[flows["stream"]].get_columns(),
            *_OUTCOME_TEXT[flows["outcome"]].get_columns(),
            uid=pl.Series(letters.view(f"S{_UID_LENGTH}").ravel(), dtype=pl.Binary).cast(pl.String),
            orig_h=spell(flows["client"].to_numpy()),
            resp_h=spell(flows["server"].to_numpy()),
        )
        if self.long_histories:
            tails = _history_tails()
            longer = pl.col("history") + tails.gather(rng.integers(len(tails), size=len(rows)))
            rows = rows.with_columns(
                history=pl.when(has_payload, pl.col("proto") == TCP).then(longer).otherwise("history")
            )
        return rows.with_columns(
            # Zeek leaves these three unset when a flow has no duration.
            pl.when(pl.col("duration") > 0).then(pl.col("duration", "orig_bytes", "resp_bytes")),
            sensor=pl.lit(""),
            service=pl.when(has_payload).then("service"),
            orig_ip_bytes=pl.col("orig_bytes") + pl.col("orig_pkts") * pl.col("header_bytes"),
            resp_ip_bytes=pl.col("resp_bytes") + pl.col("resp_pkts") * pl.col("header_bytes"),
            scored=pl.col("ts") >= self.start + self.warm_up_s,
        )

    def _spell_alerts(self, alerts: pl.DataFrame) -> pl.DataFrame:
        rows = alerts.with_columns(
            *self._signature_fields[alerts["signature"]].get_columns(),
            sensor=pl.lit(""),
            src_ip=spell(alerts["client"].to_numpy()),
            src_port="orig_p",
            dest_ip=spell(alerts["server"].to_numpy()),
            dest_port="resp_p",
        )
        return filled(rows, ALERTS)

    def _activity(self, start: float, end: float, alert_times: np.ndarray) -> pl.DataFrame:
        uptime: np.ndarray = np.empty(0)
        if interval := self.stats_interval_s:
            uptime = (
                np.arange(*(math.ceil((edge - self.start) / interval) for edge in (start, end))) * interval
            )
        # The packet counter is nominal: it only has to rise.
        stats = pl.DataFrame({"ts": self.start + uptime, "packets": uptime * 1000, "drops": uptime * 0})
        minutes = np.unique(np.concatenate([self.start + uptime, alert_times]) // 60) * 60
        rows = pl.concat([pl.DataFrame({"ts": minutes}), stats], how="diagonal_relaxed")
        rows = rows.with_columns(sensor=pl.lit("")).sort("ts", maintain_order=True)
        return rows.select(ACTIVITY.names()).cast(ACTIVITY)


def _looks_up(stream: Stream) -> bool:
    behaviour = stream.behaviour
    is_outbound = stream.clients.local and not stream.servers.local
    return is_outbound and behaviour.dialect.is_named and not behaviour.sweeps and behaviour.service != "dns"


def _frame(parts: list[Columns]) -> pl.DataFrame:
    return pl.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def _split(rows: pl.DataFrame, time: str, due: float) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows before `due`, in order of time, and the rest."""
    rows = rows.sort(time, maintain_order=True)
    cut = rows[time].search_sorted(due, side="left")
    return rows[:cut], rows[cut:]


@cache
def _history_tails() -> pl.Series:
    """Runs of the letters that Zeek repeats on bad links: retransmission, gap, checksum, zero window."""
    rng = np.random.default_rng(0)
    runs = rng.choice(list("tTgGcCwW"), (20_000, 24)).view("U24").ravel()
    return pl.Series([run[:length] for run, length in zip(runs, rng.integers(6, 25, len(runs)), strict=True)])

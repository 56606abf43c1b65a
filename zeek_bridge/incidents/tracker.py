"""Groups an originator's attack verdicts until it is quiet for a day: a scan or a beacon is one incident."""

import hashlib
import logging
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge.channels.findings import Finding
from zeek_bridge.clock import stretches
from zeek_bridge.features.keys import Keys, text_keys
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.table import INDEX
from zeek_bridge.incidents import ledger
from zeek_bridge.incidents.ranking import DAY_S, HIGH, pattern
from zeek_bridge.model.verdicts import ATTACK, Scores

log = logging.getLogger(__name__)

KEPT_PER_DAY = 500  # For each level and size. The rest of a flood is only counted.
MAX_UNPUBLISHED = 250_000  # Notes. A driver that never publishes loses the oldest.
ALERTED = ("sensor", "orig_h", "end", "signature_id")  # What `add_alerts` needs of a match.
_UNLIMITED = 2**62
_TALLIED_DAYS = 8  # The clock may return to a day that it has left.


def incident_id(sensor: str, originator: str, opened_day: int) -> str:
    return hashlib.sha256(f"{sensor} {originator} {opened_day}".encode()).hexdigest()[:12]


@dataclass(frozen=True)
class News:
    """What has changed since it was last published. Figures are totals, so storing twice is harmless."""

    incidents: dict[int, dict[str, Any]]  # The latest state of each, by its serial.
    samples: pl.DataFrame  # SAMPLES, with their incident's `id` and `serial`.
    outgoing: list[dict[str, Any]]  # Incidents as they stood when they fell due, each with its `flow`.
    days: list[dict[str, int]]
    allowed: dict[int, int]  # The flows that each allowlist entry has kept out.
    findings: list[Finding]


class Tracker:
    def __init__(self, daily_budget: int = 0) -> None:
        self.daily_budget = daily_budget  # 0 is unlimited.
        self.allowing: pl.Expr | None = None  # Over flows: the allowlist entry that covers each, or null.
        self._allowed: Counter[int] = Counter()
        self._table = np.zeros(ledger.SLOTS, ledger.ENTRY)
        self._changed = np.zeros(ledger.SLOTS, np.bool_)
        self._tallies: dict[int, np.ndarray] = {}
        self._unpublished: deque[tuple[np.ndarray, np.ndarray, pl.DataFrame | None]] = deque()
        self._unpublished_count = 0
        self._findings: list[Finding] = []
        self._has_news = False

    def add_findings(self, findings: Sequence[Finding]) -> None:
        """Takes channels that were judged to be attacks. Each opens its host's incident at once."""
        self._findings += findings
        self._has_news |= bool(findings)

    def add_flows(
        self, flows: Observations, scores: Scores, model_version: int, times: NDArray[np.float64]
    ) -> None:
        """Takes one sensor's flows, and the clock's time at the arrival of each."""
        rows = np.flatnonzero(scores.verdicts == ATTACK)
        self._has_news |= len(rows) > 0
        if len(rows) and self.allowing is not None:
            asked = flows.flows[rows, sorted(set(self.allowing.meta.root_names()) - {"end"})]
            entries = asked.with_columns(end=flows.end[rows]).select(self.allowing).to_series()
            self._allowed.update(dict(entries.drop_nulls().value_counts().iter_rows()))
            rows = rows[entries.is_null().to_numpy()]
        if not len(rows):
            return
        for start, stop in stretches(times[rows], DAY_S):
            tally = self._tally(int(times[rows[start]] // DAY_S))
            self._enter(flows, rows[start:stop], times, scores, tally, model_version)

    def add_alerts(self, matches: pl.DataFrame) -> None:
        """Takes the MATCHES whose flows the model, too, calls attacks, after those flows."""
        if not matches.is_empty():
            keys = _originator_keys(matches["sensor"], matches["orig_h"])
            ends, signatures = (matches[name].to_numpy(writable=True) for name in ("end", "signature_id"))
            ledger.mark_alerted(self._table, self._changed, keys, ends, signatures)
            self._has_news = True

    def news(self) -> News | None:
        """The same again, and more, until `mark_published`."""
        if not self._has_news:
            return None
        notes = np.concatenate([np.empty(0, ledger.NOTE), *(part[0] for part in self._unpublished)])
        states = np.concatenate([*(part[1] for part in self._unpublished), self._table[self._changed]])
        incidents = {state["serial"]: state for state in _described(states[_last_of_each(states["serial"])])}
        sampled = np.flatnonzero(notes["flow"] != ledger.NO_FLOW)
        samples = self._samples(notes[sampled], states[sampled])
        sent = samples.filter(notes["send"][sampled]).drop("features").to_dicts() if len(samples) else []
        outgoing = [
            state | {"id": flow["id"], "flow": flow, "signatures": incidents[state["serial"]]["signatures"]}
            for state, flow in zip(_described(states[np.flatnonzero(notes["send"])]), sent, strict=True)
        ]
        days = [
            {"day": day, **{name: int(tally[name].sum()) for name in ("opened", "kept", "sent")}}
            for day, tally in self._tallies.items()
        ]
        if len(samples):
            samples = samples.unique(["id", "place"], keep="last", maintain_order=True)
        return News(incidents, samples, outgoing, days, dict(self._allowed), list(self._findings))

    def mark_published(self) -> None:
        self._unpublished.clear()
        self._findings.clear()
        self._changed[:] = False
        self._tallies = dict(list(self._tallies.items())[-_TALLIED_DAYS:])
        self._unpublished_count, self._has_news = 0, False

    def take_outgoing(self) -> list[dict[str, Any]]:
        """For a driver that stores nothing: the `outgoing` of the news, which then counts as published."""
        news = self.news()
        self.mark_published()
        return news.outgoing if news else []

    def saved(self) -> dict[str, np.ndarray]:
        """Plain arrays for `restore`. The news is not among them: publish it first."""
        slots = np.flatnonzero(self._table["flows"])
        return {
            "slots": slots,
            "entries": self._table.view(f"V{ledger.ENTRY.itemsize}")[slots].view(np.uint8),
            "tallies": np.concatenate([np.empty(0, ledger.TALLY), *self._tallies.values()]),
            "allowed": np.array(list(self._allowed.items()), np.int64),
        }

    def restore(self, saved: dict[str, np.ndarray]) -> None:
        self._table[saved["slots"]] = saved["entries"].view(ledger.ENTRY)
        self._tallies = {int(tally["day"][0]): tally for tally in saved["tallies"].reshape(-1, 1)}
        self._allowed = Counter(dict(saved["allowed"].tolist()))

    def _tally(self, day: int) -> np.ndarray:
        tally = self._tallies[day] = self._tallies.pop(day, np.zeros(1, ledger.TALLY))
        tally["day"] = day
        return tally

    def _enter(
        self,
        flows: Observations,
        rows: np.ndarray,
        times: np.ndarray,
        scores: Scores,
        tally: np.ndarray,
        model_version: int,
    ) -> None:
        text, chosen = flows.flows, pl.Series(rows, dtype=pl.UInt32)
        attacks = ledger.Attacks(
            _originator_keys(text["sensor"].head(1), text["orig_h"].gather(chosen)),
            text_keys(text["resp_h"].gather(chosen)).copy(),
            text["resp_p"].to_numpy()[rows],
            flows.end[rows],
            times[rows],
            flows.features[rows, INDEX["local_orig"]] > 0,
            flows.features[rows, INDEX["resp_bytes"]] > 0,
            scores.suspicion[rows],
        )
        notes, states = np.empty(2 * len(rows), ledger.NOTE), np.empty(2 * len(rows), ledger.ENTRY)
        budget = min(self.daily_budget or _UNLIMITED, _UNLIMITED)
        limits = ledger.Limits(budget, max(budget, KEPT_PER_DAY))
        count = ledger.enter(self._table, self._changed, tally, attacks, limits, model_version, notes, states)
        if count:
            notes = notes[:count].copy()
            sampled = rows[notes["flow"][notes["flow"] != ledger.NO_FLOW]]
            self._hold(notes, states[:count].copy(), flows.take(sampled) if len(sampled) else None)

    def _hold(self, notes: np.ndarray, states: np.ndarray, samples: pl.DataFrame | None) -> None:
        while self._unpublished_count > MAX_UNPUBLISHED:
            self._unpublished_count -= len(self._unpublished.popleft()[0])
            log.warning("incidents arise faster than they are published, so the oldest are dropped")
        self._unpublished.append((notes, states, samples))
        self._unpublished_count += len(notes)

    def _samples(self, notes: np.ndarray, states: np.ndarray) -> pl.DataFrame:
        if not len(notes):
            return pl.DataFrame()
        flows = pl.concat([part[2] for part in self._unpublished if part[2] is not None], rechunk=True)
        ids = map(incident_id, flows["sensor"], flows["orig_h"], states["opened_day"].tolist())
        numbers = {
            "model_version": states["model_version"],
            "place": notes["place"],
            "serial": states["serial"],
        }
        columns = [pl.Series(name, values.astype(np.int64)) for name, values in numbers.items()]
        return flows.hstack([*columns, pl.Series("id", list(ids))])


def as_incident(finding: Finding) -> dict[str, Any]:
    channel = finding.channel
    id = incident_id(channel.sensor, channel.host, int(channel.first_seen // DAY_S))
    return {
        "id": id,
        "serial": int(id, 16),
        "sensor": channel.sensor,
        "orig_h": channel.host,
        "first_seen": channel.first_seen,
        "last_seen": channel.last_seen,
        "log_time": finding.at,
        "flows": channel.flows,
        "level": HIGH,
        "pattern": "brief",
        "model_version": finding.model_version,
        "signatures": [],
        "flow": channel.flow,
    }


def _originator_keys(sensors: pl.Series, originators: pl.Series) -> Keys:
    return text_keys(originators) + text_keys(sensors) * np.uint64(3)


def _last_of_each(serials: NDArray[np.int64]) -> NDArray[np.int64]:
    return len(serials) - 1 - np.unique(serials[::-1], return_index=True)[1]


def _described(states: np.ndarray) -> list[dict[str, Any]]:
    plain = ("serial", "first_seen", "last_seen", "log_time", "flows", "spells", "level", "model_version")
    columns = {name: states[name].tolist() for name in plain}
    hosts, ports = (np.bitwise_count(states[name]).tolist() for name in ("hosts", "ports"))
    columns |= {
        "pattern": list(map(pattern, hosts, ports, columns["spells"])),
        "signatures": [sorted(filter(None, ids)) for ids in states["signatures"].tolist()],
    }
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

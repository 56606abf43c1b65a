"""Turns attack verdicts and findings into incidents, and into the reports that are to go out.

The ledger thins the verdicts to a few notes. Notes and findings are then taken in the order of log time, and
only once the alerts of their batch are known.
"""

import heapq
import logging
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from operator import attrgetter

import numpy as np
import polars as pl
from numpy.typing import NDArray

from zeek_bridge import plain
from zeek_bridge.channels.findings import Finding
from zeek_bridge.features.observer import MAX_SENSORS, Observations
from zeek_bridge.incidents import dispatch
from zeek_bridge.incidents.coverage import Coverage
from zeek_bridge.incidents.dispatch import Dispatcher, Report
from zeek_bridge.incidents.flow_filters import unreported_flows
from zeek_bridge.incidents.grouping import MAX_DESTINATIONS, OpenIncidents, differ, extend, remove, scan_of
from zeek_bridge.incidents.ledger import NOTE_EVERY_S, OUTSIDE_NOTE_EVERY_S
from zeek_bridge.incidents.notes import Ledger, Note, Noted
from zeek_bridge.incidents.records import DAY_S, SPELL_S, Destination, Flow, Incident
from zeek_bridge.incidents.retries import are_retries
from zeek_bridge.model.verdicts import ATTACK, Scores
from zeek_bridge.state import State

log = logging.getLogger(__name__)

# Destinations of open incidents. One with a finding takes the memory of several, and counts as that many.
MAX_OPEN, FINDING_SIZE = 65_536, 6
MAX_UNPUBLISHED = 250_000  # Samples, and reports. A driver that never publishes loses the oldest.
ROTATING_SAMPLES = 8  # An incident keeps these beside one flow for each destination.
ALERTED = ("sensor", "orig_h", "resp_h", "resp_p", "end", "signature_id", "signature")  # Of a match.


@dataclass(frozen=True)
class News:
    """What has changed since it was last published. Figures are totals, so storing twice is harmless."""

    incidents: list[Incident]
    samples: pl.DataFrame  # OBSERVED, with `model_version`, their incident's `id`, and their `place` in it.
    outgoing: list[Report]
    days: list[dict[str, int]]  # How many hosts `opened` an incident on each `day`, and how many were `kept`.
    allowed: dict[int, int]  # The flows that each allowlist entry has kept out.


class Tracker:
    def __init__(self, daily_budget: int = 0) -> None:
        self.daily_budget = daily_budget  # 0 sends every incident by itself.
        self._sending = True
        self._coverage = Coverage()
        self._allowing: pl.Expr | None = None
        self._allowed: Counter[int] = Counter()
        self._ledger, self._open, self._dispatcher = Ledger(), OpenIncidents(), Dispatcher()
        self._by_key: dict[int, Incident] = {}  # Of a channel, or of a host for its latest listing.
        self._clocks: dict[str, float] = {}  # By sensor.
        self._tidied_day = -1
        self._unweighed = 0  # At most how much the open incidents have grown since their size was checked.
        # Taken in, and not yet settled.
        self._noted: list[Noted] = []
        self._findings: list[Finding] = []
        # Settled, and not yet published.
        self._changed: dict[str, Incident] = {}
        self._samples: deque[pl.DataFrame] = deque()
        self._sample_count = 0
        self._outgoing: deque[Report] = deque(maxlen=MAX_UNPUBLISHED)
        self._has_news = False

    def cover(self, coverage: Coverage) -> None:
        """Puts the analysts' labels and the allowlist into effect."""
        self._settle()
        self._coverage, self._allowing = coverage, unreported_flows(coverage.allowlist)
        for incident in self._open:
            coverage.mark_all(incident)

    def add_flows(
        self, flows: Observations, scores: Scores, model_version: int, times: NDArray[np.float64]
    ) -> None:
        """Takes one sensor's flows, and the clock's time at the arrival of each."""
        if not len(times):
            return
        sensor = flows.flows.item(0, "sensor")
        self._settle(self._clocks.get(sensor, 0.0) if self.sending else np.inf)
        if self.sending:
            self._clocks.pop(sensor, None)
            self._clocks = dict(list(self._clocks.items())[-MAX_SENSORS:]) | {sensor: float(times[-1])}
        rows = np.flatnonzero(scores.verdicts == ATTACK)
        self._has_news |= len(rows) > 0
        if len(rows) and self._allowing is not None:
            asked = flows.flows[rows, sorted(set(self._allowing.meta.root_names()) - {"end"})]
            entries = asked.with_columns(end=flows.end[rows]).select(self._allowing).to_series()
            self._allowed.update(dict(entries.drop_nulls().value_counts().iter_rows()))
            rows = rows[entries.is_null().to_numpy()]
        if len(rows := rows[~are_retries(flows.features[rows], scores.suspicion[rows])]):
            self._noted += self._ledger.enter(flows, rows, scores, times, model_version, self.daily_budget)

    def add_findings(self, findings: Sequence[Finding]) -> None:
        """Takes channels that were judged to be attacks, new ones or ones that have grown."""
        self._findings += findings

    def add_alerts(self, matches: pl.DataFrame) -> None:
        """Takes the MATCHES whose flows the model, too, calls attacks, after those flows."""
        if not matches.is_empty():
            self._ledger.mark_alerted(matches)
            self._has_news = True

    @property
    def sending(self) -> bool:
        """False while an old archive is read, whose incidents are stored and never sent."""
        return self._sending

    @sending.setter
    def sending(self, sending: bool) -> None:
        if sending != self._sending:
            self._settle()
            self._sending = sending

    def flush(self) -> None:
        """Lets out what is waiting for log time to pass, as at the end of a replay."""
        self._settle()
        self._release(np.inf)

    def news(self) -> News | None:
        """The same again, and more, until `mark_published`."""
        self._settle()
        if not (self._has_news or self._changed or self._outgoing):
            return None
        for key, signatures in self._ledger.changed():
            if incident := self._by_key.get(key):
                if signatures:
                    self._add_signatures(incident, key, signatures)
                self._changed[incident.id] = incident
        samples = pl.concat(self._samples) if self._samples else pl.DataFrame()
        if len(samples):
            samples = samples.unique(["id", "place"], keep="last", maintain_order=True)
        incidents = self._with_latest_totals(list(self._changed.values()))
        return News(incidents, samples, list(self._outgoing), self._ledger.days(), dict(self._allowed))

    def mark_published(self) -> None:
        self._changed.clear()
        self._samples.clear()
        self._outgoing.clear()
        self._ledger.mark_published()
        self._sample_count, self._has_news = 0, False

    def take_outgoing(self) -> list[Report]:
        """For a driver that stores nothing: the `outgoing` of the news, which then counts as published."""
        self._settle()
        outgoing = list(self._outgoing)
        self.mark_published()
        return outgoing

    def saved(self) -> State:
        """The news is not part of it: publish that first."""
        self._settle()
        return {
            "clocks": list(self._clocks.items()),
            "allowed": list(self._allowed.items()),
            "ledger": self._ledger.saved(),
            "open": pl.DataFrame({"record": [each.dumps() for each in self._open]}, {"record": pl.String}),
            "dispatcher": plain.dumps(self._dispatcher),
        }

    def restore(self, state: State, /) -> None:
        self._clocks, self._allowed = dict(state.get("clocks", ())), Counter(dict(state.get("allowed", ())))
        self._ledger.restore(state.get("ledger", {}))
        self._open = OpenIncidents(map(Incident.loads, state["open"]["record"] if "open" in state else ()))
        self._dispatcher = plain.loads(state.get("dispatcher", "{}"), Dispatcher)
        self._index()
        for incident in self._open:
            self._coverage.mark_all(incident)

    def _settle(self, until: float = np.inf) -> None:
        """Takes in the notes, and the findings that were made by then."""
        findings = sorted((each for each in self._findings if each.at <= until), key=lambda each: each.at)
        self._findings = [each for each in self._findings if each.at > until]
        batches, self._noted = self._noted, []
        notes = [note for batch in batches for note in self._ledger.read(batch)]
        places: list[tuple[str, int]] = []
        items: Iterable[Finding | Note] = heapq.merge(findings, notes, key=attrgetter("at"))
        for item in items:
            self._pass_time(item.at)
            if isinstance(item, Finding):
                self._take_finding(item)
            elif item.flow:
                places.append(self._take_note(item, item.flow))
            else:
                self._take_last_totals(item)
        if places:
            self._keep_samples(pl.concat(batch.flows for batch in batches), places)
        if self._clocks:
            self._keep_time(max(self._clocks.values()))
        self._unweighed += len(notes) + FINDING_SIZE * len(findings)
        if self._unweighed > MAX_OPEN // 32:
            self._make_room()

    def _make_room(self) -> None:
        """Closes the least serious incidents early. They stay stored, and what follows opens new ones."""
        self._unweighed = 0
        if sum(map(_size, self._open)) > MAX_OPEN:
            self._release(np.inf)  # Or else one that waits to share an event would never be sent.
            ranked = sorted(self._open, key=lambda each: (each.level, each.log_time), reverse=True)
            self._close(ranked[bisect_right(list(accumulate(map(_size, ranked))), MAX_OPEN * 7 // 8) :])

    def _take_note(self, note: Note, flow: Flow) -> tuple[str, int]:
        """Returns the incident and the place among its samples that the note's flow gets."""
        seen = Destination(
            flow=flow,
            suspicion=note.suspicion,
            first_seen=note.first_seen,
            last_seen=note.last_seen,
            local=note.to_local,
            signatures=note.signatures,
        )
        incident, destination = self._open.find(seen) or self._place(seen, note.local, note.at)
        place = MAX_DESTINATIONS + incident.samples % ROTATING_SAMPLES
        if not destination.finding and (destination is seen or note.suspicion > destination.suspicion):
            destination.flow, destination.suspicion, place = flow, note.suspicion, destination.place
        elif destination.flow["uid"] == flow["uid"]:
            destination.flow, place = flow, destination.place  # A finding's flow, now that it has ended.
        else:
            incident.samples += 1
        destination.key, destination.signatures = note.channel, destination.signatures | note.signatures
        self._by_key[note.channel] = incident
        if destination is seen or note.other_flows:
            earlier = self._by_key.get(note.host, incident)  # It was stored with flows that are now these.
            self._changed[earlier.id] = earlier
            incident.host_key, self._by_key[note.host] = note.host, incident
        incident.got_further |= note.got_further
        incident.model_version = note.model_version
        _add_totals(incident, destination, note)
        self._review(incident, destination, note.at)
        return incident.id, place

    def _take_last_totals(self, note: Note) -> None:
        if incident := self._by_key.get(note.channel or note.host):
            _add_last_totals(incident, note)
            self._changed[incident.id] = incident

    def _take_finding(self, finding: Finding) -> None:
        channel, seen = finding.channel, Destination.of_finding(finding)
        found = self._open.find(seen)
        if found and not found[1].finding:
            found = self._name(*found, seen)
        incident, destination = found or self._place(seen, True, finding.at)
        destination.finding, destination.suspicion = finding, finding.suspicion
        destination.signatures = destination.signatures | seen.signatures
        destination.first_seen = min(destination.first_seen, channel.first_seen)
        destination.last_seen = max(destination.last_seen, channel.last_seen)
        incident.model_version = max(incident.model_version, finding.model_version)
        spells = min(channel.flows, int((channel.last_seen - channel.first_seen) // SPELL_S) + 1)
        extend(incident, channel.first_seen, channel.last_seen, spells)
        self._review(incident, destination, finding.at)

    def _name(
        self, incident: Incident, bare: Destination, named: Destination
    ) -> tuple[Incident, Destination] | None:
        """A destination of bare verdicts has its first finding, which may show that it belongs elsewhere."""
        self._coverage.mark(named)
        if bare.covered and not named.covered:
            return None
        others = [name for each in incident.destinations if each is not bare for name in each.family]
        if differ(named.family, others):
            remove(incident, bare)
            named.counted, named.signatures = bare.counted, bare.signatures | named.signatures
            self._changed[incident.id] = incident
            return None
        if named.name and not any(each.name for each in incident.destinations):
            bare.sent = False  # The events so far have had only addresses.
        bare.finding = named.finding
        incident.scan = scan_of(incident)
        return incident, bare

    def _place(self, new: Destination, local: bool, now: float) -> tuple[Incident, Destination]:
        self._coverage.mark(new)
        return self._open.place(new, local=local, now=now), new

    def _review(self, incident: Incident, destination: Destination, now: float) -> None:
        self._coverage.mark(destination)
        incident.log_time, self._changed[incident.id] = now, incident
        if self.sending:
            self._outgoing += self._dispatcher.review(incident, now, self.daily_budget)
        else:
            dispatch.mark_reported(incident)

    def _pass_time(self, now: float) -> None:
        dispatcher = self._dispatcher
        if not self.sending:
            return
        self._release(now)
        if now // DAY_S <= dispatcher.day:
            return
        if self.daily_budget:
            active = (each for each in self._open if each.log_time // DAY_S == dispatcher.day)
            scanners = [each for each in active if not (each.local or each.covered)]
            self._outgoing += dispatch.summary(scanners, self._ledger.not_kept(dispatcher.day))
        dispatcher.begin_day(int(now // DAY_S))

    def _keep_time(self, now: float) -> None:
        """Takes the latest of the sensors' clocks. Once a day it closes the incidents that are over."""
        day = int(now // DAY_S)
        if day < self._dispatcher.day - 1:  # The clock has jumped back, and no timer would run out.
            self._release(np.inf)
            self._dispatcher.begin_day(day)
        self._pass_time(now)
        if day != self._tidied_day:
            self._tidied_day = day
            quiet_s = ((self._clocks.get(each.sensor, now) - each.log_time, each) for each in self._open)
            self._close([each for seconds, each in quiet_s if seconds > DAY_S + OUTSIDE_NOTE_EVERY_S])

    def _release(self, until: float) -> None:
        for report in self._dispatcher.release(until, self._open.by_id, self.daily_budget):
            self._outgoing.append(report)
            for each in (report, *report.others):
                self._changed[each.incident.id] = self._open.by_id[each.incident.id]

    def _close(self, incidents: list[Incident]) -> None:
        for incident in self._with_latest_totals(incidents):
            self._open.close(self._open.by_id[incident.id])
            self._changed[incident.id] = incident
        self._index()

    def _index(self) -> None:
        self._by_key = {
            key: incident
            for incident in sorted(self._open, key=lambda each: each.grown_at)
            for key in (incident.host_key, *(each.key for each in incident.destinations))
            if key
        }

    def _add_signatures(self, incident: Incident, key: int, signatures: dict[int, str]) -> None:
        if key == incident.host_key and incident.other_flows:
            incident.other_signatures = incident.other_signatures | signatures
        for each in incident.destinations:
            if each.key == key:
                each.signatures = each.signatures | signatures
                self._coverage.mark(each)

    def _with_latest_totals(self, incidents: list[Incident]) -> list[Incident]:
        """Copies, with what the ledger has counted since its last notes. No decision may rest on that."""
        keys = [
            key
            for incident in incidents
            for key in (incident.host_key, *(each.key for each in incident.destinations))
            if self._by_key.get(key) is incident
        ]
        latest = {incident.id: incident for incident in incidents}
        for note in self._ledger.unnoted(keys):
            incident = self._by_key[note.channel or note.host]
            if latest[incident.id] is incident:
                latest[incident.id] = incident.copy()
            _add_last_totals(latest[incident.id], note)
        return list(latest.values())

    def _keep_samples(self, flows: pl.DataFrame, places: list[tuple[str, int]]) -> None:
        while self._sample_count > MAX_UNPUBLISHED:
            self._sample_count -= len(self._samples.popleft())
            log.warning("incidents arise faster than they are published, so their oldest samples are dropped")
        self._samples.append(flows.hstack(pl.DataFrame(places, {"id": str, "place": int}, orient="row")))
        self._sample_count += len(flows)


def _size(incident: Incident) -> int:
    return sum(FINDING_SIZE if each.finding else 1 for each in incident.destinations)


def _add_totals(incident: Incident, destination: Destination | None, note: Note) -> None:
    incident.other_flows = max(0, incident.other_flows + note.other_flows)
    if not note.detailed:
        incident.scan = note.scan or incident.scan
    incident.served |= note.served and not incident.local
    if destination:
        destination.counted = destination.counted.plus(note.totals)
        destination.first_seen = min(destination.first_seen, note.first_seen)
        destination.last_seen = max(destination.last_seen, note.last_seen)
    else:
        incident.other_flows += note.totals.flows
    extend(incident, note.first_seen, note.last_seen, note.spells)


def _add_last_totals(incident: Incident, note: Note) -> None:
    """Of a note that has no flow. Its host or channel may have begun before this incident did."""
    destination = next((each for each in incident.destinations if each.key == note.channel != 0), None)
    if not note.channel and note.detailed:
        if not (incident.scan and note.last_seen <= incident.last_seen + 2 * NOTE_EVERY_S):
            return  # Stray verdicts are no part of a local host's incident.
        note = note._replace(first_seen=incident.first_seen, spells=0)
    _add_totals(incident, destination, note)

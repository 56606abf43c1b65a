"""Decides when an incident goes out, and whether alone or with others.

A new incident, a new behaviour and a rise in level are due at once. Only what an earlier event has all but
said waits, and never for long. The budget gathers local hosts into fewer events, but drops none.
"""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from zeek_bridge.incidents.records import DAY_S, LEVELS, MEDIUM, WEIGHT, Destination, Incident

UPDATE_EVERY_S = 1800  # The least time between an incident's events that only add destinations.
MAX_BEHAVIOURS = 4  # Ports that an incident has been sent with. Beyond them, one more is no surprise.
OUTBREAK_HOSTS = 3  # Of one family or destination in a day. Further hosts are gathered.
OUTBREAK_EVERY_S, OVER_BUDGET_EVERY_S = 1800, 600
MAX_GATHERED = 50  # Incidents in one event, which then still fits a syslog message.
SUMMARIZED = 10  # Outside hosts that the daily summary names.
OUTSIDE_SHARE = 0.3  # Of the budget, for outside hosts that got further than the others.
_OVER_BUDGET = ""  # As a group's name.


class Cause(StrEnum):
    NEW = "new"
    WORSE = "worse"
    BEHAVIOUR = "new behaviour"
    DESTINATIONS = "more destinations"
    REMINDER = "still active"
    SUMMARY = "daily summary"


@dataclass(frozen=True)
class Report:
    """What one event says: an incident as it stood, and the destination to show."""

    incident: Incident
    destination: Destination
    cause: Cause
    others: tuple["Report", ...] = ()  # That go out in the same event.
    hosts: int = 0  # In a summary, how many it stands for.


@dataclass
class Dispatcher:
    day: int = -1
    sent: list[int] = field(default_factory=lambda: [0] * len(LEVELS))  # Today's single events, by level.
    hosts: dict[str, list[str]] = field(default_factory=dict)  # Sent singly today, by family or destination.
    gathered: dict[str, dict[str, None]] = field(default_factory=dict)  # Ids, by group, while it has a timer.
    timers: list[tuple[float, bool, str]] = field(default_factory=list)  # A heap: when, if a group, which.
    waiting: dict[str, None] = field(default_factory=dict)  # The incidents that have a timer.

    def review(self, incident: Incident, now: float, budget: int, *, wait: bool = True) -> list[Report]:
        """What goes out now that the incident has changed."""
        if not (self._may_send(incident, budget) and (cause := cause_of(incident))):
            return []
        if not incident.local:
            return self._alone(incident, cause)
        left_s = (incident.sent_at or 0) + UPDATE_EVERY_S - incident.last_seen
        if cause == Cause.DESTINATIONS and wait and left_s > 0:
            if incident.id not in self.waiting:
                self.waiting[incident.id] = None
                heapq.heappush(self.timers, (now + min(left_s, UPDATE_EVERY_S), False, incident.id))
            return []
        group = self._group(incident, budget) if budget else None
        if group is None:
            return self._alone(incident, cause)
        if group in self.gathered:
            self.gathered[group][incident.id] = None
            return []
        self._gather(group, now)
        return [report(incident, cause)]

    def release(self, until: float, incidents: Mapping[str, Incident], budget: int) -> list[Report]:
        """What has waited long enough by then."""
        reports = []
        while self.timers and self.timers[0][0] <= until:
            now, is_group, name = heapq.heappop(self.timers)
            if not is_group:
                del self.waiting[name]
                reports += self.review(incidents[name], now, budget, wait=False) if name in incidents else []
                continue
            members = [incidents[id] for id in self.gathered.pop(name) if id in incidents]
            due = [report(each, cause) for each in members if (cause := cause_of(each))]
            due.sort(key=lambda each: (each.cause != Cause.NEW, -each.incident.level))
            reports += [_together(due[at : at + MAX_GATHERED]) for at in range(0, len(due), MAX_GATHERED)]
            if due:
                self._gather(name, now)
        return reports

    def begin_day(self, day: int) -> None:
        self.day, self.sent, self.hosts = day, [0] * len(LEVELS), {}

    def _may_send(self, incident: Incident, budget: int) -> bool:
        """False if a later event is sure to tell of it, whatever has changed."""
        if not budget:
            return True
        if not incident.local:  # The daily summary.
            return incident.got_further and self.sent[MEDIUM] < OUTSIDE_SHARE * budget
        return incident.id not in self.gathered.get(_OVER_BUDGET, ()) or self._has_room(incident, budget)

    def _has_room(self, incident: Incident, budget: int) -> bool:
        return sum(self.sent[incident.level :]) < budget

    def _alone(self, incident: Incident, cause: Cause) -> list[Report]:
        self.sent[incident.level] += 1
        return [report(incident, cause)]

    def _group(self, incident: Incident, budget: int) -> str | None:
        """The group that it goes out with, or None if it has an event to itself."""
        kind = next(iter(incident.family), None) or str(incident.lead.channel[2:])
        hosts = self.hosts.get(kind, [])
        if kind in self.gathered or (len(hosts) >= OUTBREAK_HOSTS and incident.orig_h not in hosts):
            return kind
        if not self._has_room(incident, budget):
            return _OVER_BUDGET
        self.hosts[kind] = list(dict.fromkeys([*hosts, incident.orig_h]))
        return None

    def _gather(self, group: str, now: float) -> None:
        self.gathered[group] = {}
        wait_s = OVER_BUDGET_EVERY_S if group == _OVER_BUDGET else OUTBREAK_EVERY_S
        heapq.heappush(self.timers, (now + wait_s, True, group))


def cause_of(incident: Incident) -> Cause | None:
    """Why the incident is due, if it is."""
    if incident.covered:
        return None
    if incident.sent_level < 0:
        return Cause.NEW
    if incident.local and _new_behaviours(incident):
        return Cause.BEHAVIOUR
    if incident.level > incident.sent_level:
        return Cause.WORSE
    if incident.sent_at is not None and incident.last_seen >= incident.sent_at + DAY_S:
        return Cause.REMINDER
    return Cause.DESTINATIONS if any(map(incident.is_unreported, incident.destinations)) else None


def report(incident: Incident, cause: Cause) -> Report:
    """Marks the incident as sent. It shows its most suspicious destination among those that are news."""
    news = _new_behaviours(incident) or list(filter(incident.is_unreported, incident.destinations))
    shown = max(news or incident.destinations, key=WEIGHT)
    incident.sent_at = incident.last_seen
    told = _as_it_stands(incident, shown, cause)
    mark_reported(incident)
    return told


def mark_reported(incident: Incident) -> None:
    incident.sent_level = incident.level
    for each in incident.destinations:
        each.sent |= not each.covered


def summary(incidents: list[Incident], not_stored: int) -> list[Report]:
    """One event for a day's outside hosts, if there were any. It names those that got furthest."""
    ranked = heapq.nlargest(SUMMARIZED, incidents, key=lambda each: (each.level, each.flows, each.id))
    named = [_as_it_stands(each, each.lead, Cause.SUMMARY) for each in ranked]
    return [_together(named, len(incidents) + not_stored)] if named else []


def _as_it_stands(incident: Incident, shown: Destination, cause: Cause) -> Report:
    twin = incident.copy()
    return Report(twin, next(each for each in twin.destinations if each.place == shown.place), cause)


def _together(reports: list[Report], hosts: int = 0) -> Report:
    first = reports[0]
    return Report(first.incident, first.destination, first.cause, tuple(reports[1:]), hosts)


def _new_behaviours(incident: Incident) -> list[Destination]:
    """Unsent destinations that name the incident's first family, or have a new address and a new port."""
    unsent = [each for each in incident.destinations if not (each.sent or each.covered)]
    if not unsent:
        return []
    sent = [each for each in incident.destinations if each.sent]
    named = [each for each in unsent if each.finding and each.family]
    if named and not any(each.family for each in sent):
        return named
    addresses, ports = {each.address for each in sent}, {each.port for each in sent}
    if len(ports) >= MAX_BEHAVIOURS:
        return []
    return [each for each in unsent if each.address not in addresses and each.port not in ports]

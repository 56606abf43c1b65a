"""Decides which incident a destination belongs to.

One infection is one incident, however many servers it tries. What is unrelated to a host's open incidents is
a new one, so that dealing with one incident never deals with another.
"""

import hashlib
from collections.abc import Iterable, Iterator

from zeek_bridge.incidents.families import are_related
from zeek_bridge.incidents.records import DAY_S, SPELL_S, ChannelId, Destination, Incident, scan_pattern

TOGETHER_S = 3600  # Destinations that begin this close together are taken for one infection's.
WEB_PORTS = (80, 443)  # Sharing one of these says nothing.
MAX_DESTINATIONS, MAX_OUTSIDE_DESTINATIONS = 50, 6


class OpenIncidents:
    def __init__(self, incidents: Iterable[Incident] = ()) -> None:
        self.by_id: dict[str, Incident] = {}
        self._by_host: dict[tuple[str, str], list[Incident]] = {}
        for incident in incidents:
            self._add(incident)

    def __iter__(self) -> Iterator[Incident]:
        return iter(self.by_id.values())

    def find(self, wanted: Destination) -> tuple[Incident, Destination] | None:
        """The destination of that name or, if either has no name, of that address and port."""
        channel, address, port = wanted.channel, wanted.address, wanted.port
        found = None
        for incident in self._of_host(channel, wanted.last_seen):
            for known in incident.destinations:
                if known.finding and wanted.finding:
                    if known.channel == channel:
                        return incident, known
                elif known.flow["resp_p"] == port and known.flow["resp_h"] == address:
                    found = found or (incident, known)
        return found

    def place(self, new: Destination, *, local: bool, now: float) -> Incident:
        """Adds the destination to the incident that it belongs to, which may be a new one."""
        candidates = [
            each for each in self._of_host(new.channel, new.last_seen) if each.covered == new.covered
        ]
        ties = [(_tie(each, new), each.grown_at, at) for at, each in enumerate(candidates)]
        tie, _, at = max(ties, default=(0, 0.0, 0))
        incident = candidates[at] if tie else self._open(new, local, now)
        if len(incident.destinations) >= (MAX_DESTINATIONS if local else MAX_OUTSIDE_DESTINATIONS):
            least = min(incident.destinations, key=lambda each: (not each.sent, each.recurs, each.weight))
            incident.other_flows += least.flows
            incident.other_signatures = incident.other_signatures | least.signatures
            remove(incident, least)
        taken = {each.place for each in incident.destinations}
        new.place = min(set(range(len(taken) + 1)) - taken)
        incident.destinations.append(new)
        if local:
            incident.scan = incident.scan or scan_of(incident)
        incident.grown_at = max(incident.grown_at, new.first_seen)
        return incident

    def close(self, incident: Incident) -> None:
        host = incident.sensor, incident.orig_h
        del self.by_id[incident.id]
        self._by_host[host] = [each for each in self._by_host[host] if each is not incident]
        if not self._by_host[host]:
            del self._by_host[host]

    def _of_host(self, channel: ChannelId, at: float) -> list[Incident]:
        """Those that had not been quiet for a day by then, the latest first."""
        incidents = reversed(self._by_host.get((channel.sensor, channel.host), ()))
        return [each for each in incidents if each.first_seen - DAY_S <= at <= each.last_seen + DAY_S]

    def _open(self, first: Destination, local: bool, now: float) -> Incident:
        # The id follows from the logs, so that an incident that is read again after a crash keeps it.
        # A channel that resumes after its incident has closed still has its first time, but not its last.
        channel, day, id = first.channel, first.last_seen // DAY_S, ""
        while not id or id in self.by_id:
            id = hashlib.sha256(f"{id} {tuple(channel)} {day}".encode()).hexdigest()[:12]
        incident = Incident(
            id=id,
            sensor=channel.sensor,
            orig_h=channel.host,
            local=local,
            first_seen=first.first_seen,
            last_seen=first.first_seen,
            grown_at=first.first_seen,
            log_time=now,
        )
        self._add(incident)
        return incident

    def _add(self, incident: Incident) -> None:
        self.by_id[incident.id] = incident
        self._by_host.setdefault((incident.sensor, incident.orig_h), []).append(incident)


def extend(incident: Incident, first_seen: float, last_seen: float, spells: int) -> None:
    """Takes in activity of which `spells` is a lower bound."""
    new_spell = last_seen // SPELL_S > incident.last_seen // SPELL_S
    incident.spells = max(incident.spells + new_spell, spells)
    incident.first_seen = min(incident.first_seen, first_seen)
    incident.last_seen = max(incident.last_seen, last_seen)


def scan_of(incident: Incident) -> str | None:
    """Findings do not count towards a scan: an infection may try many servers."""
    probed = [each.flow for each in incident.destinations if not each.finding]
    return scan_pattern(len({flow["resp_h"] for flow in probed}), len({flow["resp_p"] for flow in probed}))


def remove(incident: Incident, destination: Destination) -> None:
    incident.destinations = [each for each in incident.destinations if each is not destination]


def differ(ours: list[str], theirs: list[str]) -> bool:
    """Whether both name a family, and not the same one."""
    return bool(ours and theirs) and not are_related(ours, theirs)


def _tie(incident: Incident, new: Destination) -> int:
    """How strongly the destination belongs to the incident; 0 for not at all."""
    if not incident.local:
        return 1
    if (family := new.family) and incident.family:
        return 3 * are_related(family, incident.family)
    port = new.port
    on_port = [each for each in incident.destinations if each.flow["resp_p"] == port]
    # Bare verdicts have only their port to be known by, even if it is the web's.
    if on_port and (port not in WEB_PORTS or not (new.finding or all(each.finding for each in on_port))):
        return 2
    # Or a false incident that kept growing would take in the infection that follows it.
    latest = incident.first_seen if family else incident.grown_at
    return incident.first_seen - TOGETHER_S <= new.first_seen <= latest + TOGETHER_S

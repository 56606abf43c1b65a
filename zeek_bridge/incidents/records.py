"""Incidents and their destinations. These records are plain data, and import nothing heavy."""

from copy import copy
from operator import add, attrgetter
from typing import Any, NamedTuple, Self

from msgspec import Struct, field

from zeek_bridge import plain
from zeek_bridge.channels.findings import Finding
from zeek_bridge.incidents.families import family_names
from zeek_bridge.incidents.places import is_within

DAY_S = 86400

# From outside; from outside, and getting somewhere; from a local host; from a local host, and persistent.
LOW, MEDIUM, HIGH, CRITICAL = range(4)
LEVELS = ("low", "medium", "high", "critical")
SPELL_S = 600
PERSISTENT_SPELLS, INTENSE_FLOWS = 6, 100
MANY = 8  # Hosts or ports.
SCAN_PATTERNS = ("many hosts", "many ports")

Flow = dict[str, Any]  # In the columns of FLOWS, and `end`.

_FLOWS, _COVERED, WEIGHT = map(attrgetter, ("flows", "covered", "weight"))


class ChannelId(NamedTuple):
    sensor: str
    host: str
    destination: str  # A registered domain, or an address.
    port: int

    @classmethod
    def of_flow(cls, flow: Flow) -> Self:
        return cls(flow["sensor"], flow["orig_h"], flow["resp_h"], flow["resp_p"])

    @classmethod
    def of_finding(cls, finding: Finding) -> Self:
        channel = finding.channel
        return cls(channel.sensor, channel.host, channel.destination, channel.port)


class Totals(NamedTuple):
    flows: int = 0
    sent_bytes: int = 0
    received_bytes: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals._make(map(add, self, other))


class Destination(Struct, kw_only=True, gc=False):
    """One channel of an incident. Attack verdicts, a finding or both have put it there."""

    flow: Flow  # The most suspicious of those that were sampled.
    suspicion: float
    first_seen: float
    last_seen: float
    local: bool = False
    counted: Totals = field(default=Totals())  # Of its flows with an attack verdict.
    finding: Finding | None = None
    signatures: dict[int, str] = field(default_factory=dict)  # Suricata's, on this host's flows to it.
    key: int = 0  # In the ledger, once a verdict has named it.
    place: int = 0  # Of `flow` among the incident's samples.
    sent: bool = False
    dismissed: bool = False  # By a label of normal.
    allowed_by: int | None = None

    @classmethod
    def of_finding(cls, finding: Finding) -> Self:
        channel = finding.channel
        return cls(
            flow=channel.flow,
            suspicion=finding.suspicion,
            first_seen=channel.first_seen,
            last_seen=channel.last_seen,
            finding=finding,
            signatures={
                each.signature_id: each.signature for each in finding.alerts if each.host == channel.host
            },
        )

    @property
    def address(self) -> str:
        return str(self.flow["resp_h"])

    @property
    def port(self) -> int:
        return int(self.flow["resp_p"])

    @property
    def name(self) -> str | None:
        channel = self.finding.channel if self.finding else None
        name = channel and (channel.name or channel.destination)
        return name if name and name != self.address else None

    @property
    def channel(self) -> ChannelId:
        """By name where there is one, since many names can share an address."""
        return ChannelId.of_finding(self.finding) if self.finding else ChannelId.of_flow(self.flow)

    @property
    def totals(self) -> Totals:
        """A finding counts the same flows as the verdicts do, so the two are not added."""
        if not self.finding:
            return self.counted
        channel = self.finding.channel
        return Totals(*map(max, self.counted, (channel.flows, channel.sent_bytes, channel.received_bytes)))

    @property
    def flows(self) -> int:
        return max(self.counted.flows, self.finding.channel.flows) if self.finding else self.counted.flows

    @property
    def covered(self) -> bool:
        return self.dismissed or self.allowed_by is not None

    @property
    def recurs(self) -> bool:
        return self.last_seen - self.first_seen >= SPELL_S

    @property
    def weight(self) -> tuple[bool, bool, float, int]:
        """Ranks it among an incident's destinations. A finding has the most to show."""
        return not self.covered, self.finding is not None, self.suspicion, self.flows

    @property
    def family(self) -> list[str]:
        """Its names, the best founded first: by alerts on this host, on other hosts, and by likeness."""
        messages = list(self.signatures.values())
        if finding := self.finding:
            messages += [alert.signature for alert in finding.alerts]
            messages += [finding.like.signature] if finding.like else []
        return [name for message in messages for name in family_names(message)]

    @property
    def is_only_odd(self) -> bool:
        """Nothing that was taught speaks against it. Harmless software that is odd keeps at it, too."""
        if self.signatures or not (finding := self.finding):
            return False
        return not (finding.like or finding.alerts or "flagged" in finding.channel.signs)

    def is_at(self, place: str) -> bool:
        """Takes a network, or a name, which stands for the names below it too."""
        if "/" in place:
            return is_within(self.address, place)
        return f".{self.name}".lower().endswith(f".{place}")


class Incident(Struct, kw_only=True, gc=False):
    """One attack by one host, or one infection of it. Times are the logs' own."""

    id: str
    sensor: str
    orig_h: str
    local: bool
    first_seen: float
    last_seen: float
    log_time: float  # The clock at its latest flow, which no absurd timestamp moves.
    grown_at: float  # When its latest destination began.
    destinations: list[Destination] = field(default_factory=list)
    other_flows: int = 0  # To destinations that are not listed, as most of a scan's are not,
    other_signatures: dict[int, str] = field(default_factory=dict)  # and the alerts on those.
    scan: str | None = None  # One of SCAN_PATTERNS.
    spells: int = 1  # Ten-minute periods in which it was active.
    served: bool = False  # A responder has sent it payload,
    got_further: bool = False  # and far more than to the other outside hosts that attacked that port.
    model_version: int = 0
    host_key: int = 0  # In the ledger.
    samples: int = 0  # How many have been taken.
    sent_at: float | None = None
    sent_level: int = -1  # Negative until it first falls due.
    by_rescan: bool = False  # A re-scan found it afterwards, and not the model.
    label: str | None = None  # Known only to the store.

    @property
    def flows(self) -> int:
        return self.other_flows + sum(map(_FLOWS, self.destinations))

    @property
    def level(self) -> int:
        persistent = self.spells >= PERSISTENT_SPELLS
        if self.local:
            is_active = persistent or self.flows >= INTENSE_FLOWS
            return CRITICAL if is_active and not all(each.is_only_odd for each in self.destinations) else HIGH
        return MEDIUM if self.got_further or (self.served and persistent) else LOW

    @property
    def pattern(self) -> str:
        return self.scan or ("recurring" if self.spells > 2 else "brief")

    @property
    def signatures(self) -> dict[int, str]:
        own = {id: message for each in self.destinations for id, message in each.signatures.items()}
        return dict(sorted((self.other_signatures | own).items()))

    @property
    def ranked(self) -> list[Destination]:
        return _ranked(self.destinations)

    @property
    def lead(self) -> Destination:
        return max(self.destinations, key=WEIGHT)

    @property
    def family(self) -> list[str]:
        named = [each for each in self.destinations if each.signatures or each.finding]
        return [name for each in _ranked(named) for name in each.family]

    @property
    def covered(self) -> bool:
        return all(map(_COVERED, self.destinations))

    @property
    def allowed_by(self) -> int | None:
        entries = (each.allowed_by for each in self.destinations if each.allowed_by)
        return min(entries, default=None) if self.covered else None

    def is_unreported(self, destination: Destination) -> bool:
        """Whether an event has yet to name it. A scan's every target is not worth one."""
        if destination.sent or destination.covered or not self.local:
            return False
        return bool(destination.finding) or destination.recurs or not self.scan

    def copy(self) -> Self:
        """Shallow below the destinations, whose parts are replaced and never changed in place."""
        twin = copy(self)
        twin.destinations = list(map(copy, self.destinations))
        return twin

    def dumps(self) -> str:
        return plain.dumps(self)

    @classmethod
    def loads(cls, text: str) -> Self:
        return plain.loads(text, cls)


def scan_pattern(hosts: int, ports: int) -> str | None:
    return "many ports" if ports >= MANY else "many hosts" if hosts >= MANY else None


def _ranked(destinations: list[Destination]) -> list[Destination]:
    return sorted(destinations, key=WEIGHT, reverse=True)

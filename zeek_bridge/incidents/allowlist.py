"""Traffic that is not to be reported, or not to be learned from. Imports nothing heavy."""

import re
from dataclasses import dataclass, replace

from zeek_bridge.errors import UserError
from zeek_bridge.incidents.places import as_network, as_place, is_within
from zeek_bridge.incidents.records import Destination

MAX_ENTRIES, MAX_REASON = 500, 500
_WITH_PORTS = (6, 17)  # TCP and UDP.


@dataclass(frozen=True, kw_only=True)
class Entry:
    """Covers the flows that meet all its conditions and ended before it expires."""

    id: int | None = None
    source: str | None = None
    destination: str | None = None  # A network, or a name with all the names below it.
    port: int | None = None
    service: str | None = None
    signature_id: int | None = None
    no_report: bool = True
    no_learn: bool = False
    reason: str
    added_at: float = 0.0
    expires_at: float | None = None
    flows: int = 0  # Kept out of incidents so far.

    @property
    def is_by_name(self) -> bool:
        return self.destination is not None and "/" not in self.destination

    def scope(self) -> str:
        """What it covers, in words."""
        below = " and the names below it" * self.is_by_name
        conditions = [
            f"from {self.source or 'any host'}",
            f"to {self.destination or 'anywhere'}{below}",
            f"on port {self.port}" * (self.port is not None),
            f"with service {self.service}" * bool(self.service),
            f"on the channels that signature {self.signature_id} hits" * bool(self.signature_id),
        ]
        return " ".join(filter(None, ["traffic", *conditions]))

    def matches(self, destination: Destination) -> bool:
        """Whether a destination meets the conditions, apart from the signature."""
        flow = destination.flow
        return (
            (not self.destination or destination.is_at(self.destination))
            and (self.expires_at is None or destination.last_seen < self.expires_at)
            and (self.port is None or (flow["resp_p"] == self.port and flow["proto"] in _WITH_PORTS))
            and (not self.service or self.service.lower() in (flow["service"] or "").lower().split(","))
            and (not self.source or is_within(flow["orig_h"], self.source))
        )


def checked(entry: Entry) -> Entry:
    """With its networks and its name in their standard spelling."""
    if (entry.source, entry.destination, entry.port, entry.service, entry.signature_id) == (None,) * 5:
        raise UserError("say what to allow, with --from, --to, --port, --service or --signature")
    if not 0 < len(entry.reason.strip()) <= MAX_REASON:
        raise UserError(f"say why with --reason, in at most {MAX_REASON} characters")
    if entry.service is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", entry.service):
        raise UserError(f"{entry.service[:80]!r} is not one of Zeek's service names, such as dns or ssl")
    if entry.source is not None:
        entry = replace(entry, source=as_network(entry.source))
    if entry.destination is not None:
        entry = replace(entry, destination=as_place(entry.destination))
    if entry.is_by_name and entry.no_learn:
        raise UserError("--do-not-learn takes an address or a network, not a name")
    return entry

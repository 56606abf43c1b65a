"""What analysts have dealt with. It is applied at reporting time, so it can be undone."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from zeek_bridge.incidents.allowlist import Entry
from zeek_bridge.incidents.records import ChannelId, Destination, Incident


@dataclass(frozen=True)
class Coverage:
    allowlist: Sequence[Entry] = ()  # The entries that keep traffic from being reported.
    dismissed: Set[ChannelId] = frozenset()  # The channels whose latest label is normal.

    def mark(self, destination: Destination) -> bool:
        """Says on the destination what covers it. Returns whether that has changed."""
        before = destination.dismissed, destination.allowed_by
        destination.dismissed = bool(self.dismissed) and destination.channel in self.dismissed
        destination.allowed_by = self.allowed_by(destination) if self.allowlist else None
        return before != (destination.dismissed, destination.allowed_by)

    def mark_all(self, incident: Incident) -> bool:
        return sum(map(self.mark, incident.destinations)) > 0

    def allowed_by(self, destination: Destination) -> int | None:
        """A signature covers a channel that it hit, unless one that is not allowed hit it too."""
        entries = [entry for entry in self.allowlist if entry.matches(destination)]
        hit_by = destination.signatures.keys()
        only_allowed = hit_by <= {entry.signature_id for entry in entries}
        covering = (
            entry.id
            for entry in entries
            if entry.signature_id is None or (only_allowed and entry.signature_id in hit_by)
        )
        return next(covering, None)

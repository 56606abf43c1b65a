"""The allowlist and the channels that analysts have labelled normal, on their way to the scorers."""

import json
import logging
import re
from dataclasses import asdict, replace

from zeek_bridge.cluster.shared import SharedFolder
from zeek_bridge.errors import UserError
from zeek_bridge.incidents.allowlist import Entry
from zeek_bridge.incidents.coverage import Coverage
from zeek_bridge.incidents.records import ChannelId

log = logging.getLogger(__name__)

FORMAT = 1
MAX_BYTES = 256 << 20
KEPT_FILES = 3  # A scorer may be reading one that is no longer the newest.


def as_bytes(coverage: Coverage) -> bytes:
    """Without what scorers do not need: reasons are the analysts' own, and counts change all the time."""
    entries = [asdict(replace(entry, reason="", flows=0)) for entry in coverage.allowlist]
    return json.dumps(
        {"format": FORMAT, "allowlist": entries, "dismissed": sorted(coverage.dismissed)}
    ).encode()


def from_bytes(data: bytes) -> Coverage:
    stored = json.loads(data)
    if stored["format"] > FORMAT:
        raise UserError("a newer zeek-bridge published the allowlist, so upgrade this one")
    dismissed = frozenset(ChannelId(*channel) for channel in stored["dismissed"])
    return Coverage(tuple(Entry(**entry) for entry in stored["allowlist"]), dismissed)


class SharedCoverage:
    """Numbered files, of which the newest holds."""

    def __init__(self, location: str) -> None:
        self._folder = SharedFolder(location, "coverage")
        self._name, self._coverage = "", Coverage()

    def current(self) -> Coverage:
        """A damaged file covers nothing, since that hides no incident."""
        if (name := max(self._names(), default="")) != self._name:
            try:
                self._coverage = from_bytes(self._folder.read(name, MAX_BYTES)) if name else Coverage()
            except (LookupError, TypeError, ValueError) as error:
                log.error("%s in %s is damaged, and is not used: %s", name, self._folder, error)
                self._coverage = Coverage()
            self._name = name
        return self._coverage

    def publish(self, coverage: Coverage) -> None:
        if (data := as_bytes(coverage)) != as_bytes(self.current()):
            self._folder.add(f"{int(self._name.removesuffix('.json') or 0) + 1:09}.json", data)
            for name in self._names()[:-KEPT_FILES]:
                self._folder.remove(name)

    def _names(self) -> list[str]:
        return [name for name in self._folder.names() if re.fullmatch(r"\d{9}\.json", name)]

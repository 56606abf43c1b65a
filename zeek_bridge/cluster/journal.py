"""What Spark's checkpoint holds for a sensor: the name of a snapshot, and the records that came after it.

A scorer's state is tens of megabytes, and Spark rewrites all of a sensor's value at every batch. So the state
goes to shared storage now and then, and a worker keeps the scorer itself between batches. A worker that does
not have it restores the snapshot and scores the journal's records again, which gives the same state.
"""

import hashlib
import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from zeek_bridge.cluster import bundles, format_1
from zeek_bridge.cluster.scorer import Scorer
from zeek_bridge.cluster.shared import SharedFolder, StorageError
from zeek_bridge.errors import UserError
from zeek_bridge.logs.schema import FLOWS, Details, EveBatch, FlowBatch
from zeek_bridge.state import State

log = logging.getLogger(__name__)

MAX_SNAPSHOT_BYTES = 2 << 30

Batches = Sequence[EveBatch | FlowBatch]


@dataclass
class Journal:
    token: str = ""  # Differs after every batch. It tells a worker whether its scorer is the current one.
    snapshot: str = ""
    snapshot_bytes: int = 0
    model_version: int = 0  # That scored the entries.
    rewritten_bytes: int = 0  # By all the batches since the snapshot.
    ids: dict[str, list[str]] = field(default_factory=dict)  # Of the latest messages, by kind of topic.
    entries: list[bytes] = field(default_factory=list)  # One for each of Spark's batches.
    # These two hold what shared storage did not take.
    inline: State | None = None  # In place of the snapshot.
    unsent: list[tuple[str, str, bytes]] = field(default_factory=list)  # Folder, name and content.

    def packed(self) -> bytes:
        state = vars(self) | {
            "entries": _numbered(self.entries),
            "unsent": [each[:2] for each in self.unsent],
            "contents": _numbered([each[2] for each in self.unsent]),
        }
        return bundles.pack(state)

    @classmethod
    def unpack(cls, bundle: bytes) -> Self:
        state = bundles.unpack(bundle, lambda old: {"inline": format_1.scorer_state(old)})
        entries, contents = (list(state.pop(name, {}).values()) for name in ("entries", "contents"))
        unsent = [(*place, content) for place, content in zip(state.pop("unsent", ()), contents, strict=True)]
        return cls(**state, entries=entries, unsent=unsent)

    def has_room(self, message_bytes: int) -> bool:
        """Until rewriting the entries has cost as much as a snapshot does, which keeps the sum least."""
        return not self.inline and self.rewritten_bytes + message_bytes < self.snapshot_bytes

    def add(self, batches: Batches) -> None:
        """Parsed records are smaller than their messages, and hold no passwords."""
        self.entries.append(bundles.pack({str(i): _as_state(batch) for i, batch in enumerate(batches)}))
        self.rewritten_bytes += sum(map(len, self.entries))

    def replay(self, scorer: Scorer) -> None:
        for entry in self.entries:
            for state in bundles.unpack(entry).values():
                for _ in scorer.score(_as_batch(state)):
                    pass
            scorer.take_incidents(only_if_due=True)


class Snapshots:
    """Those of one sensor in one streaming query."""

    def __init__(self, location: str, query: str, sensor: str) -> None:
        self._folder = SharedFolder(
            location, f"sensors/{query}/{hashlib.sha256(sensor.encode()).hexdigest()[:16]}"
        )

    def load(self, journal: Journal) -> State | None:
        if journal.inline or not journal.snapshot:
            return journal.inline
        try:
            return bundles.unpack(self._folder.read(journal.snapshot, MAX_SNAPSHOT_BYTES))
        except (FileNotFoundError, *bundles.DAMAGE) as error:
            raise UserError(
                f"the checkpoint needs {journal.snapshot} in {self._folder}, which is missing or damaged;"
                " put it back, or start on a new checkpoint"
            ) from error

    def save(self, journal: Journal, scorer: Scorer) -> None:
        """Empties the journal. Its earlier snapshot stays, since Spark may run this batch again."""
        state, earlier = scorer.saved(), int(journal.snapshot.partition("-")[0] or 0)
        journal.entries, journal.rewritten_bytes = [], 0
        journal.model_version = scorer.model.version if scorer.model else 0
        name, bundle = f"{earlier + 1:012}-{secrets.token_hex(8)}.zip", bundles.pack(state)
        try:
            self._folder.add(name, bundle)
            for older in self._folder.names():
                if older < f"{earlier:012}":
                    self._folder.remove(older)
        except StorageError as error:
            log.error("%s; the sensor's state goes into the checkpoint for now", error)
            journal.inline = state
        else:
            journal.snapshot, journal.snapshot_bytes, journal.inline = name, len(bundle), None


def _numbered(parts: list[bytes]) -> dict[str, bytes]:
    return {str(number): part for number, part in enumerate(parts)}


def _as_state(batch: EveBatch | FlowBatch) -> State:
    frames = {"alerts": batch.alerts, "activity": batch.activity}
    if isinstance(batch, FlowBatch):
        frames |= {"flows": batch.flows, **batch.details.by_log()}
    return {"bad_lines": batch.bad_lines} | {name: rows for name, rows in frames.items() if len(rows)}


def _as_batch(state: State) -> FlowBatch:
    details = Details(**{log: state.pop(log) for log in Details().by_log() if log in state})
    return FlowBatch(state.pop("flows", FLOWS.to_frame()), details, **state)

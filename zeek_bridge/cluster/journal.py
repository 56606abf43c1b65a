"""What Spark's checkpoint holds for a sensor: the name of a snapshot, and the records that came after it.

A scorer's state is tens of megabytes, and Spark rewrites all of a sensor's value at every batch. So the state
goes to shared storage now and then, and a worker keeps the scorer itself between batches. A worker that does
not have it restores the snapshot and scores the journal's records again, which gives the same state.
"""

import hashlib
import logging
import secrets
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from zeek_bridge.cluster import bundles, format_1
from zeek_bridge.cluster.scorer import Scorer
from zeek_bridge.cluster.shared import SharedFolder, StorageError
from zeek_bridge.errors import UserError
from zeek_bridge.logs.schema import FLOWS, Details, EveBatch, FlowBatch
from zeek_bridge.state import State

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 2 << 30
MAX_INLINE_BYTES = 1 << 20  # A larger entry is a file of its own, which no later batch rewrites.
PARSED_SHARE = 0.3  # About the size of an entry, over that of its messages.
REPLAY_COST = 5  # About how many bytes of a snapshot can be written while one of an entry is scored.

Batches = Sequence[EveBatch | FlowBatch]


@dataclass
class Journal:
    token: str = ""  # Differs after every batch. It tells a worker whether its scorer is the current one.
    snapshot: str = ""
    snapshot_bytes: int = 0
    model_version: int = 0  # That scored the entries.
    spent_bytes: int = 0  # What the entries have cost, in writing, rewriting and replaying.
    ids: dict[str, list[str]] = field(default_factory=dict)  # Of the latest messages, by kind of topic.
    entries: list[bytes | str] = field(default_factory=list)  # For each batch, a bundle or its file's name,
    gave_evidence: list[bool] = field(default_factory=list)  # and whether evidence was taken after it.
    # These two hold what shared storage did not take.
    inline: State | None = None  # In place of the snapshot.
    unsent: list[tuple[str, str, bytes]] = field(default_factory=list)  # Folder, name and content.

    def packed(self) -> bytes:
        unsent = [dict(zip(("folder", "name", "content"), each, strict=True)) for each in self.unsent]
        return bundles.pack(vars(self) | {"entries": _numbered(self.entries), "unsent": _numbered(unsent)})

    @classmethod
    def unpack(cls, bundle: bytes) -> Self:
        state = bundles.unpack(bundle, lambda old: {"inline": format_1.scorer_state(old)})
        entries, unsent = (_listed(state.pop(name, {})) for name in ("entries", "unsent"))
        return cls(**state, entries=entries, unsent=[(e["folder"], e["name"], e["content"]) for e in unsent])

    def has_room(self, message_bytes: int) -> bool:
        """Until the entries have cost as much as a snapshot does, which keeps the sum of the two low."""
        return not self.inline and self.spent_bytes + PARSED_SHARE * message_bytes < self.snapshot_bytes


class SensorStore:
    """The files of one sensor in one streaming query. Their names begin with their snapshot's number."""

    def __init__(self, location: str, query: str, sensor: str) -> None:
        name = hashlib.sha256(sensor.encode()).hexdigest()[:16]
        self._folder = SharedFolder(location, f"sensors/{query}/{name}")

    def restore(self, journal: Journal, scorer: Scorer) -> None:
        """Into a new scorer that has the journal's model."""
        if journal.inline or journal.snapshot:
            scorer.restore(journal.inline or self._read(journal.snapshot)[0])
        for entry, gave_evidence in zip(journal.entries, journal.gave_evidence, strict=True):
            state, size = self._read(entry)
            for batch in _listed(state["batches"]):
                deque(scorer.score(_as_batch(batch)), 0)
            if gave_evidence:
                scorer.take_evidence()
            scorer.take_incidents(only_if_due=not gave_evidence)
            journal.spent_bytes += REPLAY_COST * size

    def append(self, journal: Journal, batches: Batches) -> None:
        """Parsed records are smaller than their messages, and hold no passwords."""
        bundle = bundles.pack({"batches": _numbered(map(_as_state, batches))})
        name = self._write(_number(journal), bundle) if len(bundle) > MAX_INLINE_BYTES else None
        journal.entries.append(name or bundle)
        journal.spent_bytes += sum(map(len, journal.entries)) + (len(bundle) if name else 0)

    def snapshot(self, journal: Journal, scorer: Scorer) -> None:
        """Empties the journal. The files that it named stay, since Spark may run this batch again."""
        state, earlier = scorer.saved(), _number(journal)
        journal.entries, journal.gave_evidence, journal.spent_bytes, journal.inline = [], [], 0, state
        journal.model_version = scorer.model.version if scorer.model else 0
        if name := self._write(earlier + 1, bundle := bundles.pack(state)):
            journal.snapshot, journal.snapshot_bytes, journal.inline = name, len(bundle), None
            with suppress(StorageError):  # The next snapshot makes up for it.
                for older in self._folder.names():
                    if older < f"{earlier:012}":
                        self._folder.remove(older)

    def _write(self, number: int, bundle: bytes) -> str | None:
        try:
            self._folder.add(name := f"{number:012}-{secrets.token_hex(8)}.zip", bundle)
        except StorageError as error:
            log.error("%s; the sensor's state goes into the checkpoint for now", error)
            return None
        return name

    def _read(self, entry: bytes | str) -> tuple[State, int]:
        """With its size in bytes."""
        if isinstance(entry, bytes):
            return bundles.unpack(entry), len(entry)
        try:
            return self._read(self._folder.read(entry, MAX_FILE_BYTES))
        except (FileNotFoundError, *bundles.DAMAGE) as error:
            raise UserError(
                f"the checkpoint needs {entry} in {self._folder}, which is missing or damaged;"
                " put it back, or start on a new checkpoint"
            ) from error


def _number(journal: Journal) -> int:
    return int(journal.snapshot.partition("-")[0] or 0)


def _numbered(items: Iterable[object]) -> State:
    """A state has no lists of parts."""
    return {str(number): item for number, item in enumerate(items)}


def _listed(numbered: State) -> list[Any]:
    return [numbered[str(number)] for number in range(len(numbered))]


def _as_state(batch: EveBatch | FlowBatch) -> State:
    frames = {"alerts": batch.alerts, "activity": batch.activity}
    if isinstance(batch, FlowBatch):
        frames |= {"flows": batch.flows, **batch.details.by_log()}
    return {"bad_lines": batch.bad_lines} | {name: rows for name, rows in frames.items() if len(rows)}


def _as_batch(state: State) -> FlowBatch:
    details = Details(**{log: state.pop(log) for log in Details().by_log() if log in state})
    return FlowBatch(state.pop("flows", FLOWS.to_frame()), details, **state)

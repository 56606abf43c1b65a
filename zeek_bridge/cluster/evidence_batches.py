"""Evidence on its way from the scorers to the trainer, through shared storage."""

import hashlib
import logging
from dataclasses import asdict, dataclass

import polars as pl

from zeek_bridge.cluster import bundles
from zeek_bridge.cluster.shared import SharedFolder
from zeek_bridge.evidence.tables import HITS, SAMPLE
from zeek_bridge.labels.matching import WAITING
from zeek_bridge.pipeline.records import Period
from zeek_bridge.state import State
from zeek_bridge.store.migrations.to_2.alerts import rekeyed
from zeek_bridge.store.migrations.to_2.checkpoint import with_new_columns

log = logging.getLogger(__name__)

MAX_PARCELS = 10_000  # While no trainer takes them, the oldest make room.
MAX_PARCEL_BYTES = 512 << 20

_TABLES = {"sample": SAMPLE, "hits": HITS, "waiting": WAITING}


@dataclass(frozen=True)
class EvidenceBatch:
    """What one sensor has kept since its last parcel."""

    period: Period
    counts: dict[str, int]
    sample: pl.DataFrame
    hits: pl.DataFrame
    waiting: pl.DataFrame  # Alerts whose flows may be in earlier parcels.

    @property
    def name(self) -> str:
        """The same when a batch is scored again, and in order of time."""
        identity = f"{self.period.sensor} {self.period.end} {self.counts.get('flows_read')}"
        return f"{self.period.end:012.0f}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.zip"


class Depot:
    def __init__(self, location: str) -> None:
        self._folder = SharedFolder(location, "evidence")

    def names(self) -> list[str]:
        return [name for name in self._folder.names() if name.endswith(".zip")]

    def leave(self, parcel: EvidenceBatch) -> None:
        self._folder.add(parcel.name, bundles.pack(vars(parcel) | {"period": asdict(parcel.period)}))
        for name in self.names()[:-MAX_PARCELS]:
            log.warning("%s is full, so %s is dropped; is the training job running?", self._folder, name)
            self.remove(name)

    def fetch(self, name: str) -> EvidenceBatch | None:
        """None if it is damaged."""
        try:
            state = bundles.unpack(self._folder.read(name, MAX_PARCEL_BYTES), _from_format_1)
            if {table: state[table].schema for table in _TABLES} != _TABLES:
                raise ValueError("its tables have the wrong columns")
            return EvidenceBatch(Period(**state.pop("period")), **state)
        except (*bundles.DAMAGE, FileNotFoundError, TypeError) as error:
            log.error("%s in %s is damaged, and is skipped: %s", name, self._folder, error)
            return None

    def remove(self, name: str) -> None:
        self._folder.remove(name)


def _from_format_1(old: State) -> State:
    """Its periods are taken to have been of the default hour."""
    sample, hits = with_new_columns(old["sample"]), with_new_columns(old["hits"])
    period = Period(old["sensor"], old["log_time"], old["periods"] * 3600, old["pulse"]["outages"])
    waiting = rekeyed(with_new_columns(old["waiting"]), [sample, hits], old["sensor"]).drop("sensor")
    return {
        "period": asdict(period),
        "counts": old["counts"],
        "sample": sample,
        "hits": hits,
        "waiting": waiting,
    }

"""Evidence on its way from the scorers to the trainer, through shared storage."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import ClassVar, Self

import polars as pl

from zeek_bridge import plain
from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.cluster import bundles
from zeek_bridge.evidence.tables import HITS, SAMPLE
from zeek_bridge.labels.matching import WAITING
from zeek_bridge.pipeline.records import Period
from zeek_bridge.state import State
from zeek_bridge.store.migrations.to_2.alerts import rekeyed
from zeek_bridge.store.migrations.to_2.checkpoint import with_new_columns

_TABLES = {"sample": SAMPLE, "hits": HITS, "waiting": WAITING}


@dataclass(frozen=True)
class EvidenceBatch:
    """What one sensor has kept since its last batch."""

    FOLDER: ClassVar[str] = "evidence"

    period: Period
    counts: dict[str, int]
    sample: pl.DataFrame
    hits: pl.DataFrame
    waiting: pl.DataFrame  # Alerts whose flows may be in earlier batches.
    channels: list[Labelled] = field(default_factory=list)
    ordinary: list[int] = field(default_factory=list)  # The signs of the sensor's latest channels.

    def packed(self) -> tuple[str, bytes]:
        """Its file's name and content. The name is the same when the flows are scored again."""
        identity = f"{self.period.sensor} {self.period.end} {self.counts.get('flows_read')}"
        name = f"{self.period.end:012.0f}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.zip"
        records = {"period": asdict(self.period), "channels": plain.dumps(self.channels).encode()}
        return name, bundles.pack(vars(self) | records)

    @classmethod
    def unpack(cls, bundle: bytes) -> Self:
        state = bundles.unpack(bundle, _from_format_1)
        if {table: state[table].schema for table in _TABLES} != _TABLES:
            raise ValueError("its tables have the wrong columns")
        channels = plain.loads(state.pop("channels", b"[]"), list[Labelled])
        return cls(plain.from_json(state.pop("period"), Period), **state, channels=channels)


def _from_format_1(old: State) -> State:
    """Its periods are taken to have been of the default hour."""
    sample, hits = with_new_columns(old["sample"]), with_new_columns(old["hits"])
    period = Period(old["sensor"], old["log_time"], old["periods"] * 3600, old["pulse"]["outages"])
    waiting = rekeyed(with_new_columns(old["waiting"]), [sample, hits]).drop("sensor")
    return {
        "period": asdict(period),
        "counts": old["counts"],
        "sample": sample,
        "hits": hits,
        "waiting": waiting,
    }

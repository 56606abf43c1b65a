"""What a scorer has found, on its way to the state in which analysts list, explain and label it."""

import hashlib
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import polars as pl

from zeek_bridge import plain
from zeek_bridge.channels.findings import Finding
from zeek_bridge.cluster import bundles
from zeek_bridge.cluster.batch_folder import BatchFolder
from zeek_bridge.incidents.records import Incident
from zeek_bridge.incidents.tracker import News
from zeek_bridge.service.publishing import store
from zeek_bridge.store import labels
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.leads import NewLeads

KEPT_DAYS = 7  # Of each sensor's daily counts, which are then final.
NO_NEWS = News([], pl.DataFrame(), [], [], {})


class _Packed(NamedTuple):
    sensor: str
    log_time: float
    incidents: list[Incident]
    leads: list[Finding]
    days: list[dict[str, int]]
    allowed: dict[int, int]


@dataclass(frozen=True)
class IncidentBatch:
    """Its figures are totals, so taking it twice is harmless."""

    FOLDER: ClassVar[str] = "incidents"

    sensor: str
    log_time: float
    news: News  # Its `outgoing` goes to Kafka, and is not packed.
    leads: list[Finding]

    def packed(self) -> tuple[str, bytes]:
        """Its file's name and content."""
        news = self.news
        text = plain.dumps(
            _Packed(self.sensor, self.log_time, news.incidents, self.leads, news.days, news.allowed)
        )
        bundle = bundles.pack(
            {"json": text.encode()} | ({"samples": news.samples} if len(news.samples) else {})
        )
        return f"{max(self.log_time, 0):016.3f}-{hashlib.sha256(text.encode()).hexdigest()[:16]}.zip", bundle

    @classmethod
    def unpack(cls, bundle: bytes) -> Self:
        state = bundles.unpack(bundle)
        sensor, log_time, incidents, leads, days, allowed = plain.loads(state["json"], _Packed)
        samples = state.get("samples", NO_NEWS.samples)
        return cls(sensor, log_time, News(incidents, samples, [], days, allowed), leads)


def take_incidents(folder: StateFolder, location: str) -> None:
    """It needs only the database, so another command may hold the state meanwhile."""
    batches, leads = BatchFolder(location, IncidentBatch.FOLDER), NewLeads()
    for name in batches.names():
        if batch := batches.read(name, IncidentBatch.unpack):
            with folder.transaction() as db:
                coverage = labels.coverage(db)  # A label may be newer than what the scorer knew.
                for incident in batch.news.incidents:
                    coverage.mark_all(incident)
                store(db, _with_all_sensors(folder, batch))
            leads.add(batch.leads)
            leads.save(folder)
        batches.remove(name)


def _with_all_sensors(folder: StateFolder, batch: IncidentBatch) -> News:
    """Each scorer counts for its own sensor, while the state holds the sums."""
    totals, news = folder.get("sensor_totals", {}), batch.news
    own = totals.setdefault(batch.sensor, {"allowed": {}, "days": {}})
    own["allowed"] |= {str(id): flows for id, flows in news.allowed.items()}
    own["days"] = dict(list((own["days"] | {str(day["day"]): day for day in news.days}).items())[-KEPT_DAYS:])
    folder.put("sensor_totals", totals)

    def of_day(day: int, count: str) -> int:
        return sum(each["days"].get(str(day), {}).get(count, 0) for each in totals.values())

    return replace(
        news,
        allowed={id: sum(each["allowed"].get(str(id), 0) for each in totals.values()) for id in news.allowed},
        days=[day | {count: of_day(day["day"], count) for count in ("opened", "kept")} for day in news.days],
    )

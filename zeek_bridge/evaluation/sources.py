"""What an evaluation runs on, as one stream of steps whatever its origin."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from zeek_bridge.clock import Clock
from zeek_bridge.errors import UserError
from zeek_bridge.evaluation.labelled import (
    TRAINING_SHARE,
    Labelled,
    balanced_split,
    labelled_conn_logs,
    read_netflow,
)
from zeek_bridge.evaluation.teacher import Drawing, Teacher
from zeek_bridge.evaluation.traffic import Chunk, World
from zeek_bridge.evaluation.truth import read_truth
from zeek_bridge.features.addresses import Network
from zeek_bridge.features.observer import Observations, Observer
from zeek_bridge.logs.schema import ACTIVITY, ALERTS, Details, EveBatch, Source
from zeek_bridge.logs.sources import conn_logs, eve_logs
from zeek_bridge.service.match import match_logs
from zeek_bridge.settings import Settings


class Step(NamedTuple):
    """A batch of flows, and the EVE records and details to be given before it."""

    flows: Observations
    times: np.ndarray  # The logs' clock at each flow's arrival.
    truth: pl.DataFrame  # Row for row with the flows.
    eve: EveBatch
    details: Sequence[Details] = ()


@dataclass(frozen=True)
class Traffic:
    name: str
    steps: Iterable[Step]  # Good for one pass, unless `held`.
    notes: list[str] = field(default_factory=list)  # Complete once the steps have been gone through.
    flows: int | None = None  # About how many there are, where that is known beforehand.
    timed: bool = True  # False if the times are made up.
    teacher: Teacher | None = None

    def held(self) -> "Traffic":
        """Read and observed once, and kept in memory for many runs."""
        steps = list(self.steps)
        return replace(self, steps=steps, flows=sum(len(step.flows) for step in steps))

    def taught_by(self, teacher: Teacher) -> "Traffic":
        """With the teacher's alerts in place of any others."""

        def redrawn() -> Iterator[Step]:
            drawing = Drawing(teacher)
            for step in self.steps:
                truth, alerts = drawing.draw(step.flows.flows, step.truth)
                yield step._replace(truth=truth, eve=EveBatch(alerts))

        return replace(self, steps=redrawn(), teacher=teacher)

    def after_warm_up(self, warm_up_s: float) -> "Traffic":
        """With the first flows left unscored."""

        def marked() -> Iterator[Step]:
            until = None
            for step in self.steps:
                until = step.times[0] + warm_up_s if until is None else until
                warm = pl.Series(step.times >= until).cast(pl.Int8)
                yield step._replace(truth=step.truth.with_columns(pl.col("scored") * warm))

        return replace(self, steps=marked())


def from_logs(settings: Settings, truth_file: Path) -> Traffic:
    """The settings' Zeek and EVE logs, and a truth file."""
    truth, notes = read_truth(truth_file), list[str]()

    def chunks() -> Iterator[Chunk]:
        alerted = None if truth.tells_alerted or not settings.eve else _alerted_uids(settings)
        seen, unlisted, bad_lines = np.zeros(len(truth), np.bool_), 0, 0
        with (
            closing(conn_logs(settings.zeek, {}, follow=False)) as zeek,
            closing(eve_logs(settings.eve, {}, follow=False)) as eve,
        ):
            events = _EveReader(eve)
            while batch := zeek.read():
                flows, bad_lines = batch.flows, bad_lines + batch.bad_lines
                places, rows = truth.places(flows["uid"]), truth.of(flows["uid"])
                seen[places.drop_nulls().to_numpy()], unlisted = True, unlisted + places.null_count()
                if alerted is not None:
                    rows = rows.with_columns(alerted=pl.col("uid").is_in(alerted).cast(pl.Int8))
                latest = flows.select((pl.col("ts") + pl.col("duration").fill_null(0)).max()).item()
                alerts, activity = events.until(latest or -np.inf)
                yield Chunk(flows, rows, pl.concat([alerts, batch.alerts]), activity, batch.details)
        if not seen.any():
            raise UserError(f"no uid of the truth file {truth_file} is in the conn logs")
        _note(notes, np.count_nonzero(~seen), "flows of the truth file are not in the logs, and are left out")
        _note(notes, unlisted, "flows are not in the truth file, and are not scored")
        _note(notes, bad_lines + events.bad_lines, "bad lines were skipped")

    return Traffic(
        truth_file.resolve().parent.name, _observed(chunks(), settings.local_nets), notes, len(truth)
    )


def from_labelled_logs(patterns: Sequence[str]) -> Traffic:
    """Labelled conn logs. They need a teacher."""
    notes: list[str] = []
    name = ", ".join(Path(pattern).name for pattern in patterns)
    return Traffic(name, _observed(_without_alerts(labelled_conn_logs(patterns), notes)), notes)


def from_netflow(path: Path, seed: int = 0) -> Traffic:
    """NetFlow v2 CSV, which needs a teacher."""
    split = balanced_split(read_netflow(path), seed)
    notes = [
        f"NetFlow has no times. Of {len(split.flows):,} flows, half of them attacks,"
        f" {TRAINING_SHARE:.0%} teach and the rest are scored, without context."
    ]
    return Traffic(
        path.name, _observed(_without_alerts([split], notes)), notes, len(split.flows), timed=False
    )


def from_world(name: str, world: World, flows: int | None = None) -> Traffic:
    return Traffic(name, _observed(world), ["The traffic and its alerts are generated."], flows)


def _observed(chunks: Iterable[Chunk], local_nets: Sequence[Network] = ()) -> Iterator[Step]:
    observer, clock, unsent = Observer(local_nets), Clock(), list[Chunk]()
    for chunk in chunks:
        unsent.append(chunk)
        for flows in observer.observe_all(chunk.flows):  # One sensor, so one part or none.
            eve = EveBatch(pl.concat(c.alerts for c in unsent), pl.concat(c.activity for c in unsent))
            details, unsent = [c.details for c in unsent], []
            yield Step(flows, clock.advance(flows.end), chunk.truth, eve, details)


def _without_alerts(batches: Iterable[Labelled], notes: list[str]) -> Iterator[Chunk]:
    bad_lines = 0
    for batch in batches:
        bad_lines += batch.bad_lines
        yield Chunk(batch.flows, batch.truth, ALERTS.to_frame(), ACTIVITY.to_frame())
    _note(notes, bad_lines, "bad lines were skipped")


def _alerted_uids(settings: Settings) -> pl.Series:
    return pl.concat(part.filter("teaches")["uid"] for part in match_logs(settings)[0]).drop_nulls().implode()


def _note(notes: list[str], count: int | np.integer, what: str) -> None:
    if count:
        notes.append(f"{count:,} {what}.")


class _EveReader:
    """Reads in the caller's thread, unlike `Feed`, so that parsing is never billed to an update."""

    def __init__(self, source: Source[EveBatch]) -> None:
        self._read: Callable[[], EveBatch | None] = source.read
        self._reached = -np.inf
        self.bad_lines = 0

    def until(self, time: float) -> tuple[pl.DataFrame, pl.DataFrame]:
        """The ALERTS and ACTIVITY up to that time, and some later ones."""
        batches = [EveBatch(ALERTS.to_frame())]
        while self._reached <= time and (batch := self._read()):
            batches.append(batch)
            self.bad_lines += batch.bad_lines
            if len(times := pl.concat([batch.alerts["ts"], batch.activity["ts"]])):
                self._reached = float(np.median(times.to_numpy()))  # Proof against an absurd time.
        return pl.concat(b.alerts for b in batches), pl.concat(b.activity for b in batches)

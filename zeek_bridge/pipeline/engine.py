"""Several sensors and the trainer that they share, as one machine runs them. It touches no files."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from math import inf
from typing import Any

import polars as pl

from zeek_bridge.clock import STEP_AHEAD_S, STEP_BACK_S
from zeek_bridge.features.context import SLOTS
from zeek_bridge.features.observer import MAX_SENSORS, OBSERVED, Described, Describer, Observations
from zeek_bridge.incidents.tracker import Tracker
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import Details, EveBatch
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.pipeline.records import Journal, Period, PeriodCounts, Update
from zeek_bridge.pipeline.sensor import Meter, OnLeads, Sensor, Shared, Stretch
from zeek_bridge.pipeline.trainer import Trainer
from zeek_bridge.settings import Settings
from zeek_bridge.state import State, Stateful, restore_all, save_all

FULL_SENSORS = 4  # More sensors than this share the memory that so many would take for their context.


class Engine:
    def __init__(
        self, settings: Settings, policy: Policy, meter: Meter = nullcontext, on_leads: OnLeads = len
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.tracker = Tracker(settings.daily_budget)
        self.trainer = Trainer(settings, self.counts)
        self.live = False  # Whether to score on with the old model while an update runs, or wait for it.
        self._shared = Shared(settings, policy, self.tracker, self.counts, meter, on_leads)
        self._sensors: dict[str, Sensor] = {}  # The one that has been silent longest comes first.
        self._archives: dict[str, Sensor] = {}
        self._archives_end: dict[str, float] = {}
        self._journal = Journal()
        self._counted = PeriodCounts(-1.0, {}, 0)  # The totals when the latest period ended.

    @property
    def settings(self) -> Settings:
        return self._shared.settings

    @property
    def policy(self) -> Policy:
        return self._shared.policy

    def configure(self, settings: Settings, policy: Policy) -> None:
        """Goes on under other settings, with the same method."""
        self._shared.settings, self._shared.policy, self.trainer.settings = settings, policy, settings
        self.tracker.daily_budget = settings.daily_budget

    def _parts(self) -> dict[str, Stateful]:
        return {"incidents": self.tracker, "trainer": self.trainer}

    def saved(self) -> State:
        """Holds until the next batch."""
        sensors = enumerate(self._sensors.values())  # By number, since a name may be any text.
        return save_all(self._parts()) | {
            "sensors": {str(number): {"name": sensor.name, **sensor.saved()} for number, sensor in sensors},
            "counts": dict(self.counts),
            "counted": asdict(self._counted),
        }

    def restore(self, state: State) -> None:
        restore_all(self._parts(), state)
        for saved in state["sensors"].values():
            self._sensor(saved["name"]).restore(saved)
        self.counts.update(state["counts"])
        self._counted = PeriodCounts(**state["counted"])

    def expect_archives(self, wall_time: float) -> None:
        """From now on, records that are far older than their sensor's clock is now are of an archive.

        An archive is scored and learned from by a sensor of its own, which is not saved. So it moves no
        clock, and its incidents are stored and not sent. A clock that is ahead of `wall_time` is just wrong.
        """
        clocks = {name: sensor.so_far().end for name, sensor in self._sensors.items()}
        self._archives_end = {
            name: now - STEP_BACK_S for name, now in clocks.items() if now <= wall_time + STEP_AHEAD_S
        }

    def add_eve(self, batch: EveBatch) -> None:
        for sensor, frames in self._routed(alerts=batch.alerts, activity=batch.activity):
            with self._turn_of(sensor):
                sensor.add_eve(EveBatch(frames["alerts"], frames["activity"]))

    def add_details(self, details: Details) -> None:
        for sensor, frames in self._routed(**details.by_log()):
            sensor.add_details(Details(**frames))

    def add_flows(self, flows: Described | Observations) -> Iterator[tuple[Observations, Scores]]:
        """Scores one sensor's flows, stopping for each update among them. Must be iterated to its end.

        Observations have their context already, as when several engines are compared on the same flows.
        """
        name = flows.flows.item(0, "sensor")
        if isinstance(flows, Observations):
            yield from self._score(self._sensor(name), flows)
        elif (is_old := flows.arrays.end < self._archives_end.get(name, -inf)).any():
            self.counts.update(flows_archived=int(is_old.sum()))
            for sensor, rows in ((self._archive(name), is_old), (self._sensor(name), ~is_old)):
                for part in [flows] if rows.all() else Describer().describe(flows.flows.filter(rows)):
                    yield from self._score(sensor, sensor.observe(part))
        else:
            yield from self._score(sensor := self._sensor(name), sensor.observe(flows))

    def settle(self) -> None:
        """For the end of finished logs, after which no flow will move a clock."""
        for sensor in (*self._sensors.values(), *self._archives.values()):
            with self._turn_of(sensor):
                sensor.settle(self.trainer.model())
        for sensor in self._archives.values():  # No more alerts will come for their flows.
            with self._turn_of(sensor):
                self._match_late_alerts(sensor)
            end = self._archives_end[sensor.name] + self.settings.label_delay
            period = replace(sensor.so_far(), end=end, silent_since=None)
            self.trainer.close_period(period, self.log_time() or period.end)
        self._archives.clear()
        self.tracker.flush()

    def update(self, *, afresh: bool = False, always: bool = False) -> Callable[[], Update]:
        """Starts learning from what is due by now. The returned function waits for the outcome."""
        for sensor in self._sensors.values():
            self._match_late_alerts(sensor)
        self.trainer.mature([sensor.so_far() for sensor in self._sensors.values()])
        return self.trainer.update(self.log_time() or 0.0, afresh=afresh, always=always)

    def drop_alerts(self, condition: pl.Expr) -> None:
        """Keeps some WAITING alerts from ever becoming labels."""
        for sensor in self._sensors.values():
            sensor.drop_alerts(condition)

    def recent_flows(self) -> pl.DataFrame:
        """Each sensor's latest flows, as OBSERVED."""
        return pl.concat([OBSERVED.to_frame(), *(each.recent_flows() for each in self._sensors.values())])

    def take_journal(self) -> Journal:
        """What has happened since the last call. Waits for a running update."""
        taken, self._journal = self._journal, Journal()
        taken.extend(self.trainer.take_journal())
        return taken

    def clocks(self) -> dict[str, float]:
        """The time of each sensor that has had a flow."""
        return {period.sensor: period.end for period in self._progress() if period.end >= 0}

    def log_time(self) -> float | None:
        """The latest time on any sensor's clock."""
        return max(self.clocks().values(), default=None)

    def summary(self) -> dict[str, Any]:
        """The figures that `status` shows."""
        progress = self._progress()
        outages = [span for period in progress for span in period.outages]
        return {
            "alerts_matched": 0,
            **self.counts,
            **self.trainer.summary(),
            "this_period": {name: n - self._counted.counts.get(name, 0) for name, n in self.counts.items()},
            "sensors": (sensors := [self._sensors[name].summary() for name in sorted(self._sensors)]),
            "local_nets": list(dict.fromkeys(net for sensor in sensors for net in sensor["local_nets"])),
            "records_read": records_read(self.counts),
            "log_time": self.log_time(),
            "label_delay_s": self.settings.label_delay,
            "suricata_silent": any(period.silent_since is not None for period in progress),
            "outages": len(outages),
            "outage_s": sum(stop - start for start, stop in outages),
            "last_outage_end": max((stop for _, stop in outages), default=None),
        }

    def _progress(self) -> list[Period]:
        """Of the sensors here or, if the flows are scored elsewhere, of those that the trainer hears from."""
        return [sensor.so_far() for sensor in self._sensors.values()] or self.trainer.latest_periods()

    def _score(self, sensor: Sensor, flows: Observations) -> Iterator[tuple[Observations, Scores]]:
        left = len(flows)
        for stretch in sensor.stretches(flows):
            left -= len(stretch.flows)
            with self._turn_of(sensor):
                with self._shared.meter():
                    if sensor.ends_period(stretch):
                        self._close_period(sensor, stretch)
                    model = self.trainer.model(wait=not self.live or left > 0)
                scores = sensor.score(stretch, model)
            yield stretch.flows, scores

    def _close_period(self, sensor: Sensor, following: Stretch) -> None:
        self._match_late_alerts(sensor)
        period, model = sensor.close_period(following), self.trainer.model()
        if period.end != self._counted.end:  # Sensors whose clocks agree share one record.
            counts, version = self.counts - Counter(self._counted.counts), model.version if model else 0
            self._journal.periods.append(PeriodCounts(period.end, counts, version))
            self._counted = PeriodCounts(period.end, dict(self.counts), version)
        if self._is_archive(sensor):
            period = replace(period, traffic_s=0.0, jumped_back=False)  # The past ages nothing.
        others = (other.so_far().end for other in self._sensors.values() if other is not sensor)
        self.trainer.close_period(period, max([period.end, *others]))

    def _match_late_alerts(self, sensor: Sensor) -> None:
        sensor.match_late_alerts(self.trainer.sample)
        self.trainer.add(sensor.take_evidence())

    @contextmanager
    def _turn_of(self, sensor: Sensor) -> Iterator[None]:
        """Around any work of a sensor that may give incidents or evidence."""
        self.tracker.sending = not self._is_archive(sensor)
        yield
        self.tracker.sending = True
        with self._shared.meter():
            self.trainer.add(sensor.take_evidence())

    def _routed(self, **frames: pl.DataFrame) -> Iterator[tuple[Sensor, dict[str, pl.DataFrame]]]:
        """Each sensor with its share of these frames, which have a `sensor` and a `ts`."""
        columns = [frame["sensor"] for frame in frames.values() if len(frame)]
        names = pl.concat(columns).unique(maintain_order=True).to_list() if columns else []
        for name in names:
            own = frames if len(names) == 1 else _filtered(frames, pl.col("sensor") == name)
            if name in self._archives_end:
                is_old = pl.col("ts") < self._archives_end[name]
                if any((rows["ts"] < self._archives_end[name]).any() for rows in own.values()):
                    yield self._archive(name), _filtered(own, is_old)
                    own = _filtered(own, ~is_old)
            yield self._sensor(name), own

    def _archive(self, name: str) -> Sensor:
        if name not in self._archives:
            self._archives[name] = Sensor(name, self._shared)
        return self._archives[name]

    def _is_archive(self, sensor: Sensor) -> bool:
        return self._archives.get(sensor.name) is sensor

    def _sensor(self, name: str) -> Sensor:
        is_new = name not in self._sensors
        if is_new and len(self._sensors) >= MAX_SENSORS:
            del self._sensors[next(iter(self._sensors))]
        self._sensors[name] = Sensor(name, self._shared) if is_new else self._sensors.pop(name)
        if is_new:
            for sensor in self._sensors.values():
                sensor.limit_context(SLOTS >> ((len(self._sensors) - 1) // FULL_SENSORS).bit_length())
        return self._sensors[name]


def records_read(counts: Counter[str]) -> dict[str, int]:
    """The number of rows from each kind of Zeek log that gave any."""
    read = {"conn": counts["flows_read"]} | {
        log: counts[f"{log}_read"] for log in (*Details().by_log(), "intel")
    }
    return {log: count for log, count in read.items() if count}


def _filtered(frames: dict[str, pl.DataFrame], condition: pl.Expr) -> dict[str, pl.DataFrame]:
    return {key: rows.filter(condition) if len(rows) else rows for key, rows in frames.items()}

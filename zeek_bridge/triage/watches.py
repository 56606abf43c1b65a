"""Follows the channels in a scan of the archives, for `hunt` and `rescan`."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
import polars as pl

from zeek_bridge.channels.descriptions import Labelled
from zeek_bridge.channels.records import IsLocal
from zeek_bridge.channels.watch import ChannelWatch
from zeek_bridge.clock import Clock
from zeek_bridge.features.direction import LocalNetworks
from zeek_bridge.features.scan import Scan, Scanned
from zeek_bridge.logs.schema import Details

W = TypeVar("W", bound=ChannelWatch)

_NO_MATCHES = pl.DataFrame()


class Watches(Generic[W]):
    """One for each sensor, with the clock and the local networks that it needs."""

    def __init__(self, scan: Scan, new_watch: Callable[[IsLocal], W]) -> None:
        self._local_nets, self._new_watch = scan.local_nets, new_watch
        self._watches: dict[str, W] = {}
        self._clocks: defaultdict[str, Clock] = defaultdict(Clock)
        self._networks: defaultdict[str, LocalNetworks] = defaultdict(LocalNetworks)

    def all(self) -> list[W]:
        return list(self._watches.values())

    def add(self, batch: Scanned, matches: pl.DataFrame = _NO_MATCHES) -> None:
        by_sensor = {flows.flows.item(0, "sensor"): flows for flows in batch.flows}
        logs = batch.details.by_log()
        if names := {name for rows in logs.values() if len(rows) for name in rows["sensor"].unique()}:
            for name, flows in by_sensor.items():
                self._networks[name].note_own(flows.flows, flows.features)
        for name in names:
            own = logs if len(names) == 1 else {log: rows.filter(sensor=name) for log, rows in logs.items()}
            self._of(name).add_details(Details(**own))
        for name, flows in by_sensor.items():
            times = self._clocks[name].advance(flows.end)
            self._of(name).add_flows(flows, times, np.zeros(len(flows), np.uint8), matches)

    def settle(self) -> None:
        for watch in self.all():
            watch.settle()

    def take_labelled(self) -> list[Labelled]:
        return [each for watch in self.all() for each in watch.take_judged().labelled]

    def _of(self, name: str) -> W:
        if name not in self._watches:
            networks = self._networks[name]
            self._watches[name] = self._new_watch(lambda hosts: networks.contain(hosts, self._local_nets))
        return self._watches[name]

"""One pass over finished or archived logs, with no state and no learning."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import polars as pl

from zeek_bridge.features.addresses import Network
from zeek_bridge.features.observer import Observations, Observer
from zeek_bridge.logs.schema import Details
from zeek_bridge.logs.sources import flow_logs

OnProgress = Callable[[int, int], None]  # Flows read so far, and bytes still to read.


class Scanned(NamedTuple):
    details: Details  # They come no later than their flows.
    flows: list[Observations]  # One for each sensor among them, with the context of the flows before.
    alerts: pl.DataFrame  # ALERTS of the intel log or, where the flows are EVE's own, of EVE.


class Scan:
    """The flows of `zeek`, and of `eve` for each sensor that has no Zeek. Each iteration reads them afresh.

    With `live`, these are a running sensor's logs: their rotated and archived forms are read too, and the
    scan ends once it has caught up.
    """

    def __init__(
        self,
        zeek: Sequence[str],
        eve: Sequence[str] = (),
        *,
        live: bool = False,
        details: bool = True,
        local_nets: Sequence[Network] = (),
        on_progress: OnProgress | None = None,
    ) -> None:
        self._zeek, self._eve, self._live, self._details = zeek, eve, live, details
        self._local_nets, self._on_progress = local_nets, on_progress
        self.flows_read = self.bad_lines = 0

    def __iter__(self) -> Iterator[Scanned]:
        observer = Observer(self._local_nets)
        with closing(flow_logs(self._zeek, self._eve, follow=self._live, details=self._details)) as logs:
            while batch := logs.read():
                self.flows_read += len(batch.flows)
                self.bad_lines += batch.bad_lines
                yield Scanned(batch.details, observer.observe_all(batch.flows), batch.alerts)
                backlog = logs.backlog_bytes()
                if self._on_progress:
                    self._on_progress(self.flows_read, backlog)
                if self._live and not backlog:  # A live log has no end.
                    return

    def flows(self) -> Iterator[Observations]:
        return (flows for batch in self for flows in batch.flows)

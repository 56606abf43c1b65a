"""One pass over finished or archived logs, with no state and no learning."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import NamedTuple

import polars as pl

from zeek_bridge.features.addresses import Network
from zeek_bridge.features.observer import Described, Observations, Observer
from zeek_bridge.logs.schema import Details, FlowBatch
from zeek_bridge.logs.sources import flow_logs

OnProgress = Callable[[int, int], None]  # Flows read so far, and bytes still to read.


class Scanned(NamedTuple):
    details: Details  # They come no later than their flows.
    flows: list[Observations]  # One for each sensor among them, with the context of the flows before.
    alerts: pl.DataFrame  # ALERTS of the intel log or, where the flows are EVE's own, of EVE.


class Scan:
    """The flows of `zeek`, and of `eve` for each sensor that has no Zeek. Each iteration reads them afresh.

    With `live`, these are a running sensor's logs: their rotated and archived forms are read too, and the
    scan ends once it has caught up. Channels need no `context`, which only the flow model reads.
    """

    def __init__(
        self,
        zeek: Sequence[str],
        eve: Sequence[str] = (),
        *,
        live: bool = False,
        context: bool = True,
        local_nets: Sequence[Network] = (),
        on_progress: OnProgress | None = None,
    ) -> None:
        self._zeek, self._eve, self._live, self._context = zeek, eve, live, context
        self.local_nets, self._on_progress = local_nets, on_progress
        self.flows_read = self.bad_lines = 0  # In the latest iteration.

    def __iter__(self) -> Iterator[Scanned]:
        """Reads and parses one batch ahead."""
        observer, self.flows_read, self.bad_lines = Observer(self.local_nets, context=self._context), 0, 0
        source = flow_logs(self._zeek, self._eve, follow=self._live)

        def read() -> tuple[FlowBatch, list[Described], int] | None:
            batch = source.read()
            return (batch, observer.describe(batch.flows), source.backlog_bytes()) if batch else None

        with closing(source), ThreadPoolExecutor(1, "reader") as reader:
            ahead = read()
            while ahead:
                batch, described, backlog = ahead
                # A live log has no end.
                reading = reader.submit(read) if backlog or not self._live else None
                self.flows_read += len(batch.flows)
                self.bad_lines += batch.bad_lines
                yield Scanned(batch.details, list(map(observer.observe, described)), batch.alerts)
                if self._on_progress:
                    self._on_progress(self.flows_read, backlog)
                ahead = reading.result() if reading else None

    def flows(self) -> Iterator[Observations]:
        return (flows for batch in self for flows in batch.flows)

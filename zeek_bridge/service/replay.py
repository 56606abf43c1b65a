"""Runs the pipeline over finished logs."""

import time
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.features.observer import Observations
from zeek_bridge.features.scan import OnProgress
from zeek_bridge.incidents.spreadsheet import as_text
from zeek_bridge.model.verdicts import Scores
from zeek_bridge.pipeline.engine import records_read
from zeek_bridge.service.session import OnScores, Session
from zeek_bridge.settings import Settings
from zeek_bridge.store.files import private

SAVE_EVERY_S = 120
REPORT_EVERY_S = 10  # Each report stores every incident that has changed. Rarer ones take more memory.

_THOUSANDTHS = pl.Series([f"{number / 1000:.3f}" for number in range(1001)])


def replay(
    settings: Settings, on_scores: OnScores | None = None, on_progress: OnProgress | None = None
) -> dict[str, Any]:
    """Continues the state with the settings' logs. Returns what this run added to the counters."""
    with Session.open(settings) as session, session.feed(follow=False) as feed:
        counts = session.engine.counts
        before, saved_at, reported_at = counts.copy(), time.monotonic(), time.monotonic()
        session.engine.expect_archives(time.time())
        for delivery in feed.drain():
            session.take(delivery, on_scores)
            if on_progress:
                on_progress(counts["flows_read"] - before["flows_read"], delivery.backlog_bytes)
            if time.monotonic() - saved_at > SAVE_EVERY_S:
                session.save()
                saved_at = time.monotonic()
            elif time.monotonic() - reported_at > REPORT_EVERY_S:
                session.report()
                reported_at = time.monotonic()
        session.engine.settle()
        model = session.engine.trainer.model()
        added = counts - before
        return {**added, "records_read": records_read(added), "model_version": model.version if model else 0}


def verdict_rows(flows: Observations, scores: Scores, model_version: int) -> pl.DataFrame:
    # Looking up each suspicion's text takes a sixth of the time that formatting it would.
    thousandths = np.rint(np.nan_to_num(scores.suspicion).astype(np.float64) * 1000).astype(np.uint32)
    columns = (as_text(flows.flows["uid"]), scores.named(), _THOUSANDTHS.gather(thousandths), model_version)
    return pl.DataFrame(dict(zip(VerdictFile.COLUMNS, columns, strict=True)))


class VerdictFile(ExitStack):
    """An `OnScores` that writes CSV. The file is touched only once the replay is under way."""

    COLUMNS = ("uid", "verdict", "suspicion", "model_version")

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._file: IO[bytes] | None = None

    def __call__(self, flows: Observations, scores: Scores, model_version: int) -> None:
        rows = verdict_rows(flows, scores, model_version)
        rows.write_csv(self._opened(), include_header=False)

    def __exit__(self, *failure: Any) -> bool:
        if failure[0] is None:
            self._opened()
        return bool(super().__exit__(*failure))

    def _opened(self) -> IO[bytes]:
        if self._file is None:
            try:
                self._file = self.enter_context(open(self._path, "wb", 0, opener=private))  # noqa: SIM115
            except OSError as error:
                raise UserError(f"cannot write {self._path}: {error.strerror}") from error
            self._file.write(f"{','.join(self.COLUMNS)}\n".encode())
        return self._file

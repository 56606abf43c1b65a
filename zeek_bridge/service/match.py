"""Matches alerts to flows for inspection, with no state and no learning.

Any alert may belong to any flow, so all alerts are held: as a few numbers each, with their text compressed.
"""

import io
from collections.abc import Iterable, Iterator
from contextlib import closing

import numpy as np
import polars as pl

from zeek_bridge.features.observer import KeyedFlows
from zeek_bridge.labels.matching import alert_ids, best_rows
from zeek_bridge.labels.offset import offset_between
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ALERTS, FLOWS
from zeek_bridge.logs.sources import eve_logs, flow_logs
from zeek_bridge.settings import Settings

_DETAILS = ("teaches", "rule", "ts", "src_ip", "src_port", "dest_ip", "dest_port", "proto", "signature")
_KEYS = ("connection", "alert_ts", "vlan")


class _Alerts:
    def __init__(self, batches: Iterable[pl.DataFrame]) -> None:
        self._texts: list[bytes] = []
        self._keys = pl.concat(list(map(self._packed, batches)))
        self._fits = np.full(len(self._keys), -np.inf)
        self._places = np.full(len(self._keys), -1, np.int32)  # Among the uids that have been found.
        self._uids, self._found = [_compressed(FLOWS.to_frame()[["uid"]])], 0
        self._offsets: dict[str, float] = {}  # Of each sensor's clocks.

    def match(self, rows: pl.DataFrame) -> None:
        """Takes one sensor's FLOWS."""
        flows, sensor = KeyedFlows.of(rows), rows.item(0, "sensor")
        is_candidate = self._keys["connection"].is_in(pl.Series(flows.connection).implode())
        which = is_candidate.arg_true().to_numpy()
        # The id would only tell Zeek's own hits from Suricata's, and these are all Suricata's.
        candidates = self._keys.filter(is_candidate).with_columns(fit=self._fits[which], signature_id=0)
        if candidates.is_empty():
            return
        if (measured := offset_between(candidates, [flows])) is not None:
            self._offsets[sensor] = measured
        best, fits, _ = best_rows(candidates, flows, self._offsets.get(sensor, 0.0))
        improved = best >= 0
        found, places = np.unique(best[improved], return_inverse=True)
        self._fits[which[improved]], self._places[which[improved]] = fits[improved], self._found + places
        self._uids.append(_compressed(rows[found, ["uid"]]))
        self._found += len(found)

    def parts(self) -> Iterator[pl.DataFrame]:
        """Once, when all flows have been matched."""
        del self._keys, self._fits  # To make room for the uids.
        uids, start = pl.concat(map(pl.read_parquet, self._uids)).to_series(), 0
        for text in self._texts:
            alerts = pl.read_parquet(text)
            places = pl.Series(self._places[start : (start := start + len(alerts))]).replace(-1, None)
            yield alerts.insert_column(1, uids.gather(places))

    def _packed(self, judged: pl.DataFrame) -> pl.DataFrame:
        """Keeps a batch's text, and returns its keys."""
        self._texts.append(_compressed(judged.select("signature_id", *_DETAILS)))
        return alert_ids(judged).select(_KEYS)


def _compressed(rows: pl.DataFrame) -> bytes:
    rows.write_parquet(file := io.BytesIO())
    return file.getvalue()


def match_logs(settings: Settings) -> tuple[Iterator[pl.DataFrame], int]:
    """Every alert with its flow's uid or null, in at least one part, and the count of bad lines."""
    policy, bad_lines = Policy.load(settings.policy), 0

    def judged() -> Iterator[pl.DataFrame]:
        nonlocal bad_lines
        yield policy.judge(ALERTS.to_frame())
        with closing(eve_logs(settings.eve, {}, follow=False)) as eve:
            while events := eve.read():
                bad_lines += events.bad_lines
                if len(events.alerts):
                    yield policy.judge(events.alerts)

    alerts = _Alerts(judged())
    with closing(flow_logs(settings.zeek, settings.eve, follow=False, details=False)) as logs:
        while batch := logs.read():
            bad_lines += batch.bad_lines
            if len(batch.flows):
                alerts.match(batch.flows)
            del batch  # Before the next one is read.
    return alerts.parts(), bad_lines

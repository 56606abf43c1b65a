"""Matches alerts to flows for inspection, with no state and no learning.

Any alert may belong to any flow, so all alerts are held: as a few numbers each, with their text compressed.
"""

import io
from collections.abc import Iterator
from contextlib import closing

import numpy as np
import polars as pl

from zeek_bridge.features.keys import maybe_among
from zeek_bridge.features.observer import KeyedFlows
from zeek_bridge.labels.matching import alert_ids, best_rows
from zeek_bridge.labels.offset import offset_between
from zeek_bridge.labels.policy import Policy
from zeek_bridge.logs.schema import ALERTS
from zeek_bridge.logs.sources import eve_logs, flow_logs
from zeek_bridge.settings import Settings

_DETAILS = ("teaches", "rule", "ts", "src_ip", "src_port", "dest_ip", "dest_port", "proto", "signature")
_KEYS = ("connection", "alert_ts", "vlan", "signature_id")


class _Alerts:
    """One batch of them."""

    def __init__(self, judged: pl.DataFrame) -> None:
        judged.select("signature_id", *_DETAILS).write_parquet(text := io.BytesIO())
        self._text = text.getvalue()
        self._keys = alert_ids(judged).select(_KEYS)
        self._fits = np.full(len(judged), -np.inf)
        self._places = np.full(len(judged), -1, np.int32)  # Among the uids that have been found.

    def candidates(self, flows: KeyedFlows) -> pl.DataFrame:
        """Those that these flows might match, each with its `index`."""
        rows = maybe_among(self._keys["connection"].to_numpy(), flows.connection)
        return self._keys[rows].with_columns(index=rows, fit=self._fits[rows])

    def match(self, candidates: pl.DataFrame, flows: KeyedFlows, offset_s: float, found: int) -> pl.Series:
        """Returns the uids of the flows that are now the best, which follow the `found` earlier ones."""
        rows, fits, _ = best_rows(candidates, flows, offset_s)
        improved = candidates["index"].to_numpy()[rows >= 0]
        best, places = np.unique(rows[rows >= 0], return_inverse=True)
        self._fits[improved], self._places[improved] = fits[rows >= 0], found + places
        return flows.flows["uid"].gather(best) + ""  # A copy, which lets the batch's text go.

    def rows(self, uids: pl.Series) -> pl.DataFrame:
        places = pl.Series(self._places).replace(-1, None)
        return pl.read_parquet(self._text).insert_column(1, uids.gather(places))


def match_logs(settings: Settings) -> tuple[Iterator[pl.DataFrame], int]:
    """Every alert with its flow's uid or null, in at least one part, and the count of bad lines."""
    policy, bad_lines = Policy.load(settings.policy), 0
    parts = [_Alerts(policy.judge(ALERTS.to_frame()))]
    with closing(eve_logs(settings.eve, {}, follow=False)) as eve:
        while events := eve.read():
            parts += [_Alerts(policy.judge(events.alerts))] if len(events.alerts) else []
            bad_lines += events.bad_lines
    uids, offsets = pl.Series("uid", [], pl.String), dict[str, float]()
    with closing(flow_logs(settings.zeek, settings.eve, follow=False, details=False)) as logs:
        while batch := logs.read():
            bad_lines += batch.bad_lines
            _match_batch(batch.flows, parts, offsets, uids)
            del batch  # Before the next one is read.
    return (part.rows(uids) for part in parts), bad_lines


def _match_batch(
    rows: pl.DataFrame, parts: list[_Alerts], offsets: dict[str, float], uids: pl.Series
) -> None:
    """Takes one sensor's FLOWS. Renews that sensor's clock offset, and appends to `uids`."""
    if rows.is_empty():
        return
    flows, sensor = KeyedFlows.of(rows), rows.item(0, "sensor")
    for part in parts:
        if len(candidates := part.candidates(flows)):
            if (measured := offset_between(candidates, [flows])) is not None:
                offsets[sensor] = measured
            uids.append(part.match(candidates, flows, offsets.get(sensor, 0.0), len(uids)))

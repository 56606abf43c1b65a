"""A simulated Suricata, which draws alerts from the truth."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import polars as pl

from zeek_bridge.logs.schema import ALERTS, filled

WINDOW_S = 600
REMEMBERED_WINDOWS = 500_000

_SIGNATURE = {
    "signature_id": pl.lit(9_200_000),
    "signature": pl.lit("SIM MALWARE Simulated teacher"),
    "category": pl.lit("A Network Trojan was detected"),
    "metadata": pl.lit(["signature_severity=Major"]),
}


class Threshold(StrEnum):
    NONE = "none"
    SOURCE = "source"
    PAIR = "pair"


@dataclass(frozen=True)
class Teacher:
    """One rule for all families. Its draws depend on the seed and the flows, not on where batches are cut."""

    coverage: float = 0.3  # The share of attacking addresses or, with a threshold, of ten-minute windows.
    threshold: Threshold = Threshold.NONE
    stray_rate: float = 0.001  # The share of normal flows that the same rule hits.
    delay_s: float = 0.0
    seed: int = 0

    def __str__(self) -> str:
        reach = (
            f"every flow of {self.coverage:.0%} of attacking addresses"
            if self.threshold == Threshold.NONE
            else f"one attack flow per {self.threshold} in ten minutes, {self.coverage:.0%} of the time"
        )
        late = f", {self.delay_s:,.0f} s late" if self.delay_s else ""
        return f"{reach}, and {self.stray_rate * 100:.3g}% of normal flows{late} (seed {self.seed})"


class Drawing:
    """One pass of a teacher over flows in time order."""

    def __init__(self, teacher: Teacher) -> None:
        self._teacher = teacher
        self._spent = pl.Series(dtype=pl.UInt64)  # Windows that have had their alert.

    def draw(self, flows: pl.DataFrame, truth: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Takes FLOWS and TRUTH. Gives the truth with `alerted` redrawn, and the ALERTS."""
        teacher = self._teacher
        attacks = (truth["label"] == "attack").arg_true().to_numpy()
        alerted = (truth["label"] == "normal").to_numpy() & self._by_lot(flows["uid"], teacher.stray_rate)
        alerted[attacks[self._covered(flows[attacks])]] = True
        alerts = flows.filter(alerted).with_columns(
            ts=pl.col("ts") + teacher.delay_s,
            src_ip="orig_h",
            src_port="orig_p",
            dest_ip="resp_h",
            dest_port="resp_p",
            **_SIGNATURE,
        )
        redrawn = truth.with_columns(alerted=alerted.astype(np.int8))
        return redrawn, filled(alerts, ALERTS).sort("ts", maintain_order=True)

    def _covered(self, attacks: pl.DataFrame) -> np.ndarray:
        teacher = self._teacher
        if teacher.threshold == Threshold.NONE:
            return self._by_lot(attacks["orig_h"], teacher.coverage)
        hosts = ["orig_h", "resp_h"] if teacher.threshold == Threshold.PAIR else ["orig_h"]
        windows = attacks.select(*hosts, pl.col("ts") // WINDOW_S).hash_rows()
        hit = windows.is_first_distinct() & ~windows.is_in(self._spent.implode())
        hit &= pl.Series(self._by_lot(windows, teacher.coverage))
        self._spent = pl.concat([self._spent, windows.filter(hit)], rechunk=True).tail(REMEMBERED_WINDOWS)
        return hit.to_numpy()

    def _by_lot(self, keys: pl.Series, share: float) -> np.ndarray:
        return by_lot(keys, share, self._teacher.seed)


def by_lot(keys: pl.Series, share: float, seed: int) -> np.ndarray:
    """Chooses about `share` of the distinct keys. A larger share includes a smaller one's."""
    salt = np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    lots = pl.Series(keys.hash().to_numpy() ^ salt).hash().to_numpy() >> np.uint64(11)
    return np.asarray(lots < share * 2.0**53)

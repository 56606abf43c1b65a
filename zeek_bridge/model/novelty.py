"""Stages that reject the verdicts on flows unlike anything that the pool has learned from."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.keys import Keys
from zeek_bridge.features.table import FLOW_WIDTH, INDEX, Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.distance import first_near
from zeek_bridge.model.stage import Judgement
from zeek_bridge.model.trees import TreeSum, is_array
from zeek_bridge.model.verdicts import ATTACK, NORMAL, REJECTED, Scores

BEHAVIOUR_CELLS = 1 << 16
_LOCAL_ORIG, _LOCAL_RESP, _HTTP, _TLS = (INDEX[name] for name in ("local_orig", "local_resp", "http", "tls"))


def behaviour_cells(behaviours: Keys) -> NDArray[np.int64]:
    """Where each behaviour stands in a table of fixed size."""
    return behaviours.view(np.int64) & (BEHAVIOUR_CELLS - 1)


@dataclass(frozen=True)
class NoveltyCheck:
    """ATTACK stands within the radius of a known attack, and NORMAL stands for a familiar behaviour."""

    name: ClassVar[str] = "novelty"

    known_attacks: Codes
    radii: NDArray[np.int32]
    inbound_radii: NDArray[np.int32]  # For flows from outside, other than web visits.
    familiar: NDArray[np.bool_]  # By behaviour cell.

    def apply(self, judgement: Judgement) -> None:
        cells = behaviour_cells(judgement.behaviours)
        radii = np.stack([self.radii, self.inbound_radii])
        _reject_novel(judgement.codes, cells, self.known_attacks, radii, self.familiar, judgement.scores)

    def is_sound(self) -> bool:
        return (
            is_array(self.known_attacks, np.uint16, len(self.radii), FLOW_WIDTH)
            and is_array(self.radii, np.int32, len(self.radii))
            and is_array(self.inbound_radii, np.int32, len(self.radii))
            and is_array(self.familiar, np.bool_, BEHAVIOUR_CELLS)
        )


@dataclass(frozen=True)
class OutlierCheck:
    """One verdict stands only where the margin of that class's outlier detector is not negative."""

    name: ClassVar[str] = "outlier"

    verdict: int
    detector: TreeSum

    def apply(self, judgement: Judgement) -> None:
        verdicts, _, novel = judgement.scores
        judged = np.flatnonzero(verdicts == self.verdict)
        outliers = judged[self.detector.margins(judgement.codes[judged]) < 0]
        verdicts[outliers], novel[outliers] = REJECTED, True

    def is_sound(self) -> bool:
        return self.verdict in (NORMAL, ATTACK) and self.detector.is_sound()


@njit(cache=True, nogil=True)
def _reject_novel(
    codes: Codes,
    cells: NDArray[np.int64],
    known_attacks: Codes,
    radii: NDArray[np.int32],
    familiar: NDArray[np.bool_],
    scores: Scores,
) -> None:
    verdicts, _, novel = scores
    for i in range(len(codes)):
        if verdicts[i] == ATTACK:
            is_web = codes[i, _HTTP] > 0 or codes[i, _TLS] > 0
            inbound = np.int64(codes[i, _LOCAL_ORIG] < codes[i, _LOCAL_RESP] and not is_web)
            novel[i] = first_near(codes, i, known_attacks, radii[inbound], 0, len(known_attacks)) < 0
        else:
            novel[i] = not familiar[cells[i]]
        if novel[i]:
            verdicts[i] = REJECTED

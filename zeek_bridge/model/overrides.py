"""The stage in which single flows settle the verdict of flows very like them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import DOUBLING, FLOW_WIDTH, Codes
from zeek_bridge.kernels import njit
from zeek_bridge.model.distance import PORT, first_near
from zeek_bridge.model.stage import Judgement
from zeek_bridge.model.trees import is_array
from zeek_bridge.model.verdicts import ATTACK, Scores

_PORT_CODES = 16 * DOUBLING + 1


@dataclass(frozen=True)
class Overrides:
    """A flow within the radius of one of these, and on its port, takes its verdict."""

    name: ClassVar[str] = "override"

    flows: Codes  # Ordered by port.
    radii: NDArray[np.int32]
    verdicts: NDArray[np.uint8]  # Only a model of format 1 has any but ATTACK.

    @classmethod
    def of(
        cls, flows: Codes, radii: NDArray[np.integer[Any]], verdicts: NDArray[np.integer[Any]]
    ) -> "Overrides":
        """Where two overlap, the earlier decides."""
        order = np.argsort(flows[:, PORT], kind="stable")
        return cls(
            np.ascontiguousarray(flows[order, :FLOW_WIDTH]),
            radii[order].astype(np.int32),
            verdicts[order].astype(np.uint8),
        )

    def apply(self, judgement: Judgement) -> None:
        _override(judgement.codes, self.flows, self.radii, self.verdicts, self._port_starts, judgement.scores)

    def covers(self, codes: Codes) -> NDArray[np.bool_]:
        scores = Scores.without_model(len(codes))
        _override(codes, self.flows, self.radii, self.verdicts, self._port_starts, scores)
        return ~scores.novel

    def is_sound(self) -> bool:
        count = len(self.flows)
        return (
            is_array(self.flows, np.uint16, count, FLOW_WIDTH)
            and is_array(self.radii, np.int32, count)
            and is_array(self.verdicts, np.uint8, count)
            and bool((self.verdicts <= ATTACK).all())
        )

    @cached_property
    def _port_starts(self) -> NDArray[np.int64]:
        return np.searchsorted(self.flows[:, PORT], np.arange(_PORT_CODES + 1))


@njit(cache=True, nogil=True)
def _override(
    codes: Codes,
    flows: Codes,
    radii: NDArray[np.int32],
    settled: NDArray[np.uint8],
    port_starts: NDArray[np.int64],
    scores: Scores,
) -> None:
    verdicts, suspicion, novel = scores
    for i in range(len(codes)):
        port = codes[i, PORT]
        near = first_near(codes, i, flows, radii, port_starts[port], port_starts[port + 1])
        if near >= 0:
            verdicts[i], suspicion[i], novel[i] = settled[near], settled[near] == ATTACK, False

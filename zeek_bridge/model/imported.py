"""Members trained at other sites. They never learn here; only their say changes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import Codes
from zeek_bridge.model.perceptron import Perceptron
from zeek_bridge.model.trees import TreeSum
from zeek_bridge.model.verdicts import ATTACK, NORMAL

MAX_GUESTS = 16
FIRST_SAY = 0.25  # Beside the 1 of the site's best own member.

Classifier = TreeSum | Perceptron  # Calls a flow an attack where its margin is positive.


class ImportedMember(NamedTuple):
    name: str
    classifier: Classifier
    say: float = FIRST_SAY


def say_of(guests: Sequence[ImportedMember]) -> dict[str, float]:
    return {guest.name: round(guest.say, 2) for guest in guests}


def guest_votes(guests: Sequence[ImportedMember], codes: Codes) -> NDArray[np.uint8]:
    """The verdict of each guest (rows) on each flow (columns). A guest never abstains."""
    margins = np.array([guest.classifier.margins(codes) for guest in guests])
    return np.where(margins > 0, np.uint8(ATTACK), np.uint8(NORMAL))

"""The learning method, with what its stream learners carry from one update to the next."""

import io
import logging

import joblib

from zeek_bridge.errors import UserError
from zeek_bridge.features.table import INDEX
from zeek_bridge.state import State
from zeek_bridge.training.method import Method
from zeek_bridge.training.methods import METHODS

log = logging.getLogger(__name__)


class Learners:
    """The method is loaded or made when it is first needed, for river takes long to import."""

    def __init__(self, method: str) -> None:
        if method not in METHODS:
            raise UserError(f"setting method: {method!r} is not one of {', '.join(METHODS)}")
        self._name = method
        self._method: Method | None = None
        self._pickled: bytes | None = None  # Dropped when the method is about to change.

    def have_learned(self) -> bool:
        return bool(self._method or self._pickled)

    def for_learning(self) -> Method:
        self._method, self._pickled = self._method or self._unpickled() or METHODS[self._name](), None
        return self._method

    def discard(self) -> None:
        """The next update starts over from the evidence."""
        self._method = self._pickled = None

    def saved(self) -> State:
        if self._method and not self._pickled:
            joblib.dump(self._method, file := io.BytesIO())
            self._pickled = file.getvalue()
        return {"method": self._name, "features": list(INDEX), "pickled": self._pickled}

    def restore(self, state: State) -> None:
        """Only from our own state folder, since loading a pickle runs code."""
        if (state["method"], state["features"]) == (self._name, list(INDEX)):  # They know features by place.
            self._pickled = state.get("pickled")

    def _unpickled(self) -> Method | None:
        try:
            return joblib.load(io.BytesIO(self._pickled)) if self._pickled else None
        except Exception as error:  # noqa: BLE001 (another release of river may fail in any way)
            log.warning("the stored learners cannot be loaded (%r); new ones start from the evidence", error)
            return None

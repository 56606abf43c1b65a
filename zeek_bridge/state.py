"""The one way in which a part of the pipeline gives its state to a checkpoint, and takes it back."""

from collections.abc import Mapping
from typing import Any, Protocol

# A tree. Each leaf is a JSON value, a DataFrame, bytes, or a dict that holds numpy arrays and nothing else.
# The last three become files, named by the keys that lead to them, so those keys are plain words.
State = dict[str, Any]


class Stateful(Protocol):
    def saved(self) -> State:
        """Arrays need not be copies: they are written before the part is used again."""

    def restore(self, state: State, /) -> None:
        """Into a new part. A leaf whose file was damaged or left out is absent, and stays empty."""


def save_all(parts: Mapping[str, Stateful]) -> State:
    return {name: part.saved() for name, part in parts.items()}


def restore_all(parts: Mapping[str, Stateful], state: State) -> None:
    """A part that the state does not have, such as one that a later release added, starts empty."""
    for name, part in parts.items():
        if name in state:
            part.restore(state[name])

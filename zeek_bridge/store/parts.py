"""The larger things that a checkpoint holds, and the file that each kind makes."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from zeek_bridge.state import State

Part = pl.DataFrame | dict[str, np.ndarray] | bytes


def split(state: State, path: str = "") -> tuple[State, dict[str, Part]]:
    """A state's JSON, and its parts by their dotted paths, such as `trainer.evidence.sample`."""
    facts: State = {}
    parts: dict[str, Part] = {}
    for key, value in state.items():
        if isinstance(value, pl.DataFrame | bytes) or _is_arrays(value):
            parts[path + key] = value
        elif isinstance(value, dict):
            facts[key], inner = split(value, f"{path}{key}.")
            parts |= inner
        else:
            facts[key] = deepcopy(value)  # It is written later, by when the original may have changed.
    return facts, parts


def joined(facts: State, parts: Mapping[str, Part]) -> State:
    """The inverse of `split`."""
    state = deepcopy(facts)
    for path, part in parts.items():
        *keys, leaf = path.split(".")
        branch = state
        for key in keys:
            branch = branch[key]
        branch[leaf] = part
    return state


def leaf_of(path: str) -> str:
    return path.rpartition(".")[2]


def _is_arrays(value: Any) -> bool:
    return isinstance(value, dict) and any(isinstance(leaf, np.ndarray) for leaf in value.values())


def suffix_of(part: Part) -> str:
    return ".pickle" if isinstance(part, bytes) else ".npz" if isinstance(part, dict) else ".parquet"


def size_of(part: Part) -> int:
    """Its bytes in memory, which its file hardly exceeds."""
    if isinstance(part, pl.DataFrame):
        return int(part.estimated_size())
    return len(part) if isinstance(part, bytes) else sum(array.nbytes for array in part.values())


def encode(part: Part, output: IO[bytes]) -> None:
    if isinstance(part, bytes):
        output.write(part)
    elif isinstance(part, dict):
        np.savez(output, allow_pickle=False, **part)
    else:
        try:  # Encoding a row group takes several times its size in memory.
            part.write_parquet(output, compression="lz4", statistics=False, row_group_size=4096)
        except pl.exceptions.ComputeError as error:
            if "IO error" not in str(error):  # A full disk has no type of its own there.
                raise
            raise OSError(str(error)) from error


def decoded(path: Path) -> Part:
    with path.open("rb") as file:
        if path.suffix == ".parquet":
            return pl.read_parquet(file.read())
        return dict(np.load(file)) if path.suffix == ".npz" else file.read()

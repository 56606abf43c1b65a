"""The larger things that a checkpoint holds, and the file that each kind makes."""

import io
import json
import logging
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import polars as pl
from isal import isal_zlib

from zeek_bridge.features.observer import in_current_order
from zeek_bridge.features.table import INDEX
from zeek_bridge.state import State

log = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 20
_FEATURE_NAMES = {
    "features": json.dumps(list(INDEX))
}  # So that a release with other features can read a table.

Part = pl.DataFrame | dict[str, np.ndarray] | bytes


class File(NamedTuple):
    name: str
    size: int
    checksum: int

    @classmethod
    def of(cls, path: Path) -> "File":
        checksum = 0
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = isal_zlib.crc32(chunk, checksum)
            return cls(path.name, file.tell(), checksum)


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
            part.write_parquet(
                output, compression="lz4", statistics=False, row_group_size=4096, metadata=_FEATURE_NAMES
            )
        except pl.exceptions.ComputeError as error:
            if "IO error" not in str(error):  # A full disk has no type of its own there.
                raise
            raise OSError(str(error)) from error


def decoded(suffix: str, data: bytes) -> Part:
    if suffix == ".parquet":
        return _named(pl.read_parquet(data).lazy(), pl.read_parquet_metadata(data)).collect().rechunk()
    return dict(np.load(io.BytesIO(data), allow_pickle=False)) if suffix == ".npz" else data


def scanned(path: Path) -> pl.LazyFrame:
    with path.open("rb") as file:
        metadata = pl.read_parquet_metadata(file)
    return _named(pl.scan_parquet(path, glob=False, hive_partitioning=False), metadata)


def read_parts(folder: Path, files: Mapping[str, File]) -> dict[str, Part]:
    """Those whose files are sound."""
    parts = {}
    for name, file in files.items():
        if (path := folder / file.name).exists() and File.of(path) == file:
            parts[name] = decoded(path.suffix, path.read_bytes())
        else:
            log.error("%s is missing or damaged, so its contents are lost", path)
    return parts


def _named(rows: pl.LazyFrame, metadata: Mapping[str, str]) -> pl.LazyFrame:
    """A table of format 1 has no names. Its migration supplies them."""
    has_names = "features" in metadata and "features" in rows.collect_schema()
    return in_current_order(rows, json.loads(metadata["features"])) if has_names else rows

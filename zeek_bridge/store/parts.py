"""The larger things that a checkpoint holds, and the file that each kind makes."""

import zipfile
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl
from numpy.lib import format as npy

Part = pl.DataFrame | dict[str, np.ndarray] | bytes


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
        with zipfile.ZipFile(output, "w") as archive:  # As `np.savez` does, but without copying each array.
            for name, array in part.items():
                with archive.open(f"{name}.npy", "w") as member:
                    npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
                    member.write(array.ravel("A").view(np.uint8).data)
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

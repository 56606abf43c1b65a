"""A state's facts, tables and arrays as one string of bytes. Reading one runs no code: it holds no pickle."""

import io
import json
import zipfile
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.state import State
from zeek_bridge.store.parts import encode, joined, split

FORMAT = 1
DAMAGE = (zipfile.BadZipFile, EOFError, LookupError, ValueError, pl.exceptions.PolarsError)


def pack(state: State) -> bytes:
    facts, parts = split(state)
    with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
        archive.writestr("facts.json", json.dumps({"format": FORMAT, "facts": facts}))
        for name, part in parts.items():
            file = io.BytesIO()
            if isinstance(part, pl.DataFrame):
                part.write_ipc(file, compression="zstd", compat_level=pl.CompatLevel.oldest())
                archive.writestr(f"{name}.arrow", file.getbuffer())
            else:
                assert isinstance(part, dict)
                encode(part, file)
                archive.writestr(f"{name}.npz", file.getbuffer())
    return bundle.getvalue()


def unpack(bundle: bytes) -> State:
    """Raises one of DAMAGE if the bytes have been changed."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        head = json.loads(archive.read("facts.json"))
        if head["format"] > FORMAT:
            raise UserError("a newer zeek-bridge wrote this checkpoint or evidence, so upgrade this one")
        parts: dict[str, Any] = {}
        for file in archive.namelist():
            name, _, suffix = file.rpartition(".")
            if suffix == "arrow":
                parts[name] = pl.read_ipc(archive.read(file)).rechunk()
            elif suffix == "npz":
                parts[name] = dict(np.load(io.BytesIO(archive.read(file)), allow_pickle=False))
    return joined(head["facts"], parts)

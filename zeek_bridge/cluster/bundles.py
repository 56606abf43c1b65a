"""Facts, tables and arrays as one string of bytes. Reading one runs no code: it holds no pickle."""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.store.parts import Part, encode

FORMAT = 1
DAMAGE = (zipfile.BadZipFile, EOFError, LookupError, ValueError, pl.exceptions.PolarsError)


def pack(facts: Mapping[str, Any], parts: Mapping[str, Part]) -> bytes:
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


def unpack(bundle: bytes) -> tuple[dict[str, Any], dict[str, Any]]:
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
    return head["facts"], parts

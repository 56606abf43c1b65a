"""A state's facts, tables and arrays as one string of bytes. Reading one runs no code: it holds no pickle."""

import io
import json
import zipfile
from collections.abc import Callable
from os.path import splitext

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.state import State
from zeek_bridge.store.parts import Part, decoded, encode, joined, split, suffix_of

FORMAT = 2
DAMAGE = (zipfile.BadZipFile, EOFError, LookupError, ValueError, pl.exceptions.PolarsError)


def pack(state: State) -> bytes:
    facts, parts = split(state)
    with zipfile.ZipFile(bundle := io.BytesIO(), "w") as archive:
        archive.writestr("facts.json", json.dumps({"format": FORMAT, "facts": facts}))
        for name, part in parts.items():
            encode(part, file := io.BytesIO())
            archive.writestr(
                name + (".bin" if isinstance(part, bytes) else suffix_of(part)), file.getbuffer()
            )
    return bundle.getvalue()


def unpack(bundle: bytes, from_format_1: Callable[[State], State] = dict) -> State:
    """Raises one of DAMAGE if the bytes have been changed."""
    with zipfile.ZipFile(io.BytesIO(bundle)) as archive:
        head = json.loads(archive.read("facts.json"))
        if head["format"] > FORMAT:
            raise UserError("a newer zeek-bridge wrote this checkpoint or evidence, so upgrade this one")
        parts: dict[str, Part] = {}
        for name, suffix in map(splitext, archive.namelist()):
            if suffix == ".arrow":  # Format 1.
                parts[name] = pl.read_ipc(archive.read(name + suffix)).rechunk()
            elif suffix in (".parquet", ".npz", ".bin"):
                parts[name] = decoded(suffix, archive.read(name + suffix))
    state = joined(head["facts"], parts)
    return from_format_1(state) if head["format"] == 1 else state

"""Model versions as files of plain arrays, which are safe to take from elsewhere."""

import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from zeek_bridge.errors import UserError
from zeek_bridge.model.version import KEPT_VERSIONS, Model
from zeek_bridge.store import model_arrays
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.folder import StateFolder

FORMAT = 2
# What zipfile and numpy raise on a changed byte, or on a shape that claims more than there is.
_DAMAGE = (
    OSError, EOFError, LookupError, TypeError, ValueError, AttributeError, RuntimeError, MemoryError,
    OverflowError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


class DamagedModel(UserError):
    pass


def write_model(model: Model, file: IO[bytes]) -> None:
    np.savez_compressed(file, allow_pickle=False, format=FORMAT, **model_arrays.arrays_of(model))


def read_model(file: Path | IO[bytes], name: str) -> Model:
    try:
        with np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        if arrays["format"] > FORMAT:
            raise UserError(
                f"{name} has format {arrays['format']}; this zeek-bridge reads {FORMAT}, so upgrade it"
            )
        if not all(array.itemsize for array in arrays.values()):  # It could claim any length at no cost.
            raise ValueError("an array has items of no size")
        if arrays["format"] == 1:
            arrays = model_arrays.from_format_1(arrays)
        if unknown := model_arrays.unknown_features(arrays):
            raise UserError(
                f"{name} uses the feature {unknown[0]!r:.40}, which this zeek-bridge lacks, so upgrade it"
            )
        model = model_arrays.model_of(arrays)
        if not all(stage.is_sound() for stage in model.stages):
            raise ValueError("its arrays do not fit together")
    except _DAMAGE as error:
        raise DamagedModel(f"{name} is damaged: {error}") from error
    return model


class ModelShelf:
    """The latest versions, in the state folder."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        folder.subfolder("models")

    def load(self, version: int) -> Model:
        if not (path := self._folder.model_file(version)).exists():
            raise DamagedModel(f"model version {version} is not stored; `models` lists those that are")
        return read_model(path, f"model version {version}")

    def save(self, model: Model) -> None:
        with durable_file(self._folder.model_file(model.version)) as file:
            write_model(model, file)

    def prune(self, in_use: int) -> None:
        for version in set(self._folder.model_versions()[:-KEPT_VERSIONS]) - {in_use}:
            self._folder.model_file(version).unlink()

"""Model versions as files of plain arrays, which are safe to take from elsewhere."""

import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from zeek_bridge.errors import UserError
from zeek_bridge.features.table import FEATURES, FLOW_WIDTH
from zeek_bridge.learning.likeness import Precedents
from zeek_bridge.learning.model import BEHAVIOUR_CELLS, KEPT_VERSIONS, Gate, Members, Model
from zeek_bridge.learning.trees import LEAF, NODE, Trees
from zeek_bridge.store.folder import StateFolder, durable_file

FORMAT = 1


class DamagedModel(UserError):
    pass


def write_model(model: Model, file: IO[bytes]) -> None:
    precedents = model.precedents
    np.savez_compressed(
        file,
        format=FORMAT,
        version=model.version,
        names=model.names,
        confidence=model.confidence,
        precedent_flows=precedents.flows,
        precedent_radii=precedents.radii,
        precedent_verdicts=precedents.verdicts,
        **model.members._asdict(),
        **model.trees._asdict(),
        **model.gate._asdict(),
    )


def read_model(file: Path | IO[bytes], name: str) -> Model:
    try:
        with np.load(file, allow_pickle=False) as arrays:
            if arrays["format"] > FORMAT:
                raise UserError(
                    f"{name} has format {arrays['format']}; this zeek-bridge reads {FORMAT}, so upgrade it"
                )
            model = Model(
                tuple(arrays["names"].tolist()),
                Members(*(arrays[field] for field in Members._fields)),
                Trees(*(arrays[field] for field in Trees._fields)),
                arrays["confidence"],
                Gate(arrays["known_attacks"], int(arrays["reach"]), arrays["familiar"]),
                Precedents.of(*(arrays[f"precedent_{field}"] for field in ("flows", "radii", "verdicts"))),
                int(arrays["version"]),
            )
        if not _is_sound(model):
            raise ValueError("its arrays do not fit together")
    except (OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise DamagedModel(f"{name} is damaged: {error}") from error
    return model


def _is_sound(model: Model) -> bool:
    """The kernels check no bounds, so every index and shape is checked here."""
    (nodes, roots), (starts, thresholds, say) = model.trees, model.members
    places, is_leaf = np.arange(len(nodes)), nodes["threshold"] == LEAF
    leads_on = (nodes["child"] > places) & (nodes["child"] < len(nodes) - 1)
    return bool(
        (nodes.dtype, roots.dtype, starts.dtype) == (NODE, np.uint32, np.int64)
        and np.where(is_leaf, nodes["child"] == places, leads_on).all()
        and (nodes["feature"] < len(FEATURES)).all()
        and (roots < len(nodes)).all()
        and (starts[0], starts[-1]) == (0, len(roots))
        and (np.diff(starts) > 0).all()
        and len(starts) - 1 == len(say) == len(model.names)
        and thresholds.shape == (len(say), 2)
        and model.confidence.shape == (len(nodes), 2)
        and model.gate.familiar.shape == (BEHAVIOUR_CELLS,)
        and model.gate.known_attacks.shape[1] == model.precedents.flows.shape[1] == FLOW_WIDTH
        and model.gate.known_attacks.dtype == model.precedents.flows.dtype == np.uint16
        and (model.precedents.verdicts <= 1).all()
    )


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

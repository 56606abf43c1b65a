"""Model versions as files of plain arrays, which are safe to take from elsewhere."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from zeek_bridge.errors import UserError
from zeek_bridge.features.table import FLOW_WIDTH
from zeek_bridge.model.bayes import BayesLeaves
from zeek_bridge.model.distance import Precedents
from zeek_bridge.model.imported import ImportedMember
from zeek_bridge.model.perceptron import Perceptron
from zeek_bridge.model.trees import Trees, TreeSum, is_array
from zeek_bridge.model.verdicts import ATTACK, NORMAL
from zeek_bridge.model.version import BEHAVIOUR_CELLS, KEPT_VERSIONS, Gate, Members, Model
from zeek_bridge.store.folder import StateFolder, durable_file

FORMAT = 1
# What zipfile and numpy raise on a changed byte, or on a shape that claims more than there is.
_DAMAGE = (
    OSError, EOFError, LookupError, TypeError, ValueError, AttributeError, RuntimeError, MemoryError,
    OverflowError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error,
)  # fmt: skip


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
        **_optional_arrays(model),
    )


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
            model = Model(
                tuple(arrays["names"].tolist()),
                Members(*(arrays[field] for field in Members._fields)),
                Trees(*(arrays[field] for field in Trees._fields)),
                arrays["confidence"],
                Gate(*(arrays[field] for field in Gate._fields)),
                Precedents.of(*(arrays[f"precedent_{field}"] for field in ("flows", "radii", "verdicts"))),
                int(arrays["version"]),
                **_optional_parts(arrays),
            )
        if not _is_sound(model):
            raise ValueError("its arrays do not fit together")
    except _DAMAGE as error:
        raise DamagedModel(f"{name} is damaged: {error}") from error
    return model


def _optional_arrays(model: Model) -> dict[str, Any]:
    parts: dict[str, Any] = {"bayes": model.bayes} if model.bayes else {}
    parts |= {f"detector{verdict}": detector for verdict, detector in enumerate(model.detectors)}
    parts |= {f"guest{number}": guest.classifier for number, guest in enumerate(model.guests)}
    arrays = {
        f"{name}_{field}": array for name, part in parts.items() for field, array in part._asdict().items()
    }
    if model.guests:
        arrays["guest_names"], _, arrays["guest_say"] = zip(*model.guests, strict=True)
    return arrays


def _optional_parts(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    def part(kind: Any, name: str) -> Any:
        keys = [f"{name}_{field}" for field in kind._fields]
        return kind(*(arrays[key] for key in keys)) if any(key in arrays for key in keys) else None

    guests = enumerate(zip(arrays.get("guest_names", ()), arrays.get("guest_say", ()), strict=True))
    return {
        "bayes": part(BayesLeaves, "bayes"),
        "detectors": tuple(
            filter(None, (part(TreeSum, f"detector{verdict}") for verdict in (NORMAL, ATTACK)))
        ),
        "guests": tuple(
            ImportedMember(
                str(name), part(TreeSum, f"guest{number}") or part(Perceptron, f"guest{number}"), float(say)
            )
            for number, (name, say) in guests
        ),
    }


def _is_sound(model: Model) -> bool:
    """The kernels check no bounds, so every index and shape is checked here."""
    (nodes, roots), (starts, thresholds, say) = model.trees, model.members
    return bool(
        model.trees.is_sound()
        and is_array(starts, np.int64, len(model.names) + 1)
        and (starts[0], starts[-1]) == (0, len(roots))
        and (starts[1:] > starts[:-1]).all()
        and is_array(say, np.float32, len(model.names))
        and is_array(thresholds, np.float32, len(say), 2)
        and is_array(model.confidence, np.float32, len(nodes), 2)
        and is_array(model.gate.familiar, np.bool_, BEHAVIOUR_CELLS)
        and all(
            is_array(flows, np.uint16, len(flows), FLOW_WIDTH)
            for flows in (model.gate.known_attacks, model.precedents.flows)
        )
        and is_array(model.gate.reach, np.int32, len(model.gate.known_attacks))
        and (model.precedents.verdicts <= 1).all()
        and (model.bayes is None or model.bayes.is_sound(len(nodes)))
        and len(model.detectors) in (0, 2)
        and all(detector.is_sound() for detector in model.detectors)
        and all(
            guest.classifier and guest.classifier.is_sound() and 0 < guest.say <= 1 for guest in model.guests
        )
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

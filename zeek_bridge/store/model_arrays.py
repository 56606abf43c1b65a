"""A model as the named arrays of its file.

An array's name is its path in the model, such as `pool.trees.nodes`. The array `features` names the feature
behind each position in the others, so a release that adds or moves features still reads the file.
"""

import re
from dataclasses import is_dataclass
from typing import Any, get_type_hints

import numpy as np
from numpy.typing import NDArray

from zeek_bridge.features.table import FEATURES, FLOW_WIDTH, FORMAT_1_FEATURES, INDEX
from zeek_bridge.model.bayes import BayesLeaves
from zeek_bridge.model.imported import ImportedMember
from zeek_bridge.model.lessons import Lessons
from zeek_bridge.model.novelty import NoveltyCheck, OutlierCheck
from zeek_bridge.model.overrides import Overrides
from zeek_bridge.model.perceptron import Perceptron
from zeek_bridge.model.trees import Trees, TreeSum
from zeek_bridge.model.version import Model
from zeek_bridge.model.vote import Members, PoolVote

Arrays = dict[str, Any]

_CHECKS = {kind.name: kind for kind in (NoveltyCheck, OutlierCheck, Overrides)}
# Arrays with a column for each feature, or for each of the flow's own.
_WIDTHS = {
    "means": len(FEATURES),
    "sharpness": len(FEATURES),
    "known_attacks": FLOW_WIDTH,
    "flows": FLOW_WIDTH,
}

_FORMAT_1_PATHS = {
    r"(names|confidence)": r"pool.\1",
    r"(tree_starts|thresholds)": r"pool.members.\1",
    r"say": "pool.members.weights",
    r"(nodes|roots)": r"pool.trees.\1",
    r"bayes_(\w+)": r"pool.bayes.\1",
    r"(known_attacks|familiar)": r"check0.\1",
    r"reach": "check0.radii",
    r"precedent_(\w+)": r"check1.\1",
    r"detector0_(\w+)": r"check2.detector.\1",
    r"detector1_(\w+)": r"check3.detector.\1",
    r"guest_names": "imported.names",
    r"guest_say": "imported.weights",
    r"guest(\d+)_(\w+)": r"imported\1.\2",
}


def arrays_of(model: Model) -> Arrays:
    arrays = {
        "version": model.version,
        "lessons": np.frombuffer(model.lessons.as_json(), np.uint8),
        "features": list(INDEX),
        "checks": [check.name for check in model.checks],
        "imported.names": [member.name for member in model.imported],
        "imported.weights": [member.weight for member in model.imported],
    } | _flattened("pool", model.pool)
    for number, check in enumerate(model.checks):
        arrays |= _flattened(f"check{number}", check)
    for number, member in enumerate(model.imported):
        arrays |= _flattened(f"imported{number}", member.classifier)
    return arrays


def model_of(arrays: Arrays) -> Model:
    """The arrays may be anything, so the caller expects errors and asks each stage whether it is sound."""
    arrays = _in_current_order(arrays)
    bayes = _part(BayesLeaves, "pool.bayes", arrays) if _has("pool.bayes", arrays) else None
    pool = PoolVote(
        tuple(arrays["pool.names"].tolist()),
        _part(Members, "pool.members", arrays),
        _part(Trees, "pool.trees", arrays),
        arrays["pool.confidence"],
        bayes,
    )
    checks = (_part(_CHECKS[name], f"check{number}", arrays) for number, name in enumerate(arrays["checks"]))
    imported = []
    for number, (name, weight) in enumerate(
        zip(arrays["imported.names"], arrays["imported.weights"], strict=True)
    ):
        kind = Perceptron if f"imported{number}.widths" in arrays else TreeSum
        imported.append(ImportedMember(str(name), _part(kind, f"imported{number}", arrays), float(weight)))
    lessons = Lessons.from_json(arrays["lessons"].tobytes()) if "lessons" in arrays else Lessons()
    return Model(pool, tuple(checks), tuple(imported), int(arrays["version"]), lessons)


def unknown_features(arrays: Arrays) -> list[str]:
    return [name for name in map(str, arrays["features"]) if name not in INDEX]


def from_format_1(old: Arrays) -> Arrays:
    arrays = {
        "version": old["version"],
        "features": FORMAT_1_FEATURES,
        "checks": [NoveltyCheck.name, Overrides.name],
        "imported.names": [],
        "imported.weights": [],
        "check0.inbound_radii": old.get("reach"),
    }
    for name, array in old.items():
        for pattern, path in _FORMAT_1_PATHS.items():
            if match := re.fullmatch(pattern, name):
                arrays[match.expand(path)] = array
    if _has("check2", arrays) or _has("check3", arrays):
        arrays["checks"] += [OutlierCheck.name] * 2
        arrays |= {"check2.verdict": np.array(0), "check3.verdict": np.array(1)}
    return arrays


def _flattened(path: str, part: Any) -> Arrays:
    if not _is_record(type(part)):
        return {} if part is None else {path: part}
    fields = (_flattened(f"{path}.{field}", getattr(part, field)) for field in _fields(type(part)))
    return {name: array for arrays in fields for name, array in arrays.items()}


def _part(kind: Any, path: str, arrays: Arrays) -> Any:
    if not _is_record(kind):
        return int(arrays[path]) if kind is int else arrays[path]
    return kind(*(_part(of, f"{path}.{field}", arrays) for field, of in _fields(kind).items()))


def _is_record(kind: Any) -> bool:
    return is_dataclass(kind) or hasattr(kind, "_fields")


def _fields(kind: Any) -> dict[str, Any]:
    return {field: of for field, of in get_type_hints(kind).items() if field in kind.__match_args__}


def _has(path: str, arrays: Arrays) -> bool:
    return any(name.startswith(f"{path}.") for name in arrays)


def _in_current_order(arrays: Arrays) -> Arrays:
    """Moves each feature to its position in this release. One that the file lacks has no effect."""
    positions, moved = np.array([INDEX[name] for name in arrays["features"]]), dict(arrays)
    for name, array in arrays.items():
        path, _, field = name.rpartition(".")
        if field == "nodes":
            moved[name] = array.copy()
            moved[name]["feature"] = positions[array["feature"]]
        elif field in _WIDTHS:
            moved[name] = _spread(array, positions[positions < _WIDTHS[field]], _WIDTHS[field])
        elif (
            field == "widths"
        ):  # A perceptron, whose first layer has its biases and then a row for each feature.
            units, weights = array[1], arrays[f"{path}.weights"]
            biases, rows, rest = np.split(weights, [units, (array[0] + 1) * units])
            rows = _spread(rows.reshape(len(positions), units).T, positions, len(FEATURES)).T
            moved[f"{path}.weights"] = np.concatenate([biases, rows.ravel(), rest])
            moved[name] = np.append(len(FEATURES), array[1:])
    return moved


def _spread(columns: NDArray[Any], positions: NDArray[np.int64], width: int) -> NDArray[Any]:
    if columns.shape[-1] != len(positions):
        raise ValueError("an array does not have a column for each feature")
    spread = np.zeros((*columns.shape[:-1], width), columns.dtype)
    spread[..., positions] = columns
    return spread

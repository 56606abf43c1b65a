"""Model versions in shared storage.

A version is a file of plain arrays and a manifest with its checksum. The manifest is written last, so a
version without one does not exist. Neither file ever changes.
"""

import hashlib
import io
import json
import logging
import re
from dataclasses import replace
from pathlib import Path

from zeek_bridge.cluster.coverage import SharedCoverage
from zeek_bridge.cluster.shared import SharedFolder, StorageError
from zeek_bridge.errors import UserError
from zeek_bridge.model.version import KEPT_VERSIONS, Model
from zeek_bridge.store import labels
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.models import DamagedModel, ModelShelf, read_model, write_model

log = logging.getLogger(__name__)

FORMAT = 1
MAX_MODEL_BYTES, MAX_MANIFEST_BYTES = 64 << 20, 4096

_MANIFEST = re.compile(r"(\d{6,12})\.json")


class Registry:
    def __init__(self, location: str) -> None:
        self._folder = SharedFolder(location, "models")
        self._in_use: Model | None = None
        self._refused: set[int] = set()

    def versions(self) -> list[int]:
        return sorted(int(named[1]) for named in map(_MANIFEST.fullmatch, self._folder.names()) if named)

    def load(self, version: int) -> Model:
        name = f"model version {version} in {self._folder}"
        try:
            manifest = json.loads(self._folder.read(f"{version:06}.json", MAX_MANIFEST_BYTES))
            if manifest["format"] > FORMAT:
                raise UserError(f"{name} was published by a newer zeek-bridge, so upgrade this one")
            checksum = bytes.fromhex(manifest["sha256"])
            data = self._folder.read(_file_name(version, checksum), MAX_MODEL_BYTES)
            if hashlib.sha256(data).digest() != checksum:
                raise ValueError("its checksum is wrong")
        except (FileNotFoundError, LookupError, TypeError, ValueError, RecursionError) as error:
            raise DamagedModel(f"{name} is damaged: {error}") from error
        return replace(read_model(io.BytesIO(data), name), version=version)

    def current(self) -> Model | None:
        """The newest sound version. Once there is one, an outage of the storage leaves it in use."""
        try:
            versions = set(self.versions())
            self._refused &= versions
            for version in sorted(versions - self._refused, reverse=True):
                if self._in_use and version == self._in_use.version:
                    break
                try:
                    self._in_use = self.load(version)
                    break
                except UserError as error:
                    log.error("%s; it is not used", error)
                    self._refused.add(version)
        except StorageError as error:
            if not self._in_use:
                raise
            log.error("%s; model version %d stays in use", error, self._in_use.version)
        if self._refused and not self._in_use:  # Scoring on would reject every flow.
            raise UserError(f"no model version in {self._folder} can be used; publish one again")
        return self._in_use

    def publish(self, model: Model) -> int:
        """Makes the model the newest version, unless it is already, and returns that version's number.

        Numbers only rise. So a model keeps its own if it can, and one that was rolled back to gets a new one.
        """
        latest = max(self.versions(), default=0)
        if latest and self._holds(latest, model):
            return latest
        version = max(latest + 1, model.version)
        data = _as_bytes(replace(model, version=version))
        checksum = hashlib.sha256(data).digest()
        self._folder.add(_file_name(version, checksum), data)
        manifest = {"format": FORMAT, "sha256": checksum.hex(), "members": model.pool.names}
        if not self._folder.add(f"{version:06}.json", json.dumps(manifest).encode()):
            raise StorageError(f"something else has just published version {version} in {self._folder}")
        self._prune()
        return version

    def _holds(self, version: int, model: Model) -> bool:
        try:
            return _as_bytes(self.load(version)) == _as_bytes(replace(model, version=version))
        except DamagedModel:
            return False

    def _prune(self) -> None:
        oldest = self.versions()[-KEPT_VERSIONS:][0]
        for name in reversed(self._folder.names()):  # Each manifest before its model.
            if (named := re.fullmatch(r"(\d+)(?:\.json|-\w+\.npz)", name)) and int(named[1]) < oldest:
                self._folder.remove(name)


def publish_from(state: Path, location: str) -> int:
    """Publishes the version that a state had in use when it was last saved, its labels and its allowlist."""
    with StateFolder(state) as folder:
        SharedCoverage(location).publish(labels.coverage(folder.db))
        if not (version := folder.get("summary", {}).get("model_version")):
            raise UserError(f"the state in {state} has no model yet; `status` says why")
        return Registry(location).publish(ModelShelf(folder).load(version))


def _file_name(version: int, checksum: bytes) -> str:
    """The checksum in it keeps what an interrupted publisher left out of the next one's way."""
    return f"{version:06}-{checksum[:8].hex()}.npz"


def _as_bytes(model: Model) -> bytes:
    write_model(model, file := io.BytesIO())
    return file.getvalue()

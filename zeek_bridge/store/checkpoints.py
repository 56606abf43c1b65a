"""Saves the pipeline's tables as files that one database commit makes current.

Files are written under new names first, and the old ones go only after the commit. A crash at any point
thus leaves one whole checkpoint, whose positions are those of the logs that produced it.
"""

import logging
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from zeek_bridge.store.folder import StateFolder, durable_file

log = logging.getLogger(__name__)

Part = pl.DataFrame | dict[str, np.ndarray] | bytes


class Checkpoints:
    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._path = folder.subfolder("checkpoint")
        self._saved: dict[str, tuple[Part, str]] = {}  # Frames and bytes, with their files.
        self.damaged = 0
        self.written_bytes = 0  # By the latest save.

    def load(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The facts and parts of the latest checkpoint, less any part that is damaged."""
        index = self._folder.get("checkpoint", {"facts": {}, "files": {}})
        parts = {}
        for name, file in index["files"].items():
            try:
                parts[name] = _read(self._path / file)
            except (
                FileNotFoundError,
                EOFError,
                ValueError,
                zipfile.BadZipFile,
                pl.exceptions.PolarsError,
            ) as error:
                log.error("%s is damaged, so its contents are lost: %s", self._path / file, error)
                self.damaged += 1
            else:
                self._remember(name, parts[name], file)
        return index["facts"], parts

    @contextmanager
    def saving(self, facts: Mapping[str, Any], parts: Mapping[str, Part]) -> Iterator[None]:
        """Whatever the body writes to the database commits with the checkpoint."""
        previous = self._folder.get("checkpoint", {"generation": 0, "files": {}})
        generation = previous["generation"] + 1
        files = {name: file for name, (part, file) in self._saved.items() if parts.get(name) is part}
        changed = {
            name: f"{name}.{generation}{_suffix(part)}" for name, part in parts.items() if name not in files
        }
        current = previous["files"]
        try:
            with ThreadPoolExecutor(2) as writers:
                self.written_bytes = sum(
                    writers.map(lambda name: _write(parts[name], self._path / changed[name]), changed)
                )
            with self._folder.transaction():
                self._folder.put(
                    "checkpoint", {"generation": generation, "facts": facts, "files": files | changed}
                )
                yield
            current = files | changed
            self._saved = {}
            for name, part in parts.items():
                self._remember(name, part, current[name])
        finally:
            for file in self._path.iterdir():
                if file.name not in current.values():
                    file.unlink()

    def _remember(self, name: str, part: Part, file: str) -> None:
        if not isinstance(part, dict):  # Arrays change in place, so their identity says nothing.
            self._saved[name] = (part, file)


def _suffix(part: Part) -> str:
    return ".parquet" if isinstance(part, pl.DataFrame) else ".npz" if isinstance(part, dict) else ".pickle"


def _write(part: Part, path: Path) -> int:
    with durable_file(path) as file:
        if isinstance(part, pl.DataFrame):
            part.write_parquet(file, compression="lz4", statistics=False)
        elif isinstance(part, dict):
            np.savez(file, allow_pickle=False, **part)
        else:
            file.write(part)
    return path.stat().st_size


def _read(path: Path) -> Part:
    if path.suffix == ".parquet":
        return pl.read_parquet(path, glob=False, hive_partitioning=False).rechunk()
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            return dict(arrays)
    return path.read_bytes()

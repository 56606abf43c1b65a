"""Saves the pipeline's tables as files that one database commit makes current.

Files are written under new names first, and the old ones go only after the commit. A crash at any point
thus leaves one whole checkpoint, whose positions are those of the logs that produced it.
"""

import io
import logging
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.store.disk import require_free_space
from zeek_bridge.store.folder import StateFolder, durable_file

log = logging.getLogger(__name__)

Part = pl.DataFrame | dict[str, np.ndarray] | bytes


class File(NamedTuple):
    name: str
    size: int
    checksum: int


class Checkpoints:
    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._path = folder.subfolder("checkpoint")
        self._saved: dict[str, tuple[weakref.ref[pl.DataFrame], File]] = {}  # These keep their files.
        self.damaged = 0
        self.written_bytes = self.left_out = 0  # By the latest save.
        self._writer = ThreadPoolExecutor(1, "checkpoint")

    def load(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The facts and parts of the latest checkpoint, less any part that is damaged."""
        self._delete_leftovers()
        index, parts = self._index(), {}
        for name, file in index["files"].items():
            path = self._path / file.name
            data = path.read_bytes() if path.exists() else None
            if data is None or zlib.crc32(data) != file.checksum:
                log.error("%s is missing or damaged, so its contents are lost", path)
                self.damaged += 1
            else:
                parts[name] = _decoded(data, path)
        self._remember(parts, index["files"])
        return index["facts"], parts

    def peek(
        self, names: Sequence[str], schema: pl.Schema, columns: Sequence[str], where: pl.Expr | bool = True
    ) -> pl.DataFrame:
        """Rows of some frames of the latest checkpoint, for a reader that does not hold the lock."""
        while True:
            index = self._index()
            paths = [self._path / file.name for name, file in index["files"].items() if name in names]
            scans = [pl.scan_parquet(path, glob=False, hive_partitioning=False) for path in paths]
            try:
                parts = (rows.filter(where).select(columns) for rows in (schema.to_frame().lazy(), *scans))
                return pl.concat(parts).collect().rechunk()
            except (FileNotFoundError, pl.exceptions.PolarsError) as error:
                if self._index()["generation"] == index["generation"]:  # Or else it has just been replaced.
                    raise UserError(f"a file in {self._path} is damaged; `update` repairs that") from error

    def write(
        self, parts: Mapping[str, Part], dispensable: Sequence[str], most_bytes: float
    ) -> "Future[dict[str, File]]":
        """Writes the next checkpoint's files in the background, `dispensable` parts last and if they fit."""
        return self._writer.submit(
            self._write, parts, dispensable, most_bytes, self._index()["generation"] + 1
        )

    @contextmanager
    def committing(self, facts: Mapping[str, Any], writing: "Future[dict[str, File]]") -> Iterator[None]:
        """Whatever the body writes to the database commits with the checkpoint."""
        try:
            files = writing.result()
            with self._folder.transaction():
                yield
                generation = self._index()["generation"] + 1
                self._folder.put("checkpoint", {"generation": generation, "facts": facts, "files": files})
        finally:
            self._delete_leftovers()

    def close(self) -> None:
        """No file may be written once the lock has been let go."""
        self._writer.shutdown()

    def _write(
        self, parts: Mapping[str, Part], dispensable: Sequence[str], most_bytes: float, generation: int
    ) -> dict[str, File]:
        self.written_bytes, files = 0, dict[str, File]()
        for name in [*(name for name in parts if name not in dispensable), *dispensable]:
            room = most_bytes - sum(file.size for file in files.values()) if name in dispensable else np.inf
            if file := self._file_of(name, parts[name], generation, room):
                files[name] = file
        self.left_out = len(parts) - len(files)
        self._remember(parts, files)
        return files

    def _file_of(self, name: str, part: Part, generation: int, room: float) -> File | None:
        if name in self._saved and self._saved[name][0]() is part:
            return self._saved[name][1]
        data, suffix = _encoded(part)
        if len(data) > room:
            return None
        require_free_space(self._path, len(data))
        file = File(f"{name}.{generation}{suffix}", len(data), zlib.crc32(data))
        with durable_file(self._path / file.name) as output:
            self.written_bytes += output.write(data)
        return file

    def _index(self) -> dict[str, Any]:
        index = self._folder.get("checkpoint", {"generation": 0, "facts": {}, "files": {}})
        return index | {"files": {name: File(*file) for name, file in index["files"].items()}}

    def _remember(self, parts: Mapping[str, Part], files: Mapping[str, File]) -> None:
        # Only frames never change in place. A weak reference keeps none in memory once it is replaced.
        self._saved = {
            name: (weakref.ref(part), files[name])
            for name, part in parts.items()
            if name in files and isinstance(part, pl.DataFrame)
        }

    def _delete_leftovers(self) -> None:
        """Asks the database what is current, since an interrupt can come just before or after a commit."""
        current = {file.name for file in self._index()["files"].values()}
        self._saved = {name: saved for name, saved in self._saved.items() if saved[1].name in current}
        for path in self._path.iterdir():
            if path.name not in current:
                path.unlink()


def _encoded(part: Part) -> tuple[bytes | memoryview, str]:
    if isinstance(part, bytes):
        return part, ".pickle"
    buffer = io.BytesIO()
    if isinstance(part, dict):
        np.savez(buffer, allow_pickle=False, **part)
        return buffer.getbuffer(), ".npz"
    # Encoding a row group takes several times its size in memory.
    part.write_parquet(buffer, compression="lz4", statistics=False, row_group_size=4096)
    return buffer.getbuffer(), ".parquet"


def _decoded(data: bytes, path: Path) -> Part:
    if path.suffix == ".parquet":
        return pl.read_parquet(data).rechunk()
    return dict(np.load(io.BytesIO(data))) if path.suffix == ".npz" else data

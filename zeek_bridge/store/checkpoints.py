"""Saves the pipeline's tables as files that one database commit makes current.

Files are written under new names first, and the old ones go only after the commit. A crash at any point
thus leaves one whole checkpoint, whose positions are those of the logs that produced it.
"""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import polars as pl

from zeek_bridge.errors import UserError
from zeek_bridge.state import State
from zeek_bridge.store.disk import require_free_space
from zeek_bridge.store.files import durable_file
from zeek_bridge.store.folder import StateFolder
from zeek_bridge.store.parts import (
    File,
    Part,
    encode,
    joined,
    leaf_of,
    read_parts,
    scanned,
    size_of,
    suffix_of,
)

DISPENSABLE = ("context", "recent")  # The parts that traffic soon refills, the most useful first.


class Checkpoints:
    def __init__(self, folder: StateFolder) -> None:
        self._folder = folder
        self._path = folder.subfolder("checkpoint")
        self._saved: dict[str, tuple[weakref.ref[pl.DataFrame], File]] = {}  # These keep their files.
        self.damaged = 0
        self.written_bytes = self.left_out = 0  # By the latest save.
        self._writer = ThreadPoolExecutor(1, "checkpoint")

    def load(self) -> State:
        """The latest checkpoint, less any part that is damaged. Empty if there is none."""
        self._delete_leftovers()
        index = self._index()
        parts = read_parts(self._path, index["files"])
        self.damaged = len(index["files"]) - len(parts)
        self._remember(parts, index["files"])
        return joined(index["facts"], parts)

    def peek(
        self, names: Sequence[str], schema: pl.Schema, columns: Sequence[str], where: pl.Expr | bool = True
    ) -> pl.DataFrame:
        """Rows of the latest checkpoint's frames with these names, for a reader without the lock."""
        while True:
            index = self._index()
            paths = [
                self._path / file.name for name, file in index["files"].items() if leaf_of(name) in names
            ]
            try:
                scans = list(map(scanned, paths))
                parts = (rows.filter(where).select(columns) for rows in (schema.to_frame().lazy(), *scans))
                return pl.concat(parts).collect().rechunk()
            except (FileNotFoundError, pl.exceptions.PolarsError) as error:
                if self._index()["generation"] == index["generation"]:  # Or else it has just been replaced.
                    raise UserError(f"a file in {self._path} is damaged; `update` repairs that") from error

    def write(self, parts: Mapping[str, Part], most_bytes: float) -> "Future[dict[str, File]]":
        """Writes the next checkpoint's files, with as many of the DISPENSABLE parts as fit.

        Arrays may change once this returns. The rest, and all waiting for the disk, is left to a thread.
        """
        kept = _fitting(parts, most_bytes)
        self.left_out = len(parts) - len(kept)
        unchanged = {
            name: file
            for name, (frame, file) in self._saved.items()
            if name in kept and frame() is kept[name]
        }
        generation = self._index()["generation"] + 1
        paths = {name: self._path / f"{name}.{generation}{suffix_of(part)}" for name, part in kept.items()}
        new = {paths[name]: part for name, part in kept.items() if name not in unchanged}
        require_free_space(self._path, sum(map(size_of, new.values())))
        arrays = {path: part for path, part in new.items() if isinstance(part, dict)}
        others = self._writer.submit(_write_all, {path: new[path] for path in new if path not in arrays})

        def finish(unsynced: ExitStack) -> dict[str, File]:
            with unsynced:
                others.result()
            files = {name: unchanged.get(name) or File.of(path) for name, path in paths.items()}
            self.written_bytes = sum(file.size for name, file in files.items() if name not in unchanged)
            self._remember(kept, files)
            return files

        try:
            with ExitStack() as unsynced:
                for path, part in arrays.items():
                    encode(part, unsynced.enter_context(durable_file(path)))
                return self._writer.submit(finish, unsynced.pop_all())
        except OSError:  # What was written would take the room that the next attempt needs.
            wait([others])
            self._delete_leftovers()
            raise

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

    def _index(self) -> dict[str, Any]:
        index: dict[str, Any] = self._folder.get("checkpoint", {"generation": 0, "facts": {}, "files": {}})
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


def _fitting(parts: Mapping[str, Part], room: float) -> dict[str, Part]:
    """Later parts are of the sensors heard from last, so they are tried first."""
    dispensable = [name for leaf in DISPENSABLE for name in reversed(list(parts)) if leaf_of(name) == leaf]
    kept = {}
    for name in [*(name for name in parts if name not in dispensable), *dispensable]:
        if (size := size_of(parts[name])) <= room or name not in dispensable:
            kept[name], room = parts[name], room - size
    return kept


def _write_all(parts: Mapping[Path, Part]) -> None:
    for path, part in parts.items():
        with durable_file(path) as output:
            encode(part, output)

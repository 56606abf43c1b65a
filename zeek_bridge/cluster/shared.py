"""A folder that several machines share: any location that fsspec can reach."""

import posixpath
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import fsspec

from zeek_bridge.errors import UserError

_PASSWORD = re.compile(r"(?<=://)[^/]*@")


class StorageError(OSError):
    """The storage cannot be reached, or refuses."""


class SharedFolder:
    """Files in it are written once, and appear whole."""

    def __init__(self, location: str, name: str) -> None:
        self._shown = f"{_PASSWORD.sub('', location).rstrip('/')}/{name}"
        try:
            self._storage, root = fsspec.url_to_fs(location, use_listings_cache=False)
        except (ImportError, OSError, ValueError) as error:
            raise UserError(f"cannot use {self}: {error}") from None
        self._path = posixpath.join(root, name)

    def __str__(self) -> str:
        return self._shown

    def names(self) -> list[str]:
        with self._trying("list"), suppress(FileNotFoundError):
            names = map(posixpath.basename, self._storage.ls(self._path, detail=False))
            return sorted(name for name in names if not name.startswith("."))
        return []

    def read(self, name: str, most_bytes: int) -> bytes:
        """Raises FileNotFoundError if it is absent, and ValueError if it is too large."""
        with self._trying("read from"), self._storage.open(f"{self._path}/{name}") as file:
            data: bytes = file.read(most_bytes + 1)
        if len(data) > most_bytes:
            raise ValueError(f"{name} is over {most_bytes:,} bytes long")
        return data

    def add(self, name: str, data: bytes) -> bool:
        """False if the name is taken."""
        partial, path = f"{self._path}/.{uuid.uuid4().hex}", f"{self._path}/{name}"
        with self._trying("write to"):
            self._storage.makedirs(self._path, exist_ok=True)
            with self._storage.open(partial, "wb") as file:
                file.write(data)
            if not self._storage.exists(path):
                self._storage.mv(partial, path)
            # HDFS declines to rename onto a file, and fsspec does not say so.
            if is_left := self._storage.exists(partial):
                self._storage.rm(partial)
        return not is_left

    def remove(self, name: str) -> None:
        with self._trying("delete from"), suppress(FileNotFoundError):
            self._storage.rm(f"{self._path}/{name}")

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except Exception as error:  # noqa: BLE001 (each of fsspec's back ends has exceptions of its own)
            # Their messages may quote a request, tokens included.
            reason = getattr(error, "strerror", None) or type(error).__name__
            raise StorageError(f"cannot {action} {self}: {reason}") from None

"""The state folder: its database, its lock, and its format version. Imports nothing heavy."""

import fcntl
import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, Self

from zeek_bridge.errors import UserError
from zeek_bridge.store.files import private

FORMAT = 2  # Of everything in the folder, checkpoint files included.
_MAX_JOURNAL_BYTES = 4 << 20
_SCHEMA = Path(__file__).with_name("schema.sql")


class StateInUse(UserError):
    pass


class StateFolder:
    """Any number of processes may read and write the database. Only the lock's holder runs the engine.

    Opening a state of an earlier format migrates it.
    """

    def __init__(self, path: Path, *, create: bool = False) -> None:
        self.path = path = path.expanduser()
        self._lock: IO[bytes] | None = None
        self._database = database = path / "state.db"
        try:
            if not (database.exists() and database.stat().st_size):
                self._prepare_new(create)
            self.db = sqlite3.connect(database, timeout=30, isolation_level=None)
            self.db.row_factory = sqlite3.Row
            self._check_format()
            self.db.execute(f"PRAGMA journal_size_limit = {_MAX_JOURNAL_BYTES}")
        except OSError as error:
            raise UserError(f"cannot open the state in {path}: {error.strerror}") from error
        except sqlite3.OperationalError as error:
            raise UserError(f"cannot open {database}: {error}") from error
        except sqlite3.DatabaseError as error:
            raise self._lost(f"damaged ({error})") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.db.close()
        if self._lock:
            self._lock.close()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield self.db

    def get(self, key: str, default: Any = None) -> Any:
        row = self.db.execute("SELECT value FROM facts WHERE key = ?", (key,)).fetchone()
        return json.loads(row["value"]) if row else default

    def put(self, key: str, value: Any) -> None:
        self.db.execute("REPLACE INTO facts VALUES (?, ?)", (key, json.dumps(value)))

    def subfolder(self, name: str) -> Path:
        (folder := self.path / name).mkdir(0o700, exist_ok=True)
        return folder

    def model_versions(self) -> list[int]:
        return sorted(int(file.stem) for file in self.path.glob("models/*.npz") if file.stem.isdigit())

    def model_file(self, version: int) -> Path:
        return self.path / "models" / f"{version:06}.npz"

    def lock(self) -> None:
        """Takes the folder for this process until it exits, however it exits."""
        self._lock = self._locked()

    def _locked(self) -> IO[bytes]:
        # Root would leave files that the owner cannot read, and would unpickle what the owner wrote.
        if (owner := self._database.stat().st_uid) != os.geteuid():
            raise UserError(f"the state in {self.path} belongs to user {owner}; run this as that user")
        file = open(self.path / "lock", "ab", opener=private)  # noqa: SIM115
        for _ in range(10):  # `is_locked` holds it for an instant.
            if _try_lock(file, fcntl.LOCK_EX):
                return file
            time.sleep(0.02)
        file.close()
        raise StateInUse(f"another zeek-bridge is running on the state in {self.path}")

    def is_locked(self) -> bool:
        try:
            with (self.path / "lock").open("rb") as file:
                return not _try_lock(file, fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def disk_bytes(self) -> int:
        total = 0
        for file in self.path.rglob("*"):
            try:
                total += file.stat().st_size
            except FileNotFoundError:  # A checkpoint has just replaced it.
                continue
        return total

    def check_database(self) -> None:
        """Reads all of it. Whoever goes on to delete files on its word does this first."""
        try:
            [finding] = self.db.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.DatabaseError as error:
            finding = str(error)
        if finding != "ok":
            raise self._lost(f"damaged ({finding.splitlines()[-1]})")

    def _prepare_new(self, create: bool) -> None:
        if self._has_saved_files():  # A new database would disown them, and they would be deleted.
            raise self._lost("empty" if self._database.exists() else "missing")
        if not create:
            raise UserError(
                f"there is no state in {self.path}; name the right folder with --state, or start `run`"
            )
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        os.close(private(self._database, os.O_CREAT | os.O_RDWR))

    def _has_saved_files(self) -> bool:
        return any(self.path.glob("checkpoint/*")) or bool(self.model_versions())

    def _lost(self, how: str) -> UserError:
        return UserError(
            f"{self._database} is {how}; restore it from a backup, or move the folder away to start again"
        )

    def _check_format(self) -> None:
        found = self.db.execute("PRAGMA user_version").fetchone()[0]
        if found > FORMAT:
            raise UserError(
                f"the state in {self.path} has format {found}; this zeek-bridge reads {FORMAT}, so upgrade it"
            )
        if not found:
            if self._has_saved_files():
                raise self._lost("empty")
            self.db.execute("PRAGMA auto_vacuum = INCREMENTAL")  # Lets eviction give space back.
            self.db.execute("PRAGMA journal_mode = WAL")
            self.db.executescript(
                f"BEGIN IMMEDIATE; {_SCHEMA.read_text()}; PRAGMA user_version = {FORMAT}; COMMIT"
            )
        elif found < FORMAT:
            self._migrate(found)

    def _migrate(self, found: int) -> None:
        from zeek_bridge.store.migrations import migrate

        try:
            lock = self._locked()
        except StateInUse:
            raise UserError(
                f"the state in {self.path} has format {found} and is in use; restart the zeek-bridge that"
                " runs on it, or wait until that has converted it"
            ) from None
        with lock:
            self.check_database()
            migrate(self.db, self.path)


def _try_lock(file: IO[bytes], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True

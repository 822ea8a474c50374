"""Watch over SQLite's files: notice when one is deleted or replaced, and keep the write-ahead log short."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from tickwatch.errors import StorageError

# A log that has grown past this size is copied into the database. SQLite then cuts the file back to this size.
LOG_BYTES = 16 * 1024 * 1024
# Every write is followed by a check. Before a transaction, one that is this recent will do.
CHECKED_FOR = 0.01
# Longer than one tick of the clock that stamps files.
STAMP_TICK = 0.05

_FileId = tuple[int, int]
_LOG, _FOLDER = "tickwatch_log", "tickwatch_folder"


class Files:
    """An open file outlives its name, so SQLite goes on committing to one that no other process will ever see."""

    def __init__(self, path: Path) -> None:
        self._path, self._log, self._folder = str(path), f"{path}-wal", str(path.parent)
        self.forget()

    def forget(self) -> None:
        """Accept whichever file is there next. Only for when no connection is open."""
        self._opened: _FileId | None = None
        self._lost: str | None = None
        self._checked_at = self._measured_at = 0.0

    def open(self, timeout: float) -> sqlite3.Connection:
        if self._opened is None:
            try:
                with suppress(FileExistsError):
                    os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            except OSError as error:
                raise StorageError(
                    f"Cannot create {self._path}: {error.strerror}. Choose a folder that exists and can be written to."
                ) from None
        self.check_database()
        return sqlite3.connect(self._path, timeout=timeout, check_same_thread=False)

    def check_database(self) -> None:
        status = self._same(self._path, self._opened)
        self._opened = status.st_dev, status.st_ino

    def check_lately(self, info: dict[Any, Any]) -> None:
        if self._lost or _LOG not in info or time.monotonic() - self._checked_at > CHECKED_FOR:
            self.check(info)

    def check_after_write(self, info: dict[Any, Any]) -> int:
        """Like `check`, but between quick writes it is enough that no name in the folder has changed since the last.

        After a `stat` of the log, Linux gives its next write a new time stamp, which slows that commit by a sixth.
        Without one the log's size is given as 0, which puts off a checkpoint until the next full check.
        """
        try:
            folder = os.stat(self._folder)
        except OSError:
            return self.check(info)
        state = folder.st_dev, folder.st_ino, folder.st_ctime_ns
        if not self._lost and info.get(_FOLDER) == state and time.monotonic() - self._measured_at <= CHECKED_FOR:
            return 0
        self._measured_at = time.monotonic()
        # A second change in the same tick of the file system's clock would not show, so a fresh stamp proves nothing.
        info[_FOLDER] = state if time.time() - folder.st_ctime > STAMP_TICK else None
        return self.check(info)

    def check(self, info: dict[Any, Any]) -> int:
        """Raise unless the connection with this `info` has the files that have our names. Return the log's size."""
        self.check_database()
        # The log comes and goes, but it stays for as long as any connection that has used it is open.
        log = self._same(self._log, info.get(_LOG))
        info[_LOG], self._checked_at = (log.st_dev, log.st_ino), time.monotonic()
        return log.st_size

    def _same(self, path: str, expected: _FileId | None) -> os.stat_result:
        if self._lost is None:
            try:
                status = os.stat(path)
            except FileNotFoundError:
                self._lost = f"{path} was deleted or moved"
            except OSError as error:
                raise StorageError(f"The database file {path} cannot be reached: {error.strerror}.") from None
            else:
                if expected in (None, (status.st_dev, status.st_ino)):
                    return status
                self._lost = f"{path} was replaced"
        # SQLite has a code for this, though it checks for it only in other journal modes.
        moved = sqlite3.OperationalError(self._lost)
        moved.sqlite_errorname = "SQLITE_READONLY_DBMOVED"
        raise StorageError(
            f"The database file {self._lost} while this process had it open, so nothing can be stored. "
            "Stop every process that uses it, put the right file in place, and start them again."
        ) from moved


def checkpoint(connection: Any, connect: Callable[[], sqlite3.Connection]) -> None:
    """Copy the log into the database, while a second connection holds the write lock.

    Before 3.51.3, SQLite can lose a commit that restarts the log just as a checkpoint begins. The lock keeps every
    writer out, in any process. SQLite's own FULL mode would not do: it goes on without the lock if it cannot get it.
    """
    # The caller's commit is already durable, and the next writer tries again.
    with suppress(sqlite3.Error, StorageError), closing(connect()) as holder:
        holder.execute("BEGIN IMMEDIATE")
        connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

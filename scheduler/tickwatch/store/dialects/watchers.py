"""Wait for hints of new jobs, in the cheapest way that each database allows."""

import select
import socket
import sqlite3
import sys
import time
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Engine

from tickwatch.errors import StorageError
from tickwatch.repository import Hint
from tickwatch.store.dialects.base import NETWORK_TIMEOUT
from tickwatch.store.schema import SEPARATOR

# MySQL, and PostgreSQL behind a pooler, cannot announce a commit, so workers look for new jobs this often.
SERVER_POLL = 0.1
# SQLite is asked this often while it is busy, and always where its log cannot be watched.
SQLITE_POLL = 0.015
# Most commits add no job, among them a worker's own, so those give a hint no more often than this.
SQLITE_VAGUE_GAP = 0.1
# A commit shows only once its write has been synced, so it is looked for at ever longer intervals.
FIRST_LOOK, LAST_LOOK = 0.001, 0.5


class _Mark(NamedTuple):
    version: object
    last_job: object


class Poller:
    """Hints at regular times. The other watchers sleep as it does."""

    def __init__(self) -> None:
        self._wakeup, self._alarm = socket.socketpair()
        self._interrupted = False

    def wait(self, seconds: float) -> list[Hint]:
        self._sleep(min(seconds, SERVER_POLL))
        return [None]

    def interrupt(self) -> None:
        self._interrupted = True
        with suppress(OSError):
            self._alarm.send(b"\0")

    def close(self) -> None:
        self._wakeup.close()
        self._alarm.close()

    def _sleep(self, seconds: float, *sources: Any) -> bool:
        """Return early when interrupted, or with True when one of the sources can be read."""
        readable = select.poll()
        for source in (self._wakeup, *sources):
            readable.register(source, select.POLLIN)
        return bool(readable.poll(1000 * max(0.0, seconds))) and not self._interrupted


class Listener(Poller):
    """PostgreSQL's LISTEN, on a connection that never returns to the pool."""

    def __init__(self, engine: Engine, channel: str) -> None:
        self._connection = engine.raw_connection()
        self._driver: Any = self._connection.driver_connection
        self._connection.detach()
        self._listen = f"LISTEN {channel}"
        self._heard_at = -inf
        super().__init__()

    def wait(self, seconds: float) -> list[Hint]:
        import psycopg

        try:
            if time.monotonic() - self._heard_at > NETWORK_TIMEOUT:
                # Repeating it shows whether a quiet connection is still alive.
                self._driver.autocommit = True
                self._driver.execute(self._listen, prepare=False)
                self._heard_at = time.monotonic()
                if self._driver.execute("SHOW transaction_read_only", prepare=False).fetchone()[0] == "on":
                    raise StorageError("The connection that listens for new jobs is to a read-only server.")
                return [None]
            link = self._driver.pgconn
            if not self._sleep(seconds, link.socket):
                return []
            link.consume_input()
            self._heard_at = time.monotonic()
            lanes = [each.extra.decode().split(SEPARATOR) for each in iter(link.notifies, None)]
            return [(lane[1], lane[2]) if len(lane) == 3 else None for lane in lanes]
        except psycopg.Error as error:
            raise StorageError(f"The connection that listens for new jobs failed: {error}") from error

    def close(self) -> None:
        super().close()
        self._driver.close()
        self._connection.invalidate()


class CommitWatcher(Poller):
    """Notices commits to SQLite by any other connection: by asking while there are many, and else by its log."""

    def __init__(self, connection: sqlite3.Connection, path: Path, jobs: str) -> None:
        super().__init__()
        self._connection = connection
        self._jobs = jobs
        self._seen = self._hinted = _Mark(None, None)
        self._hinted_at = self._active_at = -inf
        # After a first read, the log exists for as long as this connection does.
        self._read()
        self._writes = _watch_writes(f"{path}-wal")

    def wait(self, seconds: float) -> list[Hint]:
        deadline = time.monotonic() + seconds
        while not self._interrupted:
            now = time.monotonic()
            rested = now - self._hinted_at > SQLITE_VAGUE_GAP
            if self._seen.last_job != self._hinted.last_job or (self._seen != self._hinted and rested):
                self._hinted, self._hinted_at = self._seen, now
                return [None]
            if now >= deadline:
                break
            if self._writes is None or not rested:
                self._sleep(SQLITE_POLL)
            elif self._await_write(deadline - now, now - self._active_at):
                self._sleep(FIRST_LOOK)
            self._read()
        return []

    def close(self) -> None:
        super().close()
        self._connection.close()
        if self._writes is not None:
            self._writes.close()

    def _await_write(self, seconds: float, quiet: float) -> bool:
        if written := self._sleep(min(seconds, 3 * quiet) if quiet < LAST_LOOK else seconds, self._writes):
            self._writes.read(0)
            self._active_at = time.monotonic()
        return written

    def _read(self) -> None:
        with suppress(sqlite3.Error):
            [(version,)] = self._connection.execute("PRAGMA data_version").fetchall()
            if version != self._seen.version:
                last_job = self._connection.execute("SELECT seq FROM sqlite_sequence WHERE name = ?", [self._jobs])
                self._seen = _Mark(version, last_job.fetchall())


def _watch_writes(path: str) -> Any:
    """Return None where the system has no inotify, or has none to spare."""
    if sys.platform != "linux":
        return None
    from inotify_simple import INotify, flags

    writes = None
    try:
        writes = INotify()
        writes.add_watch(path, flags.MODIFY)
    except OSError:
        if writes is not None:
            writes.close()
        return None
    return writes

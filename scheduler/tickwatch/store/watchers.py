"""Wait for hints of new jobs, in the cheapest way that each database allows."""

import select
import socket
import sqlite3
import sys
import time
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any

from sqlalchemy import Engine

from tickwatch.errors import StorageError
from tickwatch.repository import Hint
from tickwatch.store.dialect import NETWORK_TIMEOUT
from tickwatch.store.schema import SEPARATOR

# MySQL cannot announce a commit, so workers look for new jobs this often.
MYSQL_POLL = 0.1
# SQLite gives hints no more often than this. Where its log cannot be watched, it is asked this often.
SQLITE_POLL = 0.015
# A commit shows only once its write has been synced, so it is looked for after each doubling of the time.
FIRST_LOOK, LAST_LOOK = 0.001, 0.5


class Poller:
    """Hints at regular times. The other watchers sleep as it does."""

    def __init__(self) -> None:
        self._wakeup, self._alarm = socket.socketpair()
        self._interrupted = False

    def wait(self, seconds: float) -> list[Hint]:
        self._sleep(min(seconds, MYSQL_POLL))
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
    """Notices any commit to SQLite by another connection, from shared memory and without reading a table."""

    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        super().__init__()
        self._connection = connection
        self._version = None
        # After a first read, the log exists for as long as this connection does.
        self._changed()
        self._writes = _watch_writes(f"{path}-wal")
        # Whatever was committed before now has had no hint.
        self._version, self._pause, self._hinted_at = None, FIRST_LOOK, -inf

    def wait(self, seconds: float) -> list[Hint]:
        deadline = time.monotonic() + seconds
        self._sleep(self._hinted_at + SQLITE_POLL - time.monotonic())
        while not self._changed():
            if self._interrupted or (left := deadline - time.monotonic()) <= 0:
                return []
            if self._writes is None:
                self._sleep(SQLITE_POLL)
            elif self._sleep(min(left, self._pause), self._writes):
                self._writes.read(0)
                self._pause = FIRST_LOOK
                self._sleep(FIRST_LOOK)
            else:
                self._pause = 2 * self._pause if self._pause < LAST_LOOK else inf
        self._hinted_at, self._pause = time.monotonic(), max(self._pause, LAST_LOOK / 8)
        return [None]

    def close(self) -> None:
        super().close()
        self._connection.close()
        if self._writes is not None:
            self._writes.close()

    def _changed(self) -> bool:
        seen = self._version
        with suppress(sqlite3.Error):
            self._version = self._connection.execute("PRAGMA data_version").fetchall()[0][0]
        return seen != self._version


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

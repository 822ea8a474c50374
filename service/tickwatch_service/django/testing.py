"""Keep the jobs of Django's tests in a SQLite file of their own, which follows the rollbacks of Django's connections.

Django's test database cannot hold them: it may be in memory, and many tests have none or may not touch it.
"""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any
from weakref import WeakSet

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from tickwatch import ConfigurationError

FOLDER_PREFIX = "tickwatch-django-tests-"

_testing = False
_files: "WeakSet[TestFile]" = WeakSet()


def tests_are_running() -> bool:
    """Say whether this process runs tests. That includes the imports before the first, and all after the last."""
    global _testing
    _testing = _testing or (
        ("django.test.utils" in sys.modules and hasattr(sys.modules["django.test.utils"]._TestState, "saved_data"))
        or ("pytest_django.plugin" in sys.modules and "PYTEST_VERSION" in os.environ)
        or (sys.argv[1:2] == ["test"] and _is_django_command(sys.argv[0]))
    )
    return _testing


def refuse_worker() -> None:
    if tests_are_running():
        raise ConfigurationError(
            "A worker cannot run in Django's tests, because its processes would use the project's real DATABASES. "
            "Use tickwatch.testing.run_jobs."
        )


def _is_django_command(program: str) -> bool:
    return program.endswith(("manage.py", "django-admin", os.path.join("django", "__main__.py")))


def connections_in_transactions() -> list[Any]:
    """Return the connections in whose open transactions the test has used an app, on any thread."""
    return list({copy.connection: None for file in _files for copy in file._copies})


def new_path() -> str:
    from multiprocessing.util import Finalize

    folder = tempfile.mkdtemp(prefix=FOLDER_PREFIX)
    # Unlike `atexit`, this also runs in the processes of --parallel, and only in the one that made the folder.
    Finalize(None, shutil.rmtree, (folder, True), exitpriority=0)
    return os.path.join(folder, "jobs.db")


@dataclass
class _Copy:
    """The file as it was before its first use inside these savepoints of a connection's transaction."""

    connection: Any
    savepoints: set[str]
    data: sqlite3.Connection

    def __del__(self) -> None:
        self.data.close()


class TestFile:
    """A file that has its tables. With `empties`, a test that no transaction surrounds starts with it as it is now."""

    __test__ = False

    def __init__(self, path: str, empties: bool, after_restoring: Callable[[], None]) -> None:
        _follow_django()
        self._path = path
        self._after_restoring = after_restoring
        self._pid = os.getpid()
        self._copies: list[_Copy] = []
        self._empty = _Copy(None, set(), self._read()) if empties else None
        self._test: str | None = None
        _files.add(self)

    def before_use(self) -> None:
        # pytest ends the variable with the phase, such as " (setup)".
        test = os.environ.get("PYTEST_CURRENT_TEST", "").rpartition(" ")[0]
        if test != self._test:
            self.end_test()
            self._test = test
        # The connections of earlier copies are included for the threads that a test starts.
        known = [*connections.all(initialized_only=True), *(copy.connection for copy in self._copies)]
        for connection in dict.fromkeys(known):
            if connection.in_atomic_block:
                self._copy_for(connection)

    def end_test(self) -> None:
        if self._empty and self._test is not None and not self._copies:
            self._restore(self._empty)
            self._test = None

    def committed(self, connection: Any) -> None:
        self._copies = [copy for copy in self._copies if copy.connection is not connection]

    def rolled_back(self, connection: Any, savepoint: str | None = None) -> None:
        for at, copy in enumerate(self._copies):
            if copy.connection is connection and (savepoint is None or savepoint in copy.savepoints):
                del self._copies[at:]
                self._restore(copy)
                return

    def _copy_for(self, connection: Any) -> None:
        still_open, covered, kept = set(filter(None, connection.savepoint_ids)), None, []
        for copy in self._copies:
            if copy.connection is connection:
                # Once its savepoint has been released, a copy is needless if an earlier one covers the same others.
                if copy.savepoints & still_open == covered:
                    continue
                covered = copy.savepoints & still_open
            kept.append(copy)
        self._copies = kept if covered == still_open else [*kept, _Copy(connection, still_open, self._read())]

    def _read(self) -> sqlite3.Connection:
        data = sqlite3.connect(":memory:", check_same_thread=False)
        with closing(sqlite3.connect(self._path)) as file:
            file.backup(data)
        return data

    def _restore(self, copy: _Copy) -> None:
        # After a fork, as with --parallel, the file is still the parent's.
        if self._pid == os.getpid() and os.path.exists(self._path):
            with closing(sqlite3.connect(self._path)) as file:
                file.execute("PRAGMA synchronous=OFF")
                copy.data.backup(file)
            self._after_restoring()


@cache
def _follow_django() -> None:
    """Django has no signal for a rollback or for the end of a test, and tests count its `on_commit` callbacks."""
    from django.test import SimpleTestCase

    _after(BaseDatabaseWrapper, "commit", TestFile.committed)
    _after(BaseDatabaseWrapper, "rollback", TestFile.rolled_back)
    _after(BaseDatabaseWrapper, "savepoint_rollback", TestFile.rolled_back)
    _after(SimpleTestCase, "_post_teardown", lambda file, _: file.end_test())


def _after(cls: type, name: str, tell: Callable[..., None]) -> None:
    method = getattr(cls, name)

    @wraps(method)
    def told(*args: Any, **named: Any) -> None:
        method(*args, **named)
        for file in list(_files):
            tell(file, *args, *named.values())

    setattr(cls, name, told)

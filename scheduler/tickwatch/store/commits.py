"""Call back when a transaction that belongs to the caller commits."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, event

from tickwatch.runtime.transactions import OpenTransaction
from tickwatch.store.borrowed import connection_of


class _Waiting:
    """The callbacks of a connection's current transaction. It holds no reference to the connection."""

    def __init__(self, connection: Connection) -> None:
        self.callbacks: list[Callable[[], None]] = []
        # For each open savepoint, how many callbacks there were when it began.
        self._marks: list[int] = []
        for name in ("commit", "rollback", "savepoint", "release_savepoint", "rollback_savepoint"):
            event.listen(connection, name, getattr(self, f"_on_{name}"))
        event.listen(connection, "commit_twophase", self._on_commit)
        event.listen(connection, "rollback_twophase", self._on_rollback)

    def _on_commit(self, *_: object) -> None:
        callbacks = self.callbacks
        self._on_rollback()
        for callback in callbacks:
            callback()

    def _on_rollback(self, *_: object) -> None:
        self.callbacks, self._marks = [], []

    def _on_savepoint(self, *_: object) -> None:
        self._marks.append(len(self.callbacks))

    def _on_release_savepoint(self, *_: object) -> None:
        del self._marks[-1:]

    def _on_rollback_savepoint(self, *_: object) -> None:
        # A savepoint without a mark began before the first callback was added.
        del self.callbacks[self._marks.pop() if self._marks else 0 :]


_waiting: WeakKeyDictionary[Connection, _Waiting] = WeakKeyDictionary()


def after_commit(given: object, callback: Callable[[], None]) -> None:
    if isinstance(given, OpenTransaction):
        given.on_commit(callback)
        return
    connection = connection_of(given)
    if connection not in _waiting:
        _waiting[connection] = _Waiting(connection)
    _waiting[connection].callbacks.append(callback)

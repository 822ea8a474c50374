"""`app.observers`: the objects of which each app has one, such as its health monitor and its metrics."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

App = TypeVar("App")
T = TypeVar("T")


class Observers(Generic[App]):
    """An observer is known by the class or function that makes it from the app, and lives as long as the app."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._made: dict[object, Any] = {}
        # Reentrant, because an observer may ask for others while it is being made.
        self._making = threading.RLock()

    def get(self, kind: Callable[[App], T]) -> T:
        """Return the app's `kind(app)`, making it the first time."""
        with self._making:
            if kind not in self._made:
                self._made[kind] = kind(self._app)
            return cast(T, self._made[kind])

    def find(self, kind: Callable[[App], T]) -> T | None:
        """Return what `get` has made, without making it."""
        return cast("T | None", self._made.get(kind))

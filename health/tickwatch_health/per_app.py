"""State that belongs to an app and lives exactly as long."""

import threading
from collections.abc import Callable
from typing import TypeVar, cast

from tickwatch import Scheduler

T = TypeVar("T")

_making = threading.RLock()


def per_app(app: Scheduler, kind: Callable[[Scheduler], T]) -> T:
    """Return the app's one `kind(app)`. The app holds it: a weak map would never let go of a value that has its key."""
    with _making:
        owned = vars(app).setdefault("_observers", {})
        if kind not in owned:
            owned[kind] = kind(app)
        return cast(T, owned[kind])


def existing(app: Scheduler, kind: Callable[[Scheduler], T]) -> T | None:
    """Return what `per_app` has made, without making it."""
    return cast("T | None", vars(app).get("_observers", {}).get(kind))

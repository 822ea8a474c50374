"""Keep what was read about an app's tasks until any of them changes."""

import time
from collections.abc import Callable
from math import inf
from typing import Any, TypeVar, cast

T = TypeVar("T")

REVISION_TTL = 0.5
VALUE_TTL = 3600


class RevisionCache:
    """The revision is a number in the database that every change to a task raises.

    No lock is held during a read, so one that hangs on a dead connection does not hold up a later one.
    """

    def __init__(self, read_revision: Callable[[], int]) -> None:
        self._read_revision = read_revision
        self._known = (-inf, 0)
        self._changed_at = -inf
        self._values: dict[str, tuple[int, float, Any]] = {}

    def revision(self, fresh: bool = False) -> int:
        """Unless `fresh`, the answer may miss a change that another process made within `REVISION_TTL`."""
        (asked_at, revision), now = self._known, time.monotonic()
        if fresh or asked_at <= self._changed_at or now - asked_at > REVISION_TTL:
            revision = self._read_revision()
            self._known = (now, revision)
        return revision

    def get(self, name: str, revision: int, read: Callable[[], T]) -> tuple[T, bool]:
        """Return the value of this name at this revision, and whether it was kept from an earlier read."""
        kept, now = self._values.get(name), time.monotonic()
        if kept and kept[0] == revision and now - kept[1] < VALUE_TTL:
            return cast(T, kept[2]), True
        value = read()
        self._values[name] = revision, now, value
        return value, False

    def invalidate(self) -> None:
        """Note that this process has changed a task, so that the next caller asks for the revision."""
        self._changed_at = time.monotonic()

    def clear(self) -> None:
        self._values.clear()

"""`app.notes`: small values that the processes of an app share, such as the record of alerts."""

from collections.abc import Callable
from typing import TypeVar

import msgspec

from tickwatch.repository import ScheduleRepository

T = TypeVar("T")


class Notes:
    """A note is JSON, and is changed by compare-and-set: `write` takes the revision that `read` returned."""

    def __init__(self, repository: Callable[[], ScheduleRepository]) -> None:
        self._repository = repository

    def read(self, key: str, kind: type[T]) -> tuple[T, int | None]:
        """Return a note's value and revision. The value of one that is missing or unreadable is `kind()`."""
        note = next((note for note in self._repository().notes.read(key) if note.key == key), None)
        if note is None:
            return kind(), None
        try:
            return msgspec.json.decode(note.value, type=kind), note.revision
        except msgspec.DecodeError:
            return kind(), note.revision

    def write(self, key: str, value: object, revision: int | None) -> bool:
        """Return False, having changed nothing, if another process has written the note since it was read."""
        return self._repository().notes.write(key, msgspec.json.encode(value).decode(), revision)

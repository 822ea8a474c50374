"""`app.storage`: where an app's data is, and the format that it is in."""

from collections.abc import Callable

from tickwatch.repository import ScheduleRepository


class Storage:
    def __init__(self, repository: Callable[[], ScheduleRepository]) -> None:
        self._repository = repository

    @property
    def location(self) -> str:
        """Say where the data is, without secrets."""
        return self._repository().location

    def prepare(self) -> None:
        """Read the database's URL and import its driver, raising any mistake in them. It does not connect."""
        self._repository()

    def migrate(self) -> int:
        """Create or upgrade the tables, and return the version of their schema."""
        return self._repository().migrate()

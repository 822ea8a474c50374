"""`app.storage`: where an app's data is, and the format that it is in."""

from collections.abc import Callable
from typing import Literal, Protocol, runtime_checkable

from msgspec import Struct

from tickwatch.repository import ScheduleRepository


class Migration(Struct, frozen=True):
    """`change` is `unknown` for a repository that cannot say which version it had before."""

    version: int
    change: Literal["created", "upgraded", "nothing", "unknown"]
    previous: int | None = None


@runtime_checkable
class _Versioned(Protocol):
    def stored_version(self) -> int | None: ...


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

    def migrate(self) -> Migration:
        """Create or upgrade the tables."""
        repository = self._repository()
        if not isinstance(repository, _Versioned):
            return Migration(repository.migrate(), "unknown")
        previous, version = repository.stored_version(), repository.migrate()
        if previous is None:
            return Migration(version, "created")
        return Migration(version, "nothing" if previous == version else "upgraded", previous)

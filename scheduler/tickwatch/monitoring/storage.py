"""`app.storage`: where an app's data is, and the format that it is in."""

from collections.abc import Callable
from math import inf
from typing import Literal, Protocol, runtime_checkable

from msgspec import Struct

from tickwatch.errors import StorageError
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.diagnostics import Cause as Cause
from tickwatch.repository.diagnostics import diagnostics_of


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

    def probe(self) -> None:
        """Commit a write that leaves nothing behind, or raise. It does nothing if the repository has no such write."""
        if diagnostics := diagnostics_of(self._repository()):
            diagnostics.probe()

    def cause_of(self, error: BaseException) -> Cause | None:
        """Say why the database refused, if the error shows it."""
        diagnostics = diagnostics_of(self._repository()) if isinstance(error, StorageError) else None
        return diagnostics.cause_of(error) if diagnostics else None

    def seconds_since(self, cause: Cause) -> float:
        """Return how long ago the database last refused this process a statement for this cause."""
        diagnostics = diagnostics_of(self._repository())
        return diagnostics.seconds_since(cause) if diagnostics else inf

    def look_for_lock(self) -> None:
        """Ask the server whether a statement waits for a lock, which `seconds_since("locked")` then shows."""
        if diagnostics := diagnostics_of(self._repository()):
            diagnostics.look_for_lock()

    def migrate(self) -> Migration:
        """Create or upgrade the tables."""
        repository = self._repository()
        if not isinstance(repository, _Versioned):
            return Migration(repository.migrate(), "unknown")
        previous, version = repository.stored_version(), repository.migrate()
        if previous is None:
            return Migration(version, "created")
        return Migration(version, "nothing" if previous == version else "upgraded", previous)

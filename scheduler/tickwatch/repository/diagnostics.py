"""An optional part of a repository, from which health learns why work is not being done."""

from typing import Literal, Protocol

# Why the storage refused a statement. "gone" is a database or a table that no longer exists.
Cause = Literal["full", "read_only", "locked", "gone", "denied", "damaged", "io", "connections"]


class Diagnostics(Protocol):
    def probe(self) -> None:
        """Commit a write that leaves nothing behind, or raise `StorageError`."""

    def cause_of(self, error: BaseException) -> Cause | None:
        """Classify an error that the repository raised."""

    def seconds_since(self, cause: Cause) -> float:
        """Return how long ago this process last had a statement refused for this cause. It makes no call."""

    def look_for_lock(self) -> None:
        """Ask the server whether a statement waits for a lock. If one does, that counts as a refusal for "locked"."""

    def running(self, handler: str) -> int:
        """Count the handler's running jobs, as `max_concurrency` does."""

    def starts(self, handler: str, seconds: float) -> int:
        """Count the handler's starts in the last so many seconds, as `rate_limit` does."""

    def blocking_locks(self) -> int:
        """Count the overlap locks that have made a tick skip, or whose worker is silent."""


def diagnostics_of(repository: object) -> Diagnostics | None:
    return getattr(repository, "diagnostics", None)

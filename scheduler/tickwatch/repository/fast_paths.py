"""Methods that a repository may offer for speed. The functions here find them, or do without."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

from tickwatch.clock import Instant
from tickwatch.repository.queue import Applied, Intake, TickStore
from tickwatch.repository.records import Advance, NewJob, Receipt, TaskRow

# The handler and queue of a lane that may have new jobs, or None if it could be any.
Hint = tuple[str, str] | None


class GroupIntake(Protocol):
    """An `intake` that can store unrelated jobs together."""

    def add_each(self, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
        """Like `add` for each of these jobs, none exclusive, with one commit. One that is refused fails no other.

        A job whose key an open transaction holds gets a `KeyHeldError` at once, so that the others need not wait.
        """


class TicksAhead(Protocol):
    """A `ticks` that can write the jobs of many tasks shortly before they are due."""

    def crowd(self, at: Instant, limit: int) -> int:
        """Count the tasks due by then, up to `limit`. Return 0 if `advance_at` would hold up other writers."""

    def advance_at(self, at: Instant, limit: int, plan: Callable[[TaskRow], Advance]) -> Applied:
        """Plan and write the ticks of an instant within the next second, and commit them once it has come.

        A task is left for `advance` if it has an unfinished exclusive job or an error, and all are during maintenance.
        """


class Watcher(Protocol):
    def wait(self, seconds: float) -> list[Hint]:
        """Return early with a hint for each lane that may have new jobs. Hints may miss jobs and may invent them."""

    def interrupt(self) -> None:
        """End the wait in progress, from another thread, and any later one."""

    def close(self) -> None: ...


class Watchable(Protocol):
    """A repository that can tell workers of new jobs sooner than their next poll."""

    def watch(self) -> Watcher: ...


class Tidying(Protocol):
    """A repository whose queue gets slower with each finished job, until it is tidied."""

    def tidy(self) -> None:
        """Every worker calls this every few seconds, so it must be cheap when there is little to do."""


def add_each(intake: Intake, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
    if _offers(intake, "add_each", in_place_of="add"):
        return cast(GroupIntake, intake).add_each(jobs)
    return add_one_by_one(intake, jobs)


def add_one_by_one(intake: Intake, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
    receipts: list[Receipt | Exception] = []
    for job in jobs:
        try:
            receipts.append(intake.add(job, None))
        except Exception as error:
            receipts.append(error)
    return receipts


def ticks_ahead(ticks: TickStore) -> TicksAhead | None:
    offered = hasattr(ticks, "crowd") and _offers(ticks, "advance_at", in_place_of="advance")
    return cast(TicksAhead, ticks) if offered else None


def watch(repository: object) -> Watcher:
    return cast(Watchable, repository).watch() if hasattr(repository, "watch") else _NoHints()


def tidy(repository: object) -> None:
    if hasattr(repository, "tidy"):
        cast(Tidying, repository).tidy()


class _NoHints:
    def __init__(self) -> None:
        self._interrupted = threading.Event()

    def wait(self, seconds: float) -> list[Hint]:
        self._interrupted.wait(seconds)
        return []

    def interrupt(self) -> None:
        self._interrupted.set()

    def close(self) -> None:
        return


def _offers(part: Any, fast: str, in_place_of: str) -> bool:
    """Say whether a part has a fast method that does not go around its own version of the plain one.

    A wrapper or a subclass that overrides only the plain method gets the fast one from further in, and must not use it.
    """
    if not hasattr(part, fast):
        return False
    for namespace in (getattr(part, "__dict__", {}), *map(vars, type(part).__mro__)):
        if fast in namespace or in_place_of in namespace:
            return fast in namespace
    # The part passes both names on to another, which may be a wrapper too.
    owner = getattr(getattr(part, in_place_of), "__self__", part)
    return owner is part or _offers(owner, fast, in_place_of)

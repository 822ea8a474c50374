"""Delete old history, a batch at a time."""

from collections.abc import Callable

from tickwatch.clock import SECOND
from tickwatch.errors import InvalidArgumentError
from tickwatch.repository import ScheduleRepository

# Small enough that SQLite's only writer is never held for long.
PRUNE_BATCH = 1_000
MOST_DAYS = 36_500


def prune_all(repository: ScheduleRepository, days: float, progress: Callable[[int], object] | None) -> int:
    if isinstance(days, bool) or not isinstance(days, int | float) or not 0 <= days <= MOST_DAYS:
        raise InvalidArgumentError(f"days must be a number from 0 to {MOST_DAYS:,}. Got {days!r}.", "days")
    total, started = 0, repository.now()
    # The age grows with the time taken, so that a busy fleet cannot keep this going for ever.
    while deleted := repository.history.prune(days * 86400 + (repository.now() - started) / SECOND, PRUNE_BATCH):
        total += deleted
        if progress:
            progress(deleted)
    return total

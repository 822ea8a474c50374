"""What a task did in each hour, in a form small enough to read a week of it at once."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from tickwatch.clock import SECOND, Instant
from tickwatch.models import FAILURES

MINUTE = 60 * SECOND
HOUR = 60 * MINUTE


class TaskHour(Struct, gc=False):
    """The executions of a task that started in one hour, and its skips that began in it.

    Each `_minutes` field has a bit for each minute of the hour, the lowest for the first.
    """

    task: str
    hour: Instant
    executions: int = 0
    failures: int = 0
    run_minutes: int = 0
    success_minutes: int = 0
    failure_minutes: int = 0
    skip_minutes: int = 0
    # The last tick of these skips, which may lie in a later hour. Zero if there are none.
    skipped_until: Instant = 0
    # When the last of these executions ended. The hour is pruned together with that one.
    ended_at: Instant = 0


class Hours(dict[tuple[str, Instant], TaskHour]):
    """Sums up executions and skips by task and hour."""

    def add_runs(self, task: str, started_at: Instant, ended_at: Instant, status: str, count: int) -> None:
        """Add executions that started in the same minute and ended alike."""
        hour, minute = self._of(task, started_at), 1 << started_at % HOUR // MINUTE
        hour.executions += count
        hour.run_minutes |= minute
        hour.ended_at = max(hour.ended_at, ended_at)
        if status == "success":
            hour.success_minutes |= minute
        elif status in FAILURES:
            hour.failures += count
            hour.failure_minutes |= minute

    def add_skips(self, skips: Iterable[Any]) -> "Hours":
        """Add skips, each given as its task, its first tick and its last."""
        for task, first, last in skips:
            hour = self._of(task, first)
            hour.skip_minutes |= minutes_between(first - hour.hour, last - hour.hour)
            hour.skipped_until = max(hour.skipped_until, last)
        return self

    def in_order(self) -> list[TaskHour]:
        """Sort by key, so that two writers lock the rows in one order and cannot deadlock."""
        return [self[key] for key in sorted(self)]

    def _of(self, task: str, instant: Instant) -> TaskHour:
        key = task, instant - instant % HOUR
        return self.get(key) or self.setdefault(key, TaskHour(*key))


def minutes_between(first: int, last: int) -> int:
    """Return the bits of the minutes from one offset into an hour to another, both included."""
    return (2 << min(last // MINUTE, 59)) - (1 << first // MINUTE)

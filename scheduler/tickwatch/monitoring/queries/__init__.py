"""`app.queries`: all that health, alerts, the console, the API and the CLI may read beyond the managers.

Nothing here writes or syncs definitions. A task is always given by its name, and a moment as an `Instant`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tickwatch.cache import Cache
from tickwatch.clock import SECOND, Instant
from tickwatch.models import Overview, WorkerInfo
from tickwatch.monitoring.queries.history import HistoryQueries
from tickwatch.monitoring.queries.jobs import JobQueries
from tickwatch.monitoring.queries.tasks import TaskQueries
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.hours import HOUR, MINUTE, TaskHour
from tickwatch.repository.reporting import RunningJob
from tickwatch.scheduling.clock_steps import SMALL_STEP, is_disbelieved

__all__ = ["HOUR", "MINUTE", "Queries", "RunningJob", "Setback", "TaskHour"]


class Setback(NamedTuple):
    """A large step back of the clock. Records are about to be corrected, unless the clock is `disbelieved`."""

    seconds: float
    disbelieved: bool


class Queries:
    def __init__(self, repository: Callable[[], ScheduleRepository], cache: Cache) -> None:
        self._repository = repository
        self.tasks = TaskQueries(repository, cache)
        self.jobs = JobQueries(repository, self.tasks)
        self.history = HistoryQueries(repository)

    def now(self) -> Instant:
        """Return the time on the database's clock. It is also the cheapest proof that the database answers."""
        return self._repository().now()

    def clock_setback(self) -> Setback | None:
        """Return the step back of the database's clock for which ticks are waiting, if there is one."""
        due = self._repository().ticks.due(1)
        behind = (due.clock.seen_at or due.now) - due.now
        if behind <= SMALL_STEP and due.clock.behind_since is None:
            return None
        return Setback(behind / SECOND, is_disbelieved(due.clock, due.now))

    def overview(self) -> Overview:
        return self._repository().fleet.overview()

    def workers(self) -> list[WorkerInfo]:
        """Return the live workers, oldest first."""
        return self._repository().fleet.workers()

    def running(self, tasks: Sequence[str]) -> dict[str, RunningJob]:
        """Map each of these tasks that has running jobs to the one that has run longest."""
        return self._repository().fleet.running(tasks)

    def failing(self, since: Instant, limit: int) -> list[str]:
        """Name the current tasks whose latest execution failed, and ended since then. The latest come first."""
        return self._repository().fleet.failing(since, limit)

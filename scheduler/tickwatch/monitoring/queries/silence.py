"""Compare what is on record for each task with its schedule. It finds ticks that vanish, whatever the cursor says."""

from collections.abc import Callable, Iterable

from tickwatch.clock import SECOND, Instant, to_instant
from tickwatch.errors import InvalidCronError
from tickwatch.models import Totals
from tickwatch.monitoring.holds import FleetState
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import UNREADABLE, TaskRow
from tickwatch.scheduling.schedule import Schedule

# Each pass looks at this many tasks in turn, and also at all that code defines unless there are more of those.
PAGE = 250
# Most tasks are cleared by their running counts, in one read. Of the others, a pass reads the history of this many.
MOST_LOOKUPS = 10
# A task that has never run is judged only for a tick this recent, since an older skip may have been pruned.
RECENT = 3600 * SECOND
MOST_REMEMBERED = 10_000


class SilenceAudit:
    """Goes through all tasks a page at a time, so that a pass costs the same however many there are."""

    def __init__(self, repository: Callable[[], ScheduleRepository], count_declared: Callable[[], int]) -> None:
        self._repository = repository
        self._count_declared = count_declared
        self._after: str | None = None
        self._silent: list[str] = []
        # The tick of each task for which a lookup has found a record.
        self._cleared: dict[str, Instant] = {}

    def run(self, fleet: FleetState, delay: float) -> list[tuple[str, Instant]]:
        """Return tasks with a tick over `delay` seconds ago, and no job or skip since. Each comes with that tick."""
        expected = [(task, *found) for task in self._sample() if (found := _expected(task, fleet, delay))]
        totals = self._repository().history.totals([task.name for task, *_ in expected]) if expected else {}
        suspects = [
            (task, tick, on_course)
            for task, tick, on_course in expected
            if self._cleared.get(task.name) != tick
            and not (on_course and _ran_between(totals.get(task.name), tick, fleet.now))
        ]
        suspects.sort(key=lambda each: (each[0].name not in self._silent, each[2]))
        if len(self._cleared) > MOST_REMEMBERED:
            self._cleared = {}
        silent = []
        for task, tick, on_course in suspects[:MOST_LOOKUPS]:
            # A cursor that agrees with the schedule gets the benefit of the doubt if history may have been pruned.
            expect_record = not on_course or (task.name not in totals and fleet.now - tick < RECENT)
            if self._is_silent(task.name, tick, fleet.now, fleet.now + round(delay * SECOND), expect_record):
                silent.append((task.name, tick))
            else:
                self._cleared[task.name] = tick
        self._silent = [name for name, _ in silent]
        return silent

    def _sample(self) -> Iterable[TaskRow]:
        tasks, first = self._repository().tasks, self._after is None
        page = tasks.page(PAGE, self._after)
        self._after, rows = page.next, {task.name: task for task in page}
        if page.next or not first:
            if self._count_declared() <= PAGE:
                rows |= {task.name: task for task in tasks.declared()}
            rows |= {name: task for name in self._silent if name not in rows and (task := tasks.get(name))}
        return rows.values()

    def _is_silent(self, task: str, tick: Instant, now: Instant, soon: Instant, expect_record: bool) -> bool:
        history = self._repository().history
        job, skips = history.job_for_tick(task, now), history.skips(task, 1, now)
        # A skip that reaches beyond `soon` was written by a clock that was fast, and accounts for nothing.
        recorded = [to_instant(skip.last_tick) for skip in skips if to_instant(skip.last_tick) <= soon]
        if job and job.tick:
            recorded.append(to_instant(job.tick))
        # Pruning takes the oldest first, so a record that has ended shows that no later one has been pruned.
        return max(recorded, default=0) < tick and (expect_record or bool(skips) or bool(job and job.finished))


def _expected(task: TaskRow, fleet: FleetState, delay: float) -> tuple[Instant, bool] | None:
    """Return the latest tick that should be on record by now, and whether the cursor agrees with the schedule."""
    out_of_service = task.disabled_at is not None or task.retired_at is not None
    # The check on overdue tasks and the one on broken schedules have the rest.
    overdue = task.due_at is not None and task.due_at <= fleet.now
    if out_of_service or overdue or task.error or task.options is UNREADABLE:
        return None
    try:
        schedule = Schedule(task.name, task.options)
    except InvalidCronError:
        return None
    now = fleet.now - schedule.offset
    tick = schedule.previous(now - round(delay * SECOND))
    if tick is None or tick <= (task.scheduled_since or 0):
        return None
    if fleet.overdue(tick + schedule.offset, task.options) < delay:
        return None
    # A catch-up goes in steps, oldest tick first, and a task waits a moment for each of its turns.
    behind = task.options.misfire == "all" and task.next_tick is not None and task.next_tick <= tick
    if behind and task.due_at is not None and task.due_at <= fleet.now + delay * SECOND:
        return None
    upcoming = schedule.next(now)
    return tick, task.next_tick == upcoming and task.due_at == schedule.due_at(upcoming)


def _ran_between(totals: Totals | None, start: Instant, end: Instant) -> bool:
    return bool(totals and totals.last_execution and start <= to_instant(totals.last_execution) <= end)

"""Read what health is graded from. No read grows with the number of jobs or with history."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch.clock import SECOND, Instant
from tickwatch.jobs.retries import HOOK_SUFFIX
from tickwatch.models import Execution, Job, Options, Overview, TaskCounts, WorkerInfo
from tickwatch.monitoring.holds import Capacity
from tickwatch.repository.records import LEASE, Lane, Maintenance, Outlook, TaskRow
from tickwatch_health.census import Census
from tickwatch_health.per_app import per_app
from tickwatch_health.thresholds import Thresholds

# In maintenance, the few tasks that should still fire may stand behind many that should not.
DUE_SAMPLE, DUE_SAMPLE_IN_MAINTENANCE = 5, 500
# More executions than this in the time allowed mean a busy fleet, whichever workers they came from.
EXECUTION_SAMPLE = 200
# How many of the newest running jobs are searched for those of a dead worker.
RUNNING_SAMPLE = 200


class WaitingLane(Struct, frozen=True):
    """Due jobs that maintenance does not hold, with the live workers that could run them."""

    lane: Lane
    waited: float
    limited: bool
    workers: list[WorkerInfo]


class Facts(Struct, frozen=True, kw_only=True):
    overview: Overview
    counts: TaskCounts
    workers: list[WorkerInfo]
    # The tasks that should have been dispatched, each with the seconds since, latest first.
    late_tasks: list[tuple[str, float]]
    lanes: list[WaitingLane]
    # For how long a dated job or a retry has been due without any worker having noticed.
    unnoticed: float
    # The latest executions. They are read only when some lane has waited long.
    executions: list[Execution]
    # Running jobs whose worker has stopped reporting.
    orphans: list[Job]
    successes: int
    failures: int

    @property
    def tick_delay(self) -> float:
        return self.late_tasks[0][1] if self.late_tasks else 0.0

    @property
    def success_rate(self) -> float | None:
        judged = self.successes + self.failures
        return self.successes / judged if judged else None


def read_facts(app: Scheduler, thresholds: Thresholds) -> Facts:
    repository, census = app.repository, per_app(app, Census)
    counts, overview = census.counts(), repository.fleet.overview()
    workers, outlook = repository.fleet.workers(), repository.claims.outlook()
    due = repository.ticks.due(DUE_SAMPLE_IN_MAINTENANCE if outlook.maintenance else DUE_SAMPLE)
    lanes = _waiting(outlook, due.maintenance, workers, census.declared_options() if outlook.lanes else {})
    slow = any(each.workers and not each.limited and each.waited > thresholds.queue_delay for each in lanes)
    activity = repository.history.activity(due.now - round(thresholds.success_window * SECOND))
    # A job under an overlap lock has a long lease, which would hide its worker's death for a minute.
    running = repository.jobs.page("running", None, RUNNING_SAMPLE, None) if overview.active_locks else ()
    return Facts(
        overview=overview,
        counts=counts,
        workers=workers,
        late_tasks=_late(due.tasks, due.now, due.maintenance),
        lanes=lanes,
        unnoticed=_waited(outlook.next_run_at, outlook.now, due.maintenance, False),
        executions=repository.history.executions(None, EXECUTION_SAMPLE) if slow else [],
        orphans=_orphans(running, workers, overview.now),
        successes=sum(minute.successes for minute in activity),
        failures=sum(minute.failures for minute in activity),
    )


def _waited(since: Instant | None, now: Instant, maintenance: Maintenance, exempt: bool) -> float:
    """Return the seconds for which something has been due. For what maintenance holds, they count from its end."""
    if since is None or (maintenance.on and not exempt):
        return 0.0
    return max(0, now - max(since, 0 if exempt else maintenance.until or 0)) / SECOND


def _orphans(running: Iterable[Job], workers: list[WorkerInfo], now: datetime) -> list[Job]:
    """Leave out young jobs, which may belong to a worker that joined after `workers` was read."""
    live = {worker.id for worker in workers}
    return [job for job in running if job.worker not in live and (now - job.run_at).total_seconds() > LEASE]


def _late(tasks: list[TaskRow], now: Instant, maintenance: Maintenance) -> list[tuple[str, float]]:
    late = [(task.name, _waited(task.due_at, now, maintenance, task.options.run_in_maintenance_mode)) for task in tasks]
    return sorted((each for each in late if each[1]), key=lambda each: -each[1])


def _waiting(
    outlook: Outlook, maintenance: Maintenance, workers: list[WorkerInfo], declared: Mapping[str, Options]
) -> list[WaitingLane]:
    lanes, capacity, unknown = [], Capacity(workers), Options()
    for lane in outlook.lanes:
        options = declared.get(lane.handler.removesuffix(HOOK_SUFFIX), unknown)
        if waited := _waited(lane.run_at, outlook.now, maintenance, options.run_in_maintenance_mode):
            able = capacity.able(lane.handler, lane.queue)
            lanes.append(WaitingLane(lane, waited, bool(options.max_concurrency or options.rate_limit), able))
    return sorted(lanes, key=lambda each: -each.waited)

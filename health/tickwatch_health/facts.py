"""Read what health is graded from. No regular read grows with jobs, history or stored tasks."""

from msgspec import Struct

from tickwatch.clock import SECOND, Instant, to_instant
from tickwatch.models import Execution, Job, Overview, TaskCounts, WorkerInfo
from tickwatch.monitoring.holds import Slot
from tickwatch.monitoring.queries import Queries, Setback
from tickwatch.monitoring.queries.jobs import WaitingLane
from tickwatch_health.thresholds import Thresholds
from tickwatch_health.workflow_facts import Deadlock, StalledParents, find_deadlock

# More executions than this in the time allowed mean a busy fleet, whichever workers they came from.
EXECUTION_SAMPLE = 200
# However often health is asked for, ticks are compared with schedules only this often.
AUDIT_EVERY = 4 * SECOND


class Facts(Struct, frozen=True, kw_only=True):
    overview: Overview
    counts: TaskCounts
    workers: list[WorkerInfo]
    # The tasks that should have been dispatched, each with the seconds since, latest first.
    late_tasks: list[tuple[str, float]]
    # Tasks whose schedule has had a tick of which there is no record, each with the seconds since.
    silent_tasks: list[tuple[str, float]]
    clock_setback: Setback | None
    # Tasks that code defined, and that no live worker has had for some time.
    workerless_tasks: list[str]
    # Overlap locks that make ticks skip or whose worker is silent. They are counted only when many locks are held.
    blocking_locks: int
    lanes: list[WaitingLane]
    # For how long a dated job or a retry has been due without any worker having noticed.
    unnoticed: float
    # The latest executions. They are read only when some lane has waited long.
    executions: list[Execution]
    # Running jobs whose worker has stopped reporting.
    orphans: list[Job]
    # Parked jobs whose children have all ended.
    stalled_parents: list[Job]
    deadlock: Deadlock | None
    successes: int
    failures: int

    @property
    def tick_delay(self) -> float:
        return self.late_tasks[0][1] if self.late_tasks else 0.0

    @property
    def success_rate(self) -> float | None:
        judged = self.successes + self.failures
        return self.successes / judged if judged else None


class FactReader:
    """Remembers between reads how far the audit of ticks has come, and since when each task has had no worker."""

    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        self._audit = queries.tasks.silence_audit()
        self._stalled_parents = StalledParents(queries)
        self._audited_at: Instant = 0
        self._silent: list[tuple[str, Instant]] = []
        self._workerless_since: dict[str, Instant] | None = None

    def read(self, thresholds: Thresholds) -> Facts:
        queries = self._queries
        counts, overview, overdue = queries.tasks.counts(), queries.overview(), queries.jobs.overdue()
        now = to_instant(overview.now)
        slow = any(slot_hold(lane) and lane.waited > thresholds.queue_delay for lane in overdue.lanes)
        activity = queries.history.activity(now - round(thresholds.success_window * SECOND))
        if abs(now - self._audited_at) >= AUDIT_EVERY or self._silent:
            self._silent, self._audited_at = self._audit.run(queries.jobs.fleet_state(), thresholds.tick_delay), now
        return Facts(
            overview=overview,
            counts=counts,
            workers=overdue.workers,
            late_tasks=overdue.tasks,
            silent_tasks=[(name, (now - tick) / SECOND) for name, tick in self._silent],
            clock_setback=queries.clock_setback(),
            workerless_tasks=self._workerless(overdue.workers, now, thresholds.no_worker_delay),
            blocking_locks=queries.jobs.blocking_locks() if overview.active_locks > thresholds.max_locks else 0,
            lanes=overdue.lanes,
            unnoticed=overdue.unnoticed,
            executions=queries.history.executions(None, EXECUTION_SAMPLE) if slow else [],
            # A job under an overlap lock has a long lease, which would hide its worker's death for a minute.
            orphans=queries.jobs.orphans(overdue.workers, overview.now) if overview.active_locks else [],
            stalled_parents=self._stalled_parents.read(now, thresholds.no_worker_delay),
            deadlock=find_deadlock(queries, overdue.lanes, overdue.workers),
            successes=sum(minute.successes for minute in activity),
            failures=sum(minute.failures for minute in activity),
        )

    def _workerless(self, workers: list[WorkerInfo], now: Instant, delay: float) -> list[str]:
        """A fleet in which no worker runs jobs is judged by what falls due, so it has none of these."""
        working = [worker for worker in workers if worker.profile.slots]
        offered = {handler for worker in working for handler in worker.profile.handlers}
        missing = self._queries.tasks.enabled_handlers() - offered if working else frozenset()
        # A first read cannot know when a worker left, and goes by how long the others have been up.
        known = self._workerless_since
        start = to_instant(working[0].started_at) if known is None and working else now
        self._workerless_since = {name: (known or {}).get(name, start) for name in missing}
        return sorted(name for name, since in self._workerless_since.items() if now - since > delay * SECOND)


def slot_hold(lane: WaitingLane) -> Slot | None:
    """Return the lane's hold if all that it lacks is a slot. A wait under a task's own limit is no fault."""
    return lane.hold if isinstance(lane.hold, Slot) and not lane.hold.limited else None

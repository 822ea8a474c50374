"""Read what health is graded from. No read grows with the number of jobs or with history."""

from msgspec import Struct

from tickwatch.clock import SECOND, to_instant
from tickwatch.models import Execution, Job, Overview, TaskCounts, WorkerInfo
from tickwatch.monitoring.holds import Slot
from tickwatch.monitoring.queries import Queries
from tickwatch.monitoring.queries.jobs import WaitingLane
from tickwatch_health.thresholds import Thresholds

# More executions than this in the time allowed mean a busy fleet, whichever workers they came from.
EXECUTION_SAMPLE = 200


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


def read_facts(queries: Queries, thresholds: Thresholds) -> Facts:
    counts, overview, overdue = queries.tasks.counts(), queries.overview(), queries.jobs.overdue()
    slow = any(slot_hold(lane) and lane.waited > thresholds.queue_delay for lane in overdue.lanes)
    activity = queries.history.activity(to_instant(overview.now) - round(thresholds.success_window * SECOND))
    return Facts(
        overview=overview,
        counts=counts,
        workers=overdue.workers,
        late_tasks=overdue.tasks,
        lanes=overdue.lanes,
        unnoticed=overdue.unnoticed,
        executions=queries.history.executions(None, EXECUTION_SAMPLE) if slow else [],
        # A job under an overlap lock has a long lease, which would hide its worker's death for a minute.
        orphans=queries.jobs.orphans(overdue.workers, overview.now) if overview.active_locks else [],
        successes=sum(minute.successes for minute in activity),
        failures=sum(minute.failures for minute in activity),
    )


def slot_hold(lane: WaitingLane) -> Slot | None:
    """Return the lane's hold if all that it lacks is a slot. A wait under a task's own limit is no fault."""
    return lane.hold if isinstance(lane.hold, Slot) and not lane.hold.limited else None

"""The shapes of health reports. They are plain data, ready for JSON."""

from collections.abc import Iterable
from typing import Literal, TypedDict, get_args

HealthStatus = Literal["healthy", "warning", "degraded", "critical"]

# From best to worst.
STATUSES: tuple[HealthStatus, ...] = get_args(HealthStatus)


def worst(statuses: Iterable[HealthStatus]) -> HealthStatus:
    return max(statuses, key=STATUSES.index, default="healthy")


class CheckResult(TypedDict):
    """`reason` says what is wrong and what to do. It is None when all is well."""

    status: HealthStatus
    reason: str | None


class HealthMetrics(TypedDict, total=False):
    """Empty while the database does not answer."""

    total_tasks: int
    enabled_tasks: int
    tasks_with_errors: int
    due_tasks: int
    active_locks: int
    expired_leases: int
    workers: int
    maintenance: bool
    tick_delay_seconds: float
    oldest_due_job_seconds: float
    success_rate: float | None
    last_run: str | None


class HealthReport(TypedDict):
    status: HealthStatus
    timestamp: str
    metrics: HealthMetrics
    checks: dict[str, CheckResult]
    reasons: list[str]


class TaskReport(TypedDict):
    id: int
    name: str
    enabled: bool
    cron: str | None
    every: float | None
    next_run: str | None
    last_execution: str | None
    last_status: str | None
    success_rate: float | None
    total_executions: int
    error: str | None


class Summary(TypedDict):
    """`with_errors` counts the tasks whose schedule cannot be used or whose latest execution failed."""

    total: int
    enabled: int
    disabled: int
    with_errors: int


class DetailedReport(TypedDict):
    """While the database does not answer there are no tasks and no summary. Pass `next` as `after` for more tasks."""

    overall: HealthReport
    tasks: list[TaskReport]
    summary: Summary | None
    next: str | None

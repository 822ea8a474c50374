"""Tasks, their skipped ticks and their statistics."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tickwatch.models.jobs import Status
from tickwatch.models.options import Options

SkipReason = Literal["overlap", "maintenance", "missed", "disabled", "retired"]


class Skip(Struct, frozen=True, kw_only=True):
    """`count` consecutive ticks that made no job. For an overlap, `job_id` is the job that was in the way."""

    task: str
    reason: SkipReason
    first_tick: datetime
    last_tick: datetime
    count: int
    job_id: int | None = None


class Origin(Struct, frozen=True, kw_only=True):
    """The crontab line that defines a task."""

    file: str
    line: int
    comment: str = ""
    schedule: str  # As it is written there, such as `@reboot`.

    @property
    def reboot(self) -> bool:
        return self.schedule.lower() == "@reboot"


class TaskInfo(Struct, frozen=True, kw_only=True):
    id: int
    name: str
    handler: str
    description: str
    runner: str
    stored: bool
    enabled: bool
    disabled_at: datetime | None
    retired: bool
    args: dict[str, Any]
    options: Options
    next_run: datetime | None = None
    error: str | None = None
    origin: Origin | None = None

    @property
    def cron(self) -> str | None:
        return self.options.cron

    @property
    def group(self) -> str:
        return self.options.group

    @property
    def priority(self) -> int:
        return self.options.priority


class Totals(Struct, frozen=True, kw_only=True):
    """A task's running counts. They outlive the history that they were counted from."""

    task: str
    executions: int = 0
    successes: int = 0
    failures: int = 0
    expired: int = 0
    total_duration: float = 0.0
    last_status: Status | None = None
    last_execution: datetime | None = None
    last_success: datetime | None = None

    @property
    def success_rate(self) -> float | None:
        judged = self.successes + self.failures
        return self.successes / judged if judged else None


class TaskStats(Struct, frozen=True, kw_only=True):
    """Counts cover the task's life; percentiles and memory cover its latest executions. The rate is from 0 to 1."""

    task: str
    total_executions: int
    successes: int
    failures: int
    success_rate: float | None
    average_duration: float | None
    median_duration: float | None
    p95_duration: float | None
    average_memory: int | None
    peak_memory: int | None
    last_status: Status | None
    last_execution: datetime | None
    last_success: datetime | None
    computed_at: datetime
    expired: int = 0


class TaskCounts(Struct, frozen=True, kw_only=True):
    total: int
    enabled: int
    with_errors: int

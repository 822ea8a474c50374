"""What the managers return. Instants are UTC datetimes, durations are seconds and memory is bytes."""

from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from tickwatch.errors import TaskSchedulerError

JobState = Literal["pending", "running", "completed", "failed", "cancelled"]
Status = Literal["success", "failed", "timeout", "lost", "interrupted", "cancelled", "snoozed", "parked"]
SkipReason = Literal["overlap", "maintenance", "missed", "disabled", "retired"]

# Interruptions and cancellations are the operator's doing, so they do not lower a success rate.
FAILURES: frozenset[Status] = frozenset({"failed", "timeout", "lost"})
# Runs that ended to wait. They use no attempt, and count towards no total, rate or duration.
WAITS: frozenset[Status] = frozenset({"snoozed", "parked"})

RetryStrategy = Literal["exponential", "linear", "fixed"]
Misfire = Literal["latest", "all", "skip"]
OnOverlap = Literal["skip", "queue", "replace"]

MAX_PRIORITY = 2**31 - 1
# A task's `on_failure` runs as a job of its own, under the task's name with this added.
HOOK_SUFFIX = ":on_failure"

# The `type` of the error that a job is cancelled with when it has not started in time.
EXPIRED = "Expired"
# The same, for a job that a later tick has cancelled under on_overlap="replace".
REPLACED = "Replaced"

# A "message" has been sent to the job, and no step has received it yet.
StepKind = Literal["step", "call", "map", "sleep", "receive", "message"]
StepState = Literal["waiting", "completed", "failed", "cancelled"]
# The most steps in a job, and the most children in one call.
MAX_STEPS, MAX_CHILDREN = 10_000, 100_000

_DAY = 86400.0

Count = Annotated[int, Meta(ge=1, le=2**31 - 1)]


T = TypeVar("T")


class Page(list[T]):
    """One page of a listing. Pass `next` as `after=` for the following page; it is None on the last."""

    def __init__(self, items: Iterable[T] = (), next: str | None = None) -> None:
        super().__init__(items)
        self.next = next


class ErrorInfo(Struct, frozen=True):
    type: str
    message: str
    code: int | str | None = None
    file: str | None = None
    line: int | None = None
    traceback: str | None = None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


class ExecutionError(TaskSchedulerError):
    """An attempt at a job did not succeed. `cause` describes what was raised, or what ended the process."""

    def __init__(self, task: str, job_id: int, attempt: int, status: Status, cause: ErrorInfo) -> None:
        super().__init__(task, job_id, attempt, status, cause)
        self.task = task
        self.job_id = job_id
        self.attempt = attempt
        self.status = status
        self.cause = cause

    def __str__(self) -> str:
        return f"{self.task} (job {self.job_id}, attempt {self.attempt}): {self.cause}"


class Progress(Struct, frozen=True, gc=False):
    """How far a job has come, as its handler last said."""

    done: int | float
    total: int | float | None = None
    note: str | None = None

    @property
    def share(self) -> float | None:
        """Return the part that is done, from 0 to 1, if there is a total."""
        return None if self.total is None else 1.0 if self.done >= self.total else self.done / self.total

    def __str__(self) -> str:
        amounts = (f"{round(amount, 2):,}" for amount in (self.done, self.total) if amount is not None)
        return " of ".join(amounts) + (f": {self.note}" if self.note else "")


class Wait(Struct, frozen=True):
    """What a parked job waits for: so many `children`, the end of a sleep, or the message of this `name`."""

    kind: Literal["children", "sleep", "message"]
    children: int = 0
    name: str | None = None
    until: datetime | None = None


class Job(Struct, frozen=True, gc=False):
    id: int
    task: str
    args: dict[str, Any]
    state: JobState
    run_at: datetime
    enqueued_at: datetime
    queue: str
    priority: int
    key: str | None = None
    metadata: dict[str, Any] = {}
    # The name of the code that runs it, which differs from `task` for a stored task's job.
    handler: str = ""
    attempts: int = 0
    tick: datetime | None = None
    result: Any = None
    error: ErrorInfo | None = None
    worker: str | None = None
    finished_at: datetime | None = None
    trace: str | None = None
    progress: Progress | None = None
    concurrency_key: str | None = None
    unique: str | None = None
    expires_at: datetime | None = None
    # Whether it was asked for afterwards, to make up for its tick or to run it again.
    backfill: bool = False
    parent_id: int | None = None
    # Set while the job is parked. Its state is then "pending".
    wait: Wait | None = None
    # Set while the job is running: when its worker took it, which is a moment before its handler starts.
    claimed_at: datetime | None = None

    @property
    def finished(self) -> bool:
        return self.state not in ("pending", "running")


class ChildCounts(Struct, frozen=True, kw_only=True):
    """A step's children by state. Those that have been pruned count only in `total`."""

    total: int
    completed: int = 0
    failed: int = 0
    cancelled: int = 0
    running: int = 0
    pending: int = 0


class Step(Struct, frozen=True, kw_only=True):
    """One step of a workflow. `caught` says that the handler went on after it failed.

    A `call` has the id, result and error of its child. `until` is when a sleep ends or a receive times out.
    """

    number: int
    kind: StepKind
    name: str
    state: StepState
    started_at: datetime
    finished_at: datetime | None = None
    result: Any = None
    error: ErrorInfo | None = None
    caught: bool = False
    child_id: int | None = None
    children: ChildCounts | None = None
    until: datetime | None = None

    @property
    def duration(self) -> float | None:
        return None if self.finished_at is None else (self.finished_at - self.started_at).total_seconds()


class Execution(Struct, frozen=True, kw_only=True):
    """`duration` is the time for which the handler ran, so a workflow's leaves out its waits."""

    job_id: int
    task: str
    attempt: int
    status: Status
    started_at: datetime
    finished_at: datetime
    duration: float
    lag: float
    memory: int | None
    peak_memory: int | None
    worker: str | None
    tick: datetime | None
    error: ErrorInfo | None
    log: str | None = None


class Skip(Struct, frozen=True, kw_only=True):
    """`count` consecutive ticks that made no job. For an overlap, `job_id` is the job that was in the way."""

    task: str
    reason: SkipReason
    first_tick: datetime
    last_tick: datetime
    count: int
    job_id: int | None = None


class Options(Struct, frozen=True, kw_only=True):
    """A task's options, complete and checked. Durations are in seconds."""

    cron: str | None = None
    every: Annotated[float, Meta(ge=0.1)] | None = None
    timezone: str = "UTC"
    queue: str = "scheduler"
    priority: Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY)] = 0
    group: str = "default"
    timeout: Annotated[float, Meta(gt=0)] | None = 60.0
    soft_timeout: Annotated[float, Meta(gt=0)] | None = None
    max_attempts: Count = 3
    retry_delay: float = 60.0
    retry_strategy: RetryStrategy = "exponential"
    max_retry_delay: float | None = None
    retry_jitter: Annotated[float, Meta(ge=0, le=1)] = 0.0
    # Exception classes, each as its module and qualified name. No `retry_on` means that every class is retried.
    retry_on: tuple[str, ...] | None = None
    no_retry_on: tuple[str, ...] = ()
    without_overlapping: bool = True
    on_overlap: OnOverlap = "skip"
    max_concurrency: Count | None = None
    rate_limit: str | None = None
    concurrency_key: str | None = None
    key_concurrency: Count = 1
    unique: str | None = None
    debounce: float | None = None
    expires: Annotated[float, Meta(gt=0)] | None = None
    run_in_maintenance_mode: bool = False
    misfire: Misfire = "latest"
    jitter: float = 0.0
    start_at: datetime | None = None
    end_at: datetime | None = None
    aliases: tuple[str, ...] = ()

    def delay_after(self, attempt: int) -> float:
        """Return the seconds to wait after this attempt failed."""
        factor = {"exponential": 2 ** min(attempt - 1, 64), "linear": attempt, "fixed": 1}[self.retry_strategy]
        cap = max(_DAY, self.retry_delay) if self.max_retry_delay is None else self.max_retry_delay
        return float(min(self.retry_delay * factor, cap))

    def overridden(self, overrides: str | None) -> "Options":
        """Apply the JSON of a stored task's own job options."""
        return msgspec.structs.replace(self, **msgspec.json.decode(overrides)) if overrides else self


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


class Activity(Struct, frozen=True, kw_only=True):
    """The executions that ended in one minute."""

    minute: datetime
    executions: int
    successes: int
    failures: int
    average_lag: float
    max_lag: float


class Backlog(Struct, frozen=True, kw_only=True):
    """The unfinished jobs of one handler in one queue. `held` ones are due, and wait for their concurrency key."""

    handler: str
    queue: str
    due: int = 0
    scheduled: int = 0
    running: int = 0
    oldest_due: datetime | None = None
    held: int = 0
    # Jobs that wait for children, a sleep or a message.
    parked: int = 0


class QueueInfo(Struct, frozen=True, kw_only=True):
    """A queue, and its unfinished jobs, counted as in `Backlog`."""

    name: str
    paused: bool = False
    paused_at: datetime | None = None
    due: int = 0
    held: int = 0
    scheduled: int = 0
    running: int = 0
    parked: int = 0


StartFailureCause = Literal["import_failed", "import_hangs", "code_changed", "no_resources"]


class StartFailure(Struct, frozen=True):
    """Why a worker cannot start child processes. `detail` quotes no error's message, so open routes may show it."""

    cause: StartFailureCause
    detail: str


class WorkerProfile(Struct, frozen=True, kw_only=True):
    """What a worker reports with each heartbeat. No `queues` means all of them."""

    host: str
    pid: int
    queues: list[str]
    handlers: list[str]
    slots: int
    async_slots: int
    busy: int = 0
    async_busy: int = 0
    stalled: list[str] = []
    # The names of the tasks in each source of definitions. Empty for a worker that makes only one pass.
    sources: dict[str, list[str]] = {}
    cannot_start: StartFailure | None = None
    # Set while every slot of one kind has a handler that waits in `app.jobs.wait`: some such jobs, each with the job
    # that it waits for.
    job_waits: list[tuple[int, int]] = []


class WorkerInfo(Struct, frozen=True, kw_only=True):
    id: str
    started_at: datetime
    seen_at: datetime
    profile: WorkerProfile


class Overview(Struct, frozen=True, kw_only=True):
    """An app's state in one cheap read. `active_locks` counts running jobs that may not overlap."""

    now: datetime
    maintenance_since: datetime | None
    last_run: datetime | None
    due_tasks: int
    active_locks: int
    expired_leases: int


class TaskCounts(Struct, frozen=True, kw_only=True):
    total: int
    enabled: int
    with_errors: int


class SchedulerStatus(Struct, frozen=True, kw_only=True):
    """`running` says whether any worker is live. Memory is that of the process that asks."""

    name: str
    running: bool
    maintenance: bool
    total_tasks: int
    enabled_tasks: int
    due_tasks: int
    active_locks: int
    default_queue: str
    memory: int
    peak_memory: int
    cache_driver: str
    last_run: datetime | None
    workers: list[WorkerInfo]

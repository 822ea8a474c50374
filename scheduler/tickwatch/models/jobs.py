"""Jobs and their executions."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from tickwatch.errors import TaskSchedulerError

JobState = Literal["pending", "running", "completed", "failed", "cancelled"]
Status = Literal["success", "failed", "timeout", "lost", "interrupted", "cancelled", "snoozed", "parked"]

# Interruptions and cancellations are the operator's doing, so they do not lower a success rate.
FAILURES: frozenset[Status] = frozenset({"failed", "timeout", "lost"})
# Runs that ended to wait. They use no attempt, and count towards no total, rate or duration.
WAITS: frozenset[Status] = frozenset({"snoozed", "parked"})
# A task's `on_failure` runs as a job of its own, under the task's name with this added.
HOOK_SUFFIX = ":on_failure"

# The `type` of the error that a job is cancelled with when it has not started in time.
EXPIRED = "Expired"
# The same, for a job that a later tick has cancelled under on_overlap="replace".
REPLACED = "Replaced"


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

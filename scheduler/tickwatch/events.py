"""The catalogue of events. Each is sent once, after its change is committed, by the process that committed it."""

from typing import ClassVar, Literal

from msgspec import Struct

from tickwatch.clock import SECOND
from tickwatch.models import WAITS, ExecutionError, Progress, SkipReason, Status
from tickwatch.repository.records import Claim
from tickwatch.repository.stretches import worked_in


class Event(Struct, frozen=True, gc=False):
    name: ClassVar[str]


class SchedulerCompleted(Event, frozen=True):
    name = "scheduler.completed"
    duration: float
    tasks_processed: int


class SchedulerFailed(Event, frozen=True):
    """A step of a background loop raised. The loop goes on."""

    name = "scheduler.failed"
    loop: str
    duration: float
    error: BaseException


class TaskDispatched(Event, frozen=True):
    """A job was stored. `task_id` is None until the task's definition has been synced."""

    name = "task.dispatched"
    task_id: int | None
    task_name: str
    handler: str
    job_id: int
    queue: str


class TaskExpired(Event, frozen=True):
    """A job was cancelled because it had not started in time."""

    name = "task.expired"
    task_id: int | None
    task_name: str
    handler: str
    job_id: int
    queue: str


class TaskStarted(TaskDispatched, frozen=True):
    name = "task.started"
    attempt: int
    lag: float


class ExecutionEnded(Event, frozen=True):
    """The fields of the closing events. `started_at` is a Unix time, and `claim` is the job as it was leased.

    When a workflow's attempt ends, `duration` covers all its stretches between waits, `lag` is that of the first, and
    `started_at` is when the last began.
    """

    task_id: int | None
    task_name: str
    handler: str
    job_id: int
    queue: str
    status: Status
    attempt: int
    started_at: float
    duration: float
    lag: float
    memory: int | None
    peak_memory: int | None
    claim: Claim

    @property
    def last_stretch(self) -> float:
        """Return the seconds from `started_at` until the handler ended."""
        earlier = 0 if self.status in WAITS else worked_in(self.claim.stretches)
        return max(0.0, self.duration - earlier / SECOND)


class TaskExecuted(ExecutionEnded, frozen=True):
    name = "task.executed"


class TaskFailed(ExecutionEnded, frozen=True):
    """An attempt ended in any way but a success or a snooze."""

    name = "task.failed"
    error: ExecutionError
    will_retry: bool
    # The handler raised `Retry`.
    retry_requested: bool = False
    # The process that ran the job has sent the exception to Sentry.
    reported: bool = False


class TaskSnoozed(ExecutionEnded, frozen=True):
    """The handler raised `Snooze`. The job runs again `after` this many seconds, as the same attempt."""

    name = "task.snoozed"
    after: float


class TaskParked(ExecutionEnded, frozen=True):
    """The handler began to wait. Its job holds no process meanwhile, and then goes on as the same attempt."""

    name = "task.parked"
    waits_for: Literal["children", "sleep", "message"]


class TaskProgressed(TaskDispatched, frozen=True):
    """A running job's progress was stored. That happens a few times a second at most."""

    name = "task.progressed"
    attempt: int
    progress: Progress


class TaskSkipped(Event, frozen=True):
    name = "task.skipped"
    task_id: int
    task_name: str
    handler: str
    reason: SkipReason
    count: int


class TaskError(Event, frozen=True):
    """A task's stored schedule cannot be used."""

    name = "task.error"
    task_id: int
    task_name: str
    handler: str
    error: str


class WorkerStarted(Event, frozen=True):
    name = "worker.started"
    worker: str


class WorkerStopped(Event, frozen=True):
    name = "worker.stopped"
    worker: str


class WorkerRestarted(Event, frozen=True):
    name = "worker.restarted"
    worker: str


class WorkerForked(Event, frozen=True):
    name = "worker.forked"
    worker: str
    forked_from: str


class ImportNotShared(Event, frozen=True):
    """Importing the app left things behind that forked children would share or lose, so each imports it afresh."""

    name = "worker.import_not_shared"
    leftovers: tuple[str, ...]


class ChildReplaced(Event, frozen=True):
    """A child process gets no more jobs, and ends once those that it has are done."""

    name = "worker.child_replaced"
    pid: int | None
    reason: str


class HealthChanged(Event, frozen=True):
    name = "health.changed"
    old: str
    new: str
    reasons: tuple[str, ...]

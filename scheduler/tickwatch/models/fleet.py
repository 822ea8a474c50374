"""Workers, queues and the state of an app as a whole."""

from datetime import datetime
from typing import Literal

from msgspec import Struct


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

"""What passes between the core and a repository. Arguments, results and the like are JSON text here."""

from collections.abc import Sequence
from datetime import datetime
from enum import IntEnum
from typing import Literal, NamedTuple

from msgspec import Struct

from tickwatch.clock import Instant
from tickwatch.models import ErrorInfo, JobState, Options, Progress, Skip, Status, StepKind

# Seconds. A worker renews its leases every 2 s, and a dead worker's jobs are taken over within 15 s.
LEASE = 10.0
# For jobs under an overlap or concurrency limit, which would be broken if a slow worker were taken for dead.
LIMITED_LEASE = 60.0
# Under a rate limit, jobs that are claimed several to a slot start within this time of the claim, or are handed back.
START_WITHIN = 0.25

# Stands in for stored options that cannot be decoded, so that one bad row does not hide the others.
UNREADABLE = Options()


class AttemptKind(IntEnum):
    """What is at stake in a job's next attempt, least first."""

    # The job has more attempts after this one, so it may be claimed before a slot is free for it.
    SPARE = 0
    LAST = 1
    # The attempt before was lost, so this job may be what kills workers.
    LAST_AFTER_LOSS = 2


class NewJob(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A job to store. An `exclusive` job never runs beside another exclusive job of its task."""

    task: str
    handler: str
    queue: str
    priority: int = 0
    args: str = "{}"
    run_at: Instant | None = None
    delay: int = 0
    key: str | None = None
    metadata: str | None = None
    tick: Instant | None = None
    exclusive: bool = False
    overrides: str | None = None
    max_attempts: int | None = None
    trace: str | None = None
    # The time to record in place of now, for a tick that is written before it is due.
    enqueued_at: Instant | None = None
    concurrency_key: str | None = None
    key_limit: int = 1
    unique: str | None = None
    # Like `delay`, these two are in microseconds.
    debounce: int = 0
    expires: int | None = None
    # For a child: its parent, and the JSON list of the concurrency keys that the jobs above it hold.
    parent_id: int | None = None
    parent_keys: str | None = None
    backfill: bool = False
    # For an exclusive job: it starts only when its task has no other, and is due from then.
    deferred: bool = False
    # For a tick's exclusive job: it has to wait because of a backfill.
    held_up: bool = False

    @property
    def has_rules(self) -> bool:
        if self.backfill or self.held_up:
            return True
        return self.concurrency_key is not None or self.unique is not None or self.expires is not None


class Receipt(Struct, frozen=True):
    """Stored jobs, in the order given. When no job was `created`, only `ids` counts.

    The job named is then the one that has the key or, with `twin`, the waiting one that has the `unique` text.
    """

    ids: list[int]
    task_id: int | None
    run_at: Instant
    enqueued_at: Instant
    created: bool = True
    twin: bool = False


class Lane(Struct, frozen=True):
    """The due jobs of one handler in one queue, described by the one that is first in line."""

    handler: str
    queue: str
    priority: int
    run_at: Instant
    attempts: int
    max_attempts: int | None
    lost: bool


class Outlook(Struct, frozen=True):
    """What there is to claim. `next_run_at` and `blocked` tell when `promote` could add to it."""

    now: Instant
    lanes: list[Lane]
    next_run_at: Instant | None
    blocked: bool
    maintenance: bool
    # Whether any job waits for a place on its concurrency key.
    held: bool = False
    next_expiry: Instant | None = None
    # The paused queues. Their lanes are among `lanes`.
    paused: frozenset[str] = frozenset()


class Expired(Struct, frozen=True):
    task_id: int | None
    task: str
    handler: str
    job_id: int
    queue: str


class LateRules(Struct, frozen=True):
    """The rules of a job that was stored without them, by a program that did not know its task."""

    job_id: int
    token: int
    concurrency_key: str | None
    # None keeps the limit that the job has.
    key_limit: int | None
    expires: int | None


class Rate(Struct, frozen=True):
    count: int
    seconds: float


class ClaimRequest(Struct, frozen=True, kw_only=True):
    """Ask for the first `limit` jobs of a lane up to a priority, less any with more at stake than `attempt_kind`."""

    handler: str
    queue: str
    limit: int
    max_attempts: int
    max_priority: int
    attempt_kind: AttemptKind = AttemptKind.LAST_AFTER_LOSS
    # Whether these jobs may start during maintenance.
    in_maintenance: bool = False
    max_concurrency: int | None = None
    rate: Rate | None = None
    # The worker runs up to this many of the jobs one after another on a slot, where they take one place under
    # `max_concurrency`. If it is above 1, `rate` must count their starts START_WITHIN after the claim.
    per_slot: int = 1

    def slots_for(self, jobs: int) -> int:
        return -(-jobs // self.per_slot)


class Claim(Struct, frozen=True, gc=False, array_like=True, omit_defaults=True):
    """A leased job. Every later write names `token`, and does nothing if the job has another by then."""

    id: int
    token: int
    task_id: int | None
    task: str
    handler: str
    queue: str
    priority: int
    args: str
    attempt: int
    run_at: Instant
    enqueued_at: Instant
    claimed_at: Instant
    tick: Instant | None
    key: str | None
    metadata: str | None
    exclusive: bool
    overrides: str | None
    trace: str | None
    # Whether the attempt before this one was lost.
    lost: bool | None
    concurrency_key: str | None = None
    expires: int | None = None
    parent_id: int | None = None
    parent_keys: str | None = None
    has_steps: bool | None = None
    # The JSON of `Stretches`, if this attempt has parked before.
    stretches: str | None = None
    # The job's saved steps. The store leaves this out, and `flow.journals` adds it for a job that has some.
    journal: str | None = None


class SavedStep(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A step of a job, numbered from 1, or a message that the job was sent, numbered from -1 down.

    It is "open" while it waits or for as long as its children's own rows tell its outcome. A failure is "caught" if the
    handler went on, and is then replayed. One that ended the attempt is "failed", and its step is tried again.
    """

    number: int
    kind: StepKind
    name: str
    # How many steps of this kind and name came before it.
    occurrence: int
    state: Literal["open", "done", "caught", "failed"]
    # JSON: a result or an error, a message's value, which message was received, or the ids of the failed children.
    data: str | None = None
    # Stands for the arguments of the children, whose ids the store writes into `children`.
    digest: str | None = None
    children: str | None = None
    started_at: Instant | None = None
    ends_at: Instant | None = None
    # In place of those two instants: it started so many microseconds before it is saved, and ends so many after.
    took: int = 0
    lasts: int | None = None


class Children(Struct, frozen=True, array_like=True, gc=False):
    """A copy of `job` for each of `args`, as children of the step with this number."""

    step: int
    job: NewJob
    args: list[str]


class Park(Struct, frozen=True, omit_defaults=True, gc=False):
    """What a job waits for: new `children` and `unfinished` earlier ones, or else a time or a message or either."""

    children: Sequence[Children] = ()
    unfinished: Sequence[int] = ()
    until: Instant | None = None
    # In place of `until`: so many microseconds from now.
    lasts: int | None = None
    message: str | None = None
    # How many messages the job had been sent when it was claimed.
    messages_seen: int = 0


class Outcome(Struct, frozen=True, gc=False):
    """How an attempt ended, and the `state` that its job goes to. `refund` gives the attempt back."""

    claim: Claim
    status: Status
    state: JobState
    started_at: Instant
    duration: float
    memory: int | None = None
    peak_memory: int | None = None
    result: str | None = None
    log: str | None = None
    error: ErrorInfo | None = None
    retry_in: float = 0.0
    refund: bool = False
    follow_up: NewJob | None = None
    progress: Progress | None = None
    # Whether pieces of the log may have been saved while the job ran. They go when this is stored.
    has_live_log: bool = False
    # These two are not stored, only passed on to `TaskFailed`.
    retry_requested: bool = False
    reported: bool = False
    # The steps to save with it. A job that parks is "pending", and as stored has a receipt for each of `park.children`.
    steps: Sequence[SavedStep] = ()
    park: Park | None = None
    receipts: Sequence[Receipt] = ()


class LogPiece(NamedTuple):
    """Part of a running job's log. `start` counts the bytes that the attempt had printed before it."""

    start: int
    data: bytes

    @property
    def end(self) -> int:
        return self.start + len(self.data)


class TaskRow(Struct, frozen=True, kw_only=True):
    """A task as stored. `next_tick` is its cursor, and `due_at` is when a scheduler should next look at it."""

    id: int = 0
    revision: int = 0
    name: str
    handler: str
    description: str = ""
    runner: str = "python"
    stored: bool = False
    has_on_failure: bool = False
    options: Options
    # For a stored task: the names of the options that it sets itself, and the JSON of those that its jobs carry.
    own_options: str | None = None
    overrides: str | None = None
    args: str = "{}"
    # When the task was given the schedule that it has.
    scheduled_since: Instant | None = None
    disabled_at: Instant | None = None
    retired_at: Instant | None = None
    next_tick: Instant | None = None
    jitter_offset: int = 0
    due_at: Instant | None = None
    error: str | None = None
    # The JSON of the handler's defaults for the parameters that its templates name.
    template_defaults: str | None = None
    # For a task that code defines: where its definition came from, and a digest of that definition.
    source: str | None = None
    digest: str | None = None
    # The `start_at` that the task was last given, which need not be the one in force, and when it was given.
    declared_start: Instant | None = None
    declared_at: Instant | None = None
    # For a crontab line: the JSON of its `Origin`.
    origin: str | None = None


class TaskChanges(Struct, frozen=True, kw_only=True):
    """`inherit` says that a handler's options have changed, so that stored tasks must follow."""

    save: list[TaskRow] = []
    delete: list[TaskRow] = []
    skips: list[Skip] = []
    inherit: bool = False


class ClockRecord(Struct, frozen=True):
    """What an app has seen of the storage's clock, by which a step of that clock is recognised."""

    # The latest time at which a scheduler made a pass or a task was changed.
    seen_at: Instant | None = None
    # The latest long stretch in which nothing was seen. Either no scheduler ran, or the clock jumped over it.
    gap_from: Instant | None = None
    gap_until: Instant | None = None
    # When the clock was found to be far behind `seen_at`, for as long as that has not been dealt with.
    behind_since: Instant | None = None


class Maintenance(Struct, frozen=True):
    """The latest maintenance window, or the latest pause of a queue. It is open while it has no end."""

    since: Instant | None = None
    until: Instant | None = None

    @property
    def on(self) -> bool:
        return self.since is not None and self.until is None


class Line(Struct, frozen=True, kw_only=True):
    """What a tick has to know of its task's unfinished exclusive jobs. Deferred ones are no part of it."""

    # The first job that is not a backfill, and one that waits behind another job.
    first: int | None = None
    waiting: int | None = None
    backfill_running: bool = False
    # If a backfill held `first` up: when the job before it ended, and how long that ran unless it was a backfill.
    moved_at: Instant | None = None
    last_duration: int = 0


class DueTasks(Struct, frozen=True, kw_only=True):
    """`live_jobs` has the line of each of the tasks that has unfinished exclusive jobs."""

    now: Instant
    maintenance: Maintenance
    tasks: list[TaskRow]
    live_jobs: dict[str, Line]
    next_due_at: Instant | None
    clock: ClockRecord = ClockRecord()


class Advance(Struct, frozen=True, kw_only=True):
    """Move a task's cursor and account for the ticks passed, unless the task has changed since it was read."""

    task: TaskRow
    next_tick: Instant | None
    due_at: Instant | None
    jobs: list[NewJob] = []
    skips: list[Skip] = []
    error: str | None = None
    # The error with which to cancel the task's exclusive jobs first. Backfills are spared.
    replaces: ErrorInfo | None = None


class Note(Struct, frozen=True):
    """A value that the processes of an app share, changed by compare-and-set on `revision`."""

    key: str
    value: str
    revision: int
    updated_at: datetime

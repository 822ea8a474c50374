"""Why a job that is stored is not running. `why`, health, the API and the console all ask `decide`, so they agree.

A new reason is a class in `Hold`, a branch in `decide`, and its words in `explain_jobs`.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

from msgspec import Struct

from tickwatch.clock import SECOND, Instant
from tickwatch.models import Options, StartFailure, Wait, WorkerInfo
from tickwatch.repository.records import Maintenance

HoldReason = Literal[
    "time", "retry", "maintenance", "paused", "key", "worker", "earlier_job", "limit", "slot", "children", "message"
]


class NotDue(Struct, frozen=True):
    reason: ClassVar[HoldReason] = "time"
    until: Instant


class RetryDelay(Struct, frozen=True):
    reason: ClassVar[HoldReason] = "retry"
    until: Instant


class Sleeping(Struct, frozen=True):
    reason: ClassVar[HoldReason] = "time"
    until: Instant


class ChildrenRunning(Struct, frozen=True):
    """The job is parked until this many children have ended."""

    reason: ClassVar[HoldReason] = "children"
    count: int


class NoMessage(Struct, frozen=True):
    """The job is parked until it is sent a message of this name, or `until` its wait runs out."""

    reason: ClassVar[HoldReason] = "message"
    name: str
    until: Instant | None


class InMaintenance(Struct, frozen=True):
    reason: ClassVar[HoldReason] = "maintenance"
    since: Instant


class Paused(Struct, frozen=True):
    reason: ClassVar[HoldReason] = "paused"
    queue: str
    since: Instant


class KeyBusy(Struct, frozen=True):
    """Other jobs have the places on the job's concurrency key. The key is left out, since it may be customers' data."""

    reason: ClassVar[HoldReason] = "key"
    job_ids: list[int]


class NoWorker(Struct, frozen=True):
    """No live worker both has the handler and takes the queue."""

    reason: ClassVar[HoldReason] = "worker"
    handler: str
    queue: str


class CannotStart(Struct, frozen=True):
    """Every live worker that could run the job says that it cannot start child processes. `worker` is one of them."""

    reason: ClassVar[HoldReason] = "worker"
    worker: str
    failure: StartFailure


class EarlierJob(Struct, frozen=True):
    """Another job of the task, which this one may not overlap, has not finished."""

    reason: ClassVar[HoldReason] = "earlier_job"
    job_id: int


class Limit(Struct, frozen=True):
    """A worker has room, and the task has reached these fleet-wide limits, by option name."""

    reason: ClassVar[HoldReason] = "limit"
    limits: dict[str, int | str]


class Slot(Struct, frozen=True):
    """The job needs a slot on one of `workers`, of which `full` have none free. If `limited`, a limit applies too."""

    reason: ClassVar[HoldReason] = "slot"
    workers: list[WorkerInfo]
    full: int
    limited: bool


Hold = (
    NotDue
    | RetryDelay
    | Sleeping
    | ChildrenRunning
    | NoMessage
    | InMaintenance
    | Paused
    | KeyBusy
    | NoWorker
    | CannotStart
    | EarlierJob
    | Limit
    | Slot
)


class Candidate(Struct, frozen=True, kw_only=True):
    """A pending job, or the first job of a lane, with all that `decide` needs to know about it."""

    handler: str
    queue: str
    options: Options
    run_at: Instant
    attempted: bool = False
    wait: Wait | None = None
    earlier_job: int | None = None
    ahead_on_key: list[int] = []
    # The task's limits that were seen to have room, by option name. They are not what holds the job.
    unreached: frozenset[str] = frozenset()


class FleetState:
    """What is the same for every job at one moment: the time, maintenance, the live workers and the pauses."""

    def __init__(
        self,
        now: Instant,
        maintenance: Maintenance,
        workers: Sequence[WorkerInfo],
        pauses: Mapping[str, Maintenance] | None = None,
    ) -> None:
        self.pauses = pauses or {}
        self.now = now
        self.maintenance = maintenance
        self.workers = list(workers)
        self._offers = [(worker, set(worker.profile.handlers), worker.profile.queues) for worker in workers]

    def workers_for(self, handler: str, queue: str) -> list[WorkerInfo]:
        return [w for w, handlers, queues in self._offers if handler in handlers and (not queues or queue in queues)]

    def maintenance_hold(self, options: Options) -> InMaintenance | None:
        """Return the hold that maintenance puts on a task's ticks and jobs, if it puts one."""
        held = self.maintenance.on and not options.run_in_maintenance_mode
        return InMaintenance(self.maintenance.since or 0) if held else None

    def overdue(self, due_at: Instant | None, options: Options) -> float:
        """Return the seconds for which a tick or job has been due. If maintenance held it, they count from its end."""
        if due_at is None or self.maintenance_hold(options):
            return 0.0
        released_at = 0 if options.run_in_maintenance_mode else self.maintenance.until or 0
        return max(0, self.now - max(due_at, released_at)) / SECOND

    def overdue_in(self, queue: str, due_at: Instant, options: Options) -> float:
        """Like `overdue`, for a job. If a pause of its queue held it, the seconds count from the end of that."""
        pause = self.pauses.get(queue, Maintenance())
        return 0.0 if pause.on else self.overdue(max(due_at, pause.until or 0), options)


def decide(job: Candidate, fleet: FleetState) -> Hold:
    """Say what a job waits for. Of several things, the one named is the first that has to change."""
    if (wait := job.wait) and (wait.until is None or job.run_at > fleet.now):
        if wait.kind == "message":
            return NoMessage(wait.name or "", job.run_at if wait.until else None)
        return ChildrenRunning(wait.children) if wait.kind == "children" else Sleeping(job.run_at)
    if job.run_at > fleet.now:
        return RetryDelay(job.run_at) if job.attempted else NotDue(job.run_at)
    if maintenance := fleet.maintenance_hold(job.options):
        return maintenance
    if (pause := fleet.pauses.get(job.queue)) and pause.on:
        return Paused(job.queue, pause.since or 0)
    if job.ahead_on_key:
        return KeyBusy(job.ahead_on_key)
    workers = fleet.workers_for(job.handler, job.queue)
    if not workers:
        return NoWorker(job.handler, job.queue)
    if job.earlier_job is not None:
        return EarlierJob(job.earlier_job)
    if (failure := workers[0].profile.cannot_start) and all(worker.profile.cannot_start for worker in workers):
        return CannotStart(workers[0].id, failure)
    workers = [worker for worker in workers if not worker.profile.cannot_start]
    full, limits = sum(map(_is_full, workers)), _limits(job)
    if limits and full < len(workers):
        return Limit(limits)
    return Slot(workers, full, bool(limits))


def _is_full(worker: WorkerInfo) -> bool:
    return worker.profile.busy >= worker.profile.slots or worker.profile.async_busy >= worker.profile.async_slots


def _limits(job: Candidate) -> dict[str, int | str]:
    options = job.options
    limits: dict[str, int | str | None] = {"max_concurrency": options.max_concurrency, "rate_limit": options.rate_limit}
    return {name: value for name, value in limits.items() if value and name not in job.unreached}

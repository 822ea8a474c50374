"""What Tickwatch needs from storage. `tickwatch.testing.conformance` checks an implementation against it.

A repository serves one app. Each method is atomic, durable before it returns, safe to call from any thread, and raises
`StorageError` when it cannot do its work. "Now" is always the storage's clock, never the caller's.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from tickwatch.clock import Instant
from tickwatch.models import (
    Activity,
    Backlog,
    Execution,
    Job,
    JobState,
    Overview,
    Page,
    Skip,
    Status,
    TaskCounts,
    Totals,
    WorkerInfo,
    WorkerProfile,
)
from tickwatch.repository.records import (
    Advance,
    Claim,
    ClaimRequest,
    DueTasks,
    NewJob,
    Note,
    Outcome,
    Outlook,
    Receipt,
    TaskChanges,
    TaskRow,
)

Decide = Callable[[list[TaskRow], Instant], TaskChanges]
Meanwhile = Callable[[Receipt], object]
Applied = list[tuple[Advance, list[int]]]
# The handler and queue of a lane that may have new jobs, or None if it could be any.
Hint = tuple[str, str] | None


class Intake(Protocol):
    def add(self, job: NewJob, connection: object = None) -> Receipt:
        """Store a job, inside the caller's transaction if one is given. A key that is taken stores nothing."""

    def add_many(
        self, job: NewJob, args: Sequence[str], connection: object = None, meanwhile: Meanwhile = lambda _: None
    ) -> Receipt:
        """Store a copy of `job`, which has no key, for each of `args`: all of them or none.

        While it has to wait anyway, it may call `meanwhile` with the receipt that it expects to return.
        """

    def add_each(self, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
        """Like `add` for each of these jobs, none exclusive, with one commit. One that is refused fails no other."""

    def after_commit(self, connection: object, callback: Callable[[], None]) -> None:
        """Call back when the caller's transaction is about to commit."""


class JobStore(Protocol):
    def get(self, job_id: int, connection: object = None) -> Job | None: ...

    def id_for_key(self, key: str) -> int | None: ...

    def page(self, state: JobState | None, task: str | None, limit: int, after: str | None) -> Page[Job]:
        """List unfinished jobs, newest first, and then finished ones, last finished first."""

    def cancel(self, job_id: int) -> bool:
        """Close a pending job, or flag a running one for its worker to stop. False if it is neither."""

    def retry(self, job_id: int) -> bool:
        """Make a failed or cancelled job due again, keeping its id and its count of attempts."""

    def reschedule(self, job_id: int, run_at: Instant | None, merge: Callable[[str | None], str | None]) -> bool:
        """Move a pending job and pass its metadata through `merge`."""

    def backlog(self) -> list[Backlog]: ...


class ClaimStore(Protocol):
    def outlook(self) -> Outlook: ...

    def promote(self) -> int:
        """Put jobs in their lanes whose time has come or whose exclusive predecessor has finished."""

    def claim(self, worker: str, requests: Sequence[ClaimRequest]) -> list[Claim]:
        """Lease jobs by priority, due time and id within each lane, keeping to fleet-wide limits. Uses an attempt."""

    def finish(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Store the outcomes whose claims still hold, and return them as stored.

        An outcome that was stored before is returned again, so that a commit whose answer was lost can be repeated.
        A job flagged by `cancel` is cancelled unless it succeeded.
        """


class LeaseStore(Protocol):
    def held_by(self, worker: str, ids: Sequence[int] | None = None) -> dict[tuple[int, int], bool]:
        """Map the id and token of each job that this worker holds to whether it should be cancelled."""

    def renew(self, claims: Sequence[tuple[int, int]]) -> list[int]:
        """Extend leases, by id and token, and return the ids of those that were extended."""

    def save_logs(self, logs: Mapping[tuple[int, int], str]) -> None:
        """Store the output so far of running jobs, by id and token."""

    def release(self, claims: Sequence[tuple[int, int]]) -> None:
        """Hand back jobs that never started, by id and token, with their attempts."""

    def until_expiry(self) -> float:
        """Return the seconds before any lease, even one taken from now on, can run out. Negative if one has."""

    def take_expired(self, limit: int) -> list[Claim]:
        """Fence off the holders of expired leases, and return claims with which to record the loss."""


class TaskStore(Protocol):
    def get(self, task: str | int, connection: object = None) -> TaskRow | None: ...

    def all(self) -> list[TaskRow]:
        """Return every task, retired ones included, by name."""

    def page(
        self,
        limit: int,
        after: str | None = None,
        *,
        search: str | None = None,
        group: str | None = None,
        enabled: bool | None = None,
    ) -> Page[TaskRow]:
        """List tasks that are not retired, by name."""

    def declared(self) -> list[TaskRow]:
        """Return the tasks that code defines today."""

    def soonest(self, limit: int) -> list[TaskRow]:
        """Return the tasks that will be looked at next, overdue ones first."""

    def groups(self) -> list[str]: ...

    def counts(self) -> TaskCounts: ...

    def revision(self) -> int:
        """Return a number that changes whenever any task's definition, error or enabled state does."""

    def change(self, name: str, decide: Decide) -> TaskChanges:
        """Show `decide` this task, if it exists, and the time; store its answer before anyone else changes the task."""

    def sync(self, digest: str, names: Sequence[str], worker: str | None, decide: Decide) -> TaskChanges | None:
        """Like `change`, for these names, all tasks that code has defined, and the stored tasks on any that change.

        Nothing happens if `digest` was the last synced, or if `worker` is not the most recently started live daemon
        (None when there is none). An app's very first sync is anyone's to make.
        """


class TickStore(Protocol):
    def due(self, limit: int) -> DueTasks: ...

    def advance(self, advances: Sequence[Advance], in_maintenance: bool) -> Applied:
        """Apply each advance whose task is unchanged, and return those with the ids of their jobs.

        Advances that were planned during maintenance are dropped if it has ended since.
        """

    def crowd(self, at: Instant, limit: int) -> int:
        """Count the tasks due by then, up to `limit`. Return 0 if `advance_at` would hold up other writers."""

    def advance_at(self, at: Instant, limit: int, plan: Callable[[TaskRow], Advance]) -> Applied:
        """Plan and write the ticks of an instant within the next second, and commit them once it has come.

        A task is left for `advance` if it has an unfinished exclusive job or an error, and all are during maintenance.
        """

    def set_maintenance(self, on: bool) -> None:
        """Open or close the window. Closing it makes the ticks that were held due again."""

    def note_pass(self) -> None: ...


class HistoryStore(Protocol):
    def executions(self, task: str | None, limit: int, since: Instant | None = None) -> list[Execution]:
        """Return the latest executions of one task or of all, last finished first, without their logs."""

    def attempts(self, job_id: int) -> list[Execution]:
        """Return one job's executions in order, with their logs."""

    def live_log(self, job_id: int) -> str | None: ...

    def samples(self, task: str, limit: int) -> list[tuple[float, int | None, int | None]]:
        """Return the duration, memory and peak memory of a task's latest executions."""

    def last_statuses(self, task: str, starts: Sequence[Instant], length: int) -> dict[Instant, Status]:
        """Map the start of each span in which executions ended to the status of the last, without reading the rest."""

    def skips(self, task: str | None, limit: int, until: Instant | None = None) -> list[Skip]:
        """Return the latest skips that began at or before `until`, newest first."""

    def failed_jobs(self, since: Instant) -> list[tuple[str, str, Instant, int]]:
        """For each task with jobs that failed for good since then: its name, handler, last failure and newest job."""

    def missed_ticks(self, after: int) -> tuple[int, list[tuple[str, str, Instant, int]]]:
        """Return a mark to pass as `after` next time, and what has been recorded as missed since this one (0 for ever).

        Each row has a task's name, its handler, its last missed tick and the number missed.
        """

    def job_for_tick(self, task: str, until: Instant) -> Job | None:
        """Return the job of the task's latest tick at or before `until` that made one."""

    def totals(self, tasks: Sequence[str] | None = None) -> dict[str, Totals]: ...

    def count_failing(self) -> int:
        """Count the current tasks whose latest execution failed, leaving out those with a schedule error."""

    def activity(self, since: Instant) -> list[Activity]: ...

    def count_older(self, seconds: float) -> int: ...

    def prune(self, seconds: float, limit: int) -> int:
        """Delete up to `limit` executions and skips each, older than this, with the keys of their jobs."""


class FleetStore(Protocol):
    def heartbeat(self, worker: str, profile: WorkerProfile, daemon: bool) -> None: ...

    def leave(self, worker: str) -> None: ...

    def workers(self) -> list[WorkerInfo]:
        """Return the workers heard from within a lease, oldest first."""

    def overview(self) -> Overview: ...


class NoteStore(Protocol):
    def read(self, prefix: str) -> list[Note]: ...

    def write(self, key: str, value: str | None, revision: int | None) -> bool:
        """Create (no revision), replace or delete (no value) a note. False if someone else got there first."""


class Watcher(Protocol):
    def wait(self, seconds: float) -> list[Hint]:
        """Return early with a hint for each lane that may have new jobs. Hints may miss jobs and may invent them."""

    def interrupt(self) -> None:
        """End the wait in progress, from another thread, and any later one."""

    def close(self) -> None: ...


class ScheduleRepository(Protocol):
    @property
    def location(self) -> str:
        """Say where the data is, without secrets."""

    @property
    def intake(self) -> Intake: ...
    @property
    def jobs(self) -> JobStore: ...
    @property
    def claims(self) -> ClaimStore: ...
    @property
    def leases(self) -> LeaseStore: ...
    @property
    def tasks(self) -> TaskStore: ...
    @property
    def ticks(self) -> TickStore: ...
    @property
    def history(self) -> HistoryStore: ...
    @property
    def fleet(self) -> FleetStore: ...
    @property
    def notes(self) -> NoteStore: ...

    def migrate(self) -> int:
        """Bring the storage to the current format and return its version. Any other method does so on first use."""

    def identity(self) -> str:
        """Return text that no other app's storage returns, for use in cache keys."""

    def now(self) -> Instant: ...

    def watch(self) -> Watcher: ...

    def close(self) -> None:
        """Release connections. The repository opens again if it is used afterwards."""

"""The operations that accept, schedule, lease and finish jobs."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tickwatch.clock import Instant
from tickwatch.models import (
    Job,
    JobState,
    Progress,
    WorkerProfile,
)
from tickwatch.repository.records import (
    Advance,
    Claim,
    ClaimRequest,
    DueTasks,
    Expired,
    LateRules,
    LogPiece,
    Maintenance,
    NewJob,
    Outcome,
    Outlook,
    Receipt,
    TaskChanges,
    TaskRow,
)

Decide = Callable[[list[TaskRow], Instant], TaskChanges]
Meanwhile = Callable[[Receipt], object]
Applied = list[tuple[Advance, list[int]]]


class Intake(Protocol):
    def add(self, job: NewJob, connection: object = None) -> Receipt:
        """Store a job, inside the caller's transaction if one is given. A key that is taken stores nothing.

        Nor does a `unique` text for which the task has a job that has not started. With `debounce`, that job gets the
        new arguments and starts that much later, though no later than ten times that after it was enqueued.
        """

    def add_all(self, jobs: Sequence[NewJob], connection: object = None) -> list[Receipt]:
        """Like `add` for each of these jobs in turn, none exclusive: all of them or none."""

    def add_many(
        self, job: NewJob, args: Sequence[str], connection: object = None, meanwhile: Meanwhile = lambda _: None
    ) -> Receipt:
        """Store a copy of `job`, which has no key and no rules, for each of `args`: all of them or none.

        While it waits for the storage, it may call `meanwhile` with the receipt that it expects to return.
        """

    def after_commit(self, connection: object, callback: Callable[[], None]) -> None:
        """Call back when the caller's transaction is about to commit. A rollback drops the callback."""


class Retried(NamedTuple):
    task_id: int | None
    task: str
    handler: str
    job_id: int
    queue: str


class JobOperations(Protocol):
    def get(self, job_id: int, connection: object = None) -> Job | None: ...

    def get_many(self, ids: Sequence[int], connection: object = None) -> dict[int, Job]: ...

    def ids_for_keys(self, keys: Sequence[str], connection: object = None) -> dict[str, int]: ...

    def id_for_key(self, key: str) -> int | None: ...

    def cancel(self, job_id: int) -> bool:
        """Close a pending job, or flag a running one for its worker to stop. False if it is neither."""

    def retry(self, job_id: int) -> bool:
        """Make a failed or cancelled job due again, keeping its id and its count of attempts."""

    def matching(self, state: JobState, task: str | None, limit: int | None) -> list[tuple[int, str]]:
        """Return the id and the task of each job in a state, newest first."""

    def cancel_many(self, ids: Sequence[int], running_too: bool) -> int:
        """Cancel jobs in one transaction. Returns how many of them are cancelled or flagged, by this call or before."""

    def retry_many(self, ids: Sequence[int], ended_by: Instant) -> tuple[int, list[Retried]]:
        """Retry, in one transaction, those of the jobs that have not ended again since `ended_by`.

        Returns how many of them have been retried since then, and those that this call retried.
        """

    def reschedule(self, job_id: int, run_at: Instant | None, merge: Callable[[str | None], str | None]) -> bool:
        """Move a pending job and pass its metadata through `merge`."""


class ClaimStore(Protocol):
    def outlook(self) -> Outlook: ...

    def promote(self) -> int:
        """Put jobs in their lanes whose time has come or whose exclusive predecessor has finished.

        A job with a concurrency key also needs a place on it. Places go to due jobs by due time and id. A job gives up
        its place when it ends or has to wait, and the job that gets it is due from then.
        """

    def sweep(self) -> int:
        """Fill places that were freed by something that admits no job, such as an older release. May do only a part."""

    def expire(self, limit: int) -> list[Expired]:
        """Cancel and count jobs that have not started within their `expires`. No claim returns such a job."""

    def set_paused(self, queue: str, paused: bool) -> None:
        """While a queue is paused, no claim returns its jobs."""

    def pauses(self) -> dict[str, Maintenance]:
        """Return the latest pause of each queue that has had one."""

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

    def save_logs(self, logs: Mapping[tuple[int, int], Sequence[LogPiece]]) -> list[int]:
        """Add to the logs of running jobs, by id and token, and return the ids of those that were added to.

        A piece may be given again. `jobs.log_text.joined` makes the text, and shows which pieces are still needed.
        """

    def save_progress(self, progress: Mapping[tuple[int, int], Progress]) -> list[int]:
        """Store how far running jobs have come, by id and token, and return the ids of those that were changed."""

    def release(self, claims: Sequence[tuple[int, int]]) -> None:
        """Hand back jobs that never started, by id and token, with their attempts."""

    def release_with(self, rules: Sequence[LateRules]) -> None:
        """Like `release`, and the jobs keep to these rules from now on."""

    def until_expiry(self) -> float:
        """Return the seconds before any lease, even one taken from now on, can run out. Negative if one has."""

    def take_expired(self, limit: int) -> list[Claim]:
        """Fence off the holders of expired leases, and return claims with which to record the loss."""


class TaskOperations(Protocol):
    def get(self, task: str | int, connection: object = None) -> TaskRow | None:
        """Find a task by its id or name, or else by one of its `aliases`."""

    def all(self) -> list[TaskRow]:
        """Return every task, retired ones included, by name."""

    def declared(self) -> list[TaskRow]:
        """Return the tasks that code defines today."""

    def revision(self) -> int:
        """Return a number that changes whenever any task's definition, error or enabled state does."""

    def change(self, names: Sequence[str], decide: Decide) -> TaskChanges:
        """Show `decide` those of these tasks that exist, and the time. Store its answer before anyone else changes one.

        An answer with `inherit` set makes `inherit` begin again from the first task.
        """

    def inherit(self, limit: int, decide: Decide) -> TaskChanges | None:
        """Like `change`, for the next `limit` tasks by name and their handlers. None once all have had their turn."""

    def rename(self, old: str, new: str) -> bool:
        """Rename a task, and move one batch of its jobs, history, skips and counts. True while more may be left.

        If a task has the new name already, both tasks stay as they are, and only the rest is moved.
        """

    def has_leftovers(self, name: str) -> bool:
        """Say whether jobs or history have this name although no task does. Workers ask at every heartbeat."""


class TickStore(Protocol):
    def due(self, limit: int) -> DueTasks: ...

    def advance(self, advances: Sequence[Advance], in_maintenance: bool) -> Applied:
        """Apply each advance whose task is unchanged, and return those with the ids of their jobs.

        Advances that were planned during maintenance are dropped if it has ended since.
        """

    def covered(self, task: str, first: Instant, last: Instant, rerun: bool) -> set[Instant]:
        """Return the ticks in this range, ends included, with an unfinished job or, unless `rerun`, a completed one."""

    def backfill(self, jobs: Sequence[NewJob], rerun: bool) -> list[tuple[NewJob, Receipt]]:
        """Store those of one task's jobs whose ticks are not `covered`. Calls at the same time store no tick twice."""

    def set_maintenance(self, on: bool) -> None:
        """Open or close the window. Closing it makes the ticks that were held due again."""

    def note_pass(self) -> None:
        """Store the time of a scheduler's pass, and add it to the app's `ClockRecord`."""

    def repair_clock(self) -> bool:
        """If the clock was fast, put right what was written meanwhile. Returns whether this call finished that."""


class FleetOperations(Protocol):
    def heartbeat(self, worker: str, profile: WorkerProfile, daemon: bool) -> None: ...

    def leave(self, worker: str) -> None: ...

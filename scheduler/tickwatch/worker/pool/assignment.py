"""A claimed job while this worker holds it."""

from math import inf

from msgspec import Struct
from msgspec.structs import replace

from tickwatch.child.protocol import Result
from tickwatch.clock import SECOND, Instant, format_duration
from tickwatch.events import TaskStarted
from tickwatch.execution.results import Ending, Raised, Returned, Stopped, outcome_of
from tickwatch.jobs.outcomes import started_event
from tickwatch.models import ErrorInfo, Progress, Status
from tickwatch.repository.records import Claim, Outcome
from tickwatch.tasks.handlers import Handler
from tickwatch.worker.pool.durations import Durations
from tickwatch.worker.pool.output import Log

_NANO = 1e-9


class Assignment(Struct, eq=False, gc=False):
    """Times are seconds on the monotonic clock. Adding `clock_offset` to one gives the database's time."""

    claim: Claim
    handler: Handler
    durations: Durations
    # The share of a slot that it takes up: less than one if it was claimed ahead.
    weight: float
    # Whether a limit on overlap or concurrency counts it.
    limited: bool
    claimed_at: float
    renewed_at: float
    clock_offset: Instant
    # Set for jobs that were claimed to run one after another on one slot, and the same for all of them.
    sequence: int = 0
    followed: bool = False
    # A rate limit has counted its start as being no later than this.
    start_by: float = inf
    began: float | None = None
    deadline: float = inf
    stop: Status | None = None
    stopped_at: float = inf
    log: Log | None = None
    progress: Progress | None = None
    saved_progress: Progress | None = None
    # What the handler reported while being stopped. It counts only once its process has ended.
    stop_report: Result | None = None
    # The processes that an async job has started.
    subprocesses: tuple[int, ...] = ()

    @property
    def key(self) -> tuple[int, int]:
        return self.claim.id, self.claim.token

    @property
    def timeout(self) -> float | None:
        return self.handler.options.overridden(self.claim.overrides).timeout

    @property
    def single_attempt(self) -> bool:
        return self.handler.options.overridden(self.claim.overrides).max_attempts == 1

    def begin(self, now: float) -> None:
        self.began = now
        self.deadline = now + (self.timeout or inf)

    def started_event(self, began: float) -> TaskStarted:
        return started_event(self.claim, int(began * SECOND) + self.clock_offset)

    def reported(self, result: Result, ending: Ending | None = None) -> Outcome:
        """Return the outcome of a job that ran to its own end, or to the `ending` given."""
        outcome = outcome_of(
            self.claim,
            ending or result.ending,
            self.handler,
            result.started // 1000 + self.clock_offset,
            (result.ended - result.started) * _NANO,
            result.memory or None,
            result.peak_memory or None,
            self.log.text() if self.log else None,
            self.progress,
        )
        if self.log is None:
            return outcome
        self.log.closed = True
        return replace(outcome, has_live_log=True) if self.log.was_live else outcome

    def cut_short(self, status: Status, now: float, why: str, code: int | None = None) -> Outcome:
        """Return the outcome of a job that was stopped, or whose process ended under it."""
        if status == "timeout":
            why = f"Stopped at its timeout of {format_duration(self.timeout or 0)}."
        elif status == "cancelled":
            why = "Cancelled while it was running."
        began = now if self.began is None else self.began
        result = self.stop_report or Result(0, int(began / _NANO), int(now / _NANO), 0, 0, Returned())
        error = ErrorInfo({"lost": "ProcessLost"}.get(status, status.capitalize()), why, code)
        if isinstance(result.ending, Raised | Stopped):
            where = result.ending.error
            error = replace(error, file=where.file, line=where.line, traceback=where.traceback)
        return self.reported(result, Stopped(error, status))

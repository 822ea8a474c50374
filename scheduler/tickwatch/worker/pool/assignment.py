"""A claimed job while this worker holds it."""

from math import inf

from msgspec import Struct

from tickwatch.child.protocol import Result
from tickwatch.clock import SECOND, Instant, format_duration
from tickwatch.events import TaskStarted
from tickwatch.jobs.outcomes import started_event
from tickwatch.jobs.retries import after_failure
from tickwatch.models import ErrorInfo, Status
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
    weight: float
    limited: bool
    claimed_at: float
    renewed_at: float
    clock_offset: Instant
    began: float | None = None
    deadline: float = inf
    stop: Status | None = None
    stopped_at: float = inf
    log: Log | None = None
    # What the handler reported while being stopped. It counts only once its process has ended.
    last_words: Result | None = None

    @property
    def key(self) -> tuple[int, int]:
        return self.claim.id, self.claim.token

    @property
    def timeout(self) -> float | None:
        return self.handler.options.overridden(self.claim.overrides).timeout

    def begin(self, now: float) -> None:
        self.began = now
        self.deadline = now + (self.timeout or inf)

    def started_event(self, began: float) -> TaskStarted:
        return started_event(self.claim, int(began * SECOND) + self.clock_offset)

    def reported(self, result: Result) -> Outcome:
        """Return the outcome of a job that ran to its own end."""
        outcome = self._outcome("failed" if result.error else "success", result, result.error)
        return self._judged(outcome) if result.error else outcome

    def cut_short(self, status: Status, now: float, why: str, code: int | None = None) -> Outcome:
        """Return the outcome of a job that was stopped, or whose process ended under it."""
        if status == "timeout":
            why = f"Stopped at its timeout of {format_duration(self.timeout or 0)}."
        elif status == "cancelled":
            why = "Cancelled while it was running."
        where = self.last_words and self.last_words.error
        kind = {"lost": "ProcessLost"}.get(status, status.capitalize())
        error = ErrorInfo(kind, why, code, *((where.file, where.line, where.traceback) if where else ()))
        began = now if self.began is None else self.began
        result = self.last_words or Result(0, int(began / _NANO), int(now / _NANO), 0, 0, None, None)
        return self._judged(self._outcome(status, result, error))

    def _outcome(self, status: Status, result: Result, error: ErrorInfo | None) -> Outcome:
        return Outcome(
            self.claim,
            status,
            "completed",
            result.started // 1000 + self.clock_offset,
            (result.ended - result.started) * _NANO,
            result.memory or None,
            result.peak_memory or None,
            None if error else result.result,
            self.log.text() if self.log else None,
            error,
        )

    def _judged(self, outcome: Outcome) -> Outcome:
        return after_failure(outcome, self.handler.options, self.handler.on_failure is not None)

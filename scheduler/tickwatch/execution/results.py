"""The ways in which an attempt can end, and what each means for its job."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant
from tickwatch.jobs.retries import after_failure
from tickwatch.models import ErrorInfo, Options, Progress, Status
from tickwatch.repository.records import Claim, Outcome, Park, SavedStep


class Returned(Struct, frozen=True, tag=0, array_like=True, omit_defaults=True, gc=False):
    """The handler returned. `result` is JSON."""

    result: str | None = None
    steps: Sequence[SavedStep] = ()


class Raised(Struct, frozen=True, tag=1, array_like=True):
    """The handler raised. `final` rules out another attempt, and `retry_after` replaces the usual wait for one."""

    error: ErrorInfo
    final: bool = False
    retry_after: float | None = None
    # As in `TaskFailed`.
    retry_requested: bool = False
    reported: bool = False
    steps: Sequence[SavedStep] = ()


class Stopped(Struct, frozen=True, tag=2, array_like=True):
    """The attempt was ended from outside. A child knows where the handler was, and only the worker knows the status."""

    error: ErrorInfo
    status: Status = "interrupted"


class Snoozed(Struct, frozen=True, tag=3, array_like=True):
    after: float
    steps: Sequence[SavedStep] = ()


class Parked(Struct, frozen=True, tag=4, array_like=True, gc=False):
    """The handler began to wait. Here and in the other endings, `steps` are those that are not saved yet."""

    park: Park
    steps: Sequence[SavedStep]


Ending = Returned | Raised | Stopped | Snoozed | Parked


class Policy(Protocol):
    """The part of a handler, or of its stored definition, that decides what follows a failure."""

    @property
    def options(self) -> Options: ...

    @property
    def has_on_failure(self) -> bool: ...


def outcome_of(
    claim: Claim,
    ending: Ending,
    policy: Policy,
    started_at: Instant,
    duration: float,
    memory: int | None = None,
    peak_memory: int | None = None,
    log: str | None = None,
    progress: Progress | None = None,
) -> Outcome:
    if isinstance(ending, Returned):
        done = Outcome(claim, "success", "completed", started_at, duration, memory, peak_memory, ending.result, log)
        return replace(done, progress=progress, steps=ending.steps) if progress or ending.steps else done
    ended = Outcome(claim, "failed", "failed", started_at, duration, memory, peak_memory, log=log, progress=progress)
    if not isinstance(ending, Stopped):
        ended = replace(ended, steps=ending.steps)
    options, has_on_failure = policy.options, policy.has_on_failure
    match ending:
        case Parked(park):
            return replace(ended, status="parked", state="pending", refund=True, park=park)
        case Snoozed(after):
            # With no wait at all, the job would keep its place at the head of its lane and hold up the others.
            return replace(ended, status="snoozed", state="pending", refund=True, retry_in=max(after, 1 / SECOND))
        case Raised(error, final, retry_after, retry_requested, reported):
            failed = replace(ended, error=error, retry_requested=retry_requested, reported=reported)
            return after_failure(failed, options, has_on_failure, final, retry_after)
        case Stopped():
            return after_failure(replace(ended, status=ending.status, error=ending.error), options, has_on_failure)

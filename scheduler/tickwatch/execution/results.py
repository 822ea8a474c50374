"""The ways in which an attempt can end, and what each means for its job."""

from typing import Protocol

from msgspec import Struct

from tickwatch.clock import Instant
from tickwatch.jobs.retries import after_failure
from tickwatch.models import ErrorInfo, Options, Status
from tickwatch.repository.records import Claim, Outcome


class Returned(Struct, frozen=True, tag=0, array_like=True, gc=False):
    """The handler returned. `result` is JSON."""

    result: str | None = None


class Raised(Struct, frozen=True, tag=1, array_like=True):
    error: ErrorInfo


class Stopped(Struct, frozen=True, tag=2, array_like=True):
    """The attempt was ended from outside. A child knows where the handler was, and only the worker knows the status."""

    error: ErrorInfo
    status: Status = "interrupted"


Ending = Returned | Raised | Stopped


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
) -> Outcome:
    if isinstance(ending, Returned):
        return Outcome(claim, "success", "completed", started_at, duration, memory, peak_memory, ending.result, log)
    status = ending.status if isinstance(ending, Stopped) else "failed"
    failed = Outcome(claim, status, "failed", started_at, duration, memory, peak_memory, log=log, error=ending.error)
    return after_failure(failed, policy.options, policy.has_on_failure)

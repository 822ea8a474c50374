"""Decide what an ended attempt means for its job: another attempt, or the end."""

from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from tickwatch.models import HOOK_SUFFIX, Options
from tickwatch.repository.records import NewJob, Outcome

if TYPE_CHECKING:
    pass


def after_failure(outcome: Outcome, options: Options, has_on_failure: bool) -> Outcome:
    """Complete the outcome of an attempt that did not succeed with what happens next."""
    claim, status = outcome.claim, outcome.status
    options = options.overridden(claim.overrides)
    if status == "cancelled":
        return replace(outcome, state="cancelled")
    if status == "interrupted" and options.max_attempts > 1:
        return replace(outcome, state="pending", refund=True)
    if claim.attempt < options.max_attempts:
        first_loss = status == "lost" and not claim.lost
        return replace(outcome, state="pending", retry_in=0.0 if first_loss else options.delay_after(claim.attempt))
    return replace(outcome, state="failed", follow_up=_hook_job(outcome) if has_on_failure else None)


def _hook_job(outcome: Outcome) -> NewJob:
    claim = outcome.claim
    args = {
        "task": claim.task,
        "job_id": claim.id,
        "attempt": claim.attempt,
        "status": outcome.status,
        "cause": outcome.error,
    }
    name = claim.handler + HOOK_SUFFIX
    return NewJob(
        task=name,
        handler=name,
        queue=claim.queue,
        priority=claim.priority,
        args=msgspec.json.encode(args).decode(),
        overrides='{"max_attempts":1}',
        max_attempts=1,
        trace=claim.trace,
    )

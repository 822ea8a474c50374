"""Decide what an ended attempt means for its job: another attempt, or the end."""

from random import SystemRandom
from typing import Any

import msgspec
from msgspec.structs import replace

from tickwatch.models import HOOK_SUFFIX, Options
from tickwatch.repository.records import NewJob, Outcome

# Unlike the shared generator, it does not repeat when an app calls `random.seed`.
_random = SystemRandom().random


def after_failure(
    outcome: Outcome, options: Options, has_on_failure: bool, final: bool = False, retry_after: float | None = None
) -> Outcome:
    """Complete the outcome of an attempt that did not succeed with what happens next."""
    claim, status = outcome.claim, outcome.status
    options = options.overridden(claim.overrides)
    if status == "cancelled":
        return replace(outcome, state="cancelled")
    if status == "interrupted" and options.max_attempts > 1:
        return replace(outcome, state="pending", refund=True)
    if claim.attempt < options.max_attempts and not final:
        first_loss = status == "lost" and not claim.lost
        usual = 0.0 if first_loss else options.delay_after(claim.attempt) * (1 + options.retry_jitter * _random())
        return replace(outcome, state="pending", retry_in=usual if retry_after is None else retry_after)
    return replace(outcome, state="failed", follow_up=_hook_job(outcome, options) if has_on_failure else None)


def hook_retries(options: Options) -> dict[str, Any]:
    """Return the options that `on_failure` takes from its task. `retry_on` is about the task's own exceptions."""
    names = ("max_attempts", "retry_delay", "retry_strategy", "max_retry_delay", "retry_jitter")
    return {name: getattr(options, name) for name in names}


def _hook_job(outcome: Outcome, options: Options) -> NewJob:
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
        overrides=msgspec.json.encode(hook_retries(options)).decode(),
        max_attempts=options.max_attempts,
        trace=claim.trace,
    )

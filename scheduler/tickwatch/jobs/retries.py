"""Decide what an ended attempt means for its job, and which event announces it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant
from tickwatch.events import TaskExecuted, TaskFailed, TaskStarted
from tickwatch.models import ErrorInfo, ExecutionError
from tickwatch.repository.records import Claim, NewJob, Outcome
from tickwatch.tasks.handlers import HOOK_SUFFIX
from tickwatch.tasks.options import Options

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler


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


def started_event(claim: Claim, at: Instant) -> TaskStarted:
    lag = max(0, at - claim.run_at) / SECOND
    return TaskStarted(claim.task_id, claim.task, claim.handler, claim.id, claim.queue, claim.attempt, lag)


def record(app: "Scheduler", outcomes: Sequence[Outcome]) -> tuple[list[TaskExecuted], list[TaskFailed]]:
    """Store outcomes, then announce those whose claims still held."""
    stored = app.repository.claims.finish(outcomes)
    executed, failed = [], []
    for outcome in stored:
        claim = outcome.claim
        fields: Any = (
            claim.task_id,
            claim.task,
            claim.handler,
            claim.id,
            claim.queue,
            outcome.status,
            claim.attempt,
            outcome.started_at / SECOND,
            outcome.duration,
            max(0, outcome.started_at - claim.run_at) / SECOND,
            outcome.memory,
            outcome.peak_memory,
            claim,
        )
        if outcome.status == "success":
            executed.append(TaskExecuted(*fields))
        else:
            cause = outcome.error or ErrorInfo(outcome.status, "")
            error = ExecutionError(claim.task, claim.id, claim.attempt, outcome.status, cause)
            fields += (error, outcome.state == "pending")
            failed.append(TaskFailed(*fields))
    app.cache.executed({outcome.claim.task for outcome in stored})
    app.events.publish(executed)
    app.events.publish(failed)
    return executed, failed

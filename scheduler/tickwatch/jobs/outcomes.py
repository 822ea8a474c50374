"""Store how attempts ended, and announce it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tickwatch.clock import SECOND, Instant
from tickwatch.events import TaskExecuted, TaskFailed, TaskStarted
from tickwatch.models import ErrorInfo, ExecutionError
from tickwatch.repository.records import Claim, Outcome

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler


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

"""Store how attempts ended, and announce it."""

from collections.abc import Sequence
from typing import Any

from tickwatch.cache import Cache
from tickwatch.clock import SECOND, Instant
from tickwatch.events import (
    ExecutionEnded,
    TaskDispatched,
    TaskExecuted,
    TaskFailed,
    TaskParked,
    TaskProgressed,
    TaskSnoozed,
    TaskStarted,
)
from tickwatch.models import WAITS, ErrorInfo, ExecutionError, Progress
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Claim, Outcome
from tickwatch.repository.stretches import whole_attempt
from tickwatch.runtime.bus import Events


def started_event(claim: Claim, at: Instant) -> TaskStarted:
    lag = max(0, at - claim.run_at) / SECOND
    return TaskStarted(claim.task_id, claim.task, claim.handler, claim.id, claim.queue, claim.attempt, lag)


def record(
    repository: ScheduleRepository, events: Events, cache: Cache, outcomes: Sequence[Outcome]
) -> tuple[list[ExecutionEnded], list[TaskFailed]]:
    """Store outcomes, then announce those whose claims still held. Returns the events, with the failures apart."""
    stored = repository.claims.finish(outcomes)
    executed: list[ExecutionEnded] = []
    snoozed, parked, failed = [], [], []
    for outcome in stored:
        claim = outcome.claim
        whole = whole_attempt(outcome) if claim.stretches and outcome.status not in WAITS else outcome
        lag = (whole.started_at - whole.claim.run_at) / SECOND
        fields: Any = (
            claim.task_id,
            claim.task,
            claim.handler,
            claim.id,
            claim.queue,
            outcome.status,
            claim.attempt,
            outcome.started_at / SECOND,
            whole.duration,
            lag if lag > 0 else 0.0,
            outcome.memory,
            outcome.peak_memory,
            claim,
        )
        if outcome.status == "success":
            executed.append(TaskExecuted(*fields))
        elif park := outcome.park:
            fields += ("children" if park.children or park.unfinished else "message" if park.message else "sleep",)
            parked.append(TaskParked(*fields))
        elif outcome.status == "snoozed":
            fields += (outcome.retry_in,)
            snoozed.append(TaskSnoozed(*fields))
        else:
            cause = outcome.error or ErrorInfo(outcome.status, "")
            error = ExecutionError(claim.task, claim.id, claim.attempt, outcome.status, cause)
            fields += (error, outcome.state == "pending", outcome.retry_requested, outcome.reported)
            failed.append(TaskFailed(*fields))
    cache.executed({outcome.claim.task for outcome in stored if not outcome.park})
    events.publish(executed)
    events.publish(failed)
    events.publish(snoozed)
    if parked:
        events.publish(parked)
        _announce_children(events, stored)
    executed += snoozed + parked
    return executed, failed


def _announce_children(events: Events, stored: Sequence[Outcome]) -> None:
    if events.has_subscribers(TaskDispatched.name):
        events.publish(
            [
                TaskDispatched(receipt.task_id, group.job.task, group.job.handler, job_id, group.job.queue)
                for outcome in stored
                if outcome.park
                for group, receipt in zip(outcome.park.children, outcome.receipts, strict=False)
                for job_id in receipt.ids
            ]
        )


def save_progress(repository: ScheduleRepository, events: Events, jobs: Sequence[tuple[Claim, Progress]]) -> set[int]:
    """Store running jobs' progress and announce it. Returns the ids of the jobs for which that was done."""
    saved = set(repository.leases.save_progress({(claim.id, claim.token): progress for claim, progress in jobs}))
    events.publish(
        [
            TaskProgressed(claim.task_id, claim.task, claim.handler, claim.id, claim.queue, claim.attempt, progress)
            for claim, progress in jobs
            if claim.id in saved
        ]
    )
    return saved

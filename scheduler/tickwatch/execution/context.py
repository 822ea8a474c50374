"""The job that a handler is running."""

from contextvars import ContextVar
from datetime import datetime
from typing import Any

import msgspec

from tickwatch.clock import optional_datetime, to_datetime
from tickwatch.errors import TaskSchedulerError
from tickwatch.models import Job
from tickwatch.repository.records import Claim

running_claim: ContextVar[Claim] = ContextVar("tickwatch_claim")
# Set in a process that runs one job at a time, so that the threads which a handler starts see it too.
only_claim: Claim | None = None


class CurrentJob:
    """The running job, the number of this attempt, and the tick that it stands for if a schedule made it."""

    def __init__(self, claim: Claim) -> None:
        self.id: int = claim.id
        self.task: str = claim.task
        self.attempt: int = claim.attempt
        self.key: str | None = claim.key
        self.tick: datetime | None = optional_datetime(claim.tick)
        self._claim = claim

    @property
    def metadata(self) -> dict[str, Any]:
        return msgspec.json.decode(self._claim.metadata or "{}", type=dict)

    @property
    def job(self) -> Job:
        claim = self._claim
        return Job(
            id=claim.id,
            task=claim.task,
            args=msgspec.json.decode(claim.args),
            state="running",
            run_at=to_datetime(claim.run_at),
            enqueued_at=to_datetime(claim.enqueued_at),
            queue=claim.queue,
            priority=claim.priority,
            key=claim.key,
            metadata=self.metadata,
            attempts=claim.attempt,
            tick=self.tick,
            trace=claim.trace,
        )


def current_job() -> CurrentJob:
    claim = running_claim.get(only_claim)
    if claim is None:
        raise TaskSchedulerError(
            "current_job() was called outside a job. In a test, run the job with tickwatch.testing.run_jobs."
        )
    return CurrentJob(claim)

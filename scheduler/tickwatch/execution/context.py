"""The job that a handler is running."""

from collections.abc import Callable
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Protocol

import msgspec

from tickwatch.clock import to_datetime
from tickwatch.cron import find_zone
from tickwatch.errors import TaskSchedulerError
from tickwatch.execution.progress import checked
from tickwatch.execution.results import Ending
from tickwatch.jobs.requests import Channel
from tickwatch.models import Job, Options, Progress
from tickwatch.repository.records import Claim


class Workflow(Protocol):
    def end(self, ending: Ending, error: BaseException | None) -> Ending:
        """Say how an attempt really ended, given how its handler did."""


class CurrentJob:
    """One attempt at a job, as its handler and middleware see it. `claim` is the job as it was leased."""

    __slots__ = (
        "_app",
        "_channel",
        "_handler_options",
        "_home",
        "_progress",
        "_reported",
        "_send_progress",
        "_workflow",
        "claim",
    )

    def __init__(
        self,
        claim: Claim,
        handler_options: Options,
        send_progress: Callable[[Claim, Progress], None] | None,
        channel: Channel,
        home: object,
        app: str,
    ) -> None:
        self._app = app
        self._channel = channel
        # The task that runs the handler, or the id of its thread.
        self._home = home
        # Made by the handler's first step.
        self._workflow: Workflow | None = None
        self.claim = claim
        self._handler_options = handler_options
        self._send_progress = send_progress
        self._progress: Progress | None = None
        # Whether the attempt's exception has been sent to Sentry.
        self._reported = False

    @property
    def id(self) -> int:
        return self.claim.id

    @property
    def task(self) -> str:
        return self.claim.task

    @property
    def attempt(self) -> int:
        return self.claim.attempt

    @property
    def key(self) -> str | None:
        return self.claim.key

    @property
    def options(self) -> Options:
        """Return the options that this job runs under."""
        return self._handler_options.overridden(self.claim.overrides)

    @property
    def tick(self) -> datetime | None:
        """Return the tick that the job stands for, in its task's time zone, if a schedule made it."""
        tick = self.claim.tick
        return None if tick is None else to_datetime(tick).astimezone(find_zone(self.options.timezone))

    @property
    def metadata(self) -> dict[str, Any]:
        return msgspec.json.decode(self.claim.metadata or "{}", type=dict)

    @property
    def job(self) -> Job:
        claim = self.claim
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
            tick=None if claim.tick is None else to_datetime(claim.tick),
            trace=claim.trace,
            parent_id=claim.parent_id,
            progress=self._progress,
        )

    def progress(self, done: float, total: float | None = None, note: str | None = None) -> None:
        """Say how far the job has come. It shows within a second, and is cheap enough to call for every row."""
        self._progress = progress = checked(done, total, note)
        if send := self._send_progress:
            send(self.claim, progress)

    def _end(self) -> bool:
        """Ignore progress from threads and tasks that outlive the attempt, and say whether there was any before."""
        self._send_progress = None
        return self._progress is not None


running_job: ContextVar[CurrentJob] = ContextVar("tickwatch_job")
# Set in a process that runs one job at a time, so that the threads which a handler starts see it too.
only_job: CurrentJob | None = None


def current_job() -> CurrentJob:
    job = running_job.get(only_job)
    if job is None:
        raise TaskSchedulerError(
            "current_job() was called outside a job. In a test, run the job with tickwatch.testing.run_jobs."
        )
    return job

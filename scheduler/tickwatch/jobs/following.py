"""Follow a job through its attempts, reporting each piece of its output once."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tickwatch.jobs.log_text import LogCursor
from tickwatch.models import Execution, Job
from tickwatch.repository import ScheduleRepository

# Seconds between reads. Workers save live logs about twice a second.
FOLLOW_POLL = 0.25


@dataclass(frozen=True)
class AttemptOutput:
    """What one attempt has printed since the last read. `execution` is set once, when the attempt has ended."""

    attempt: int
    text: str
    execution: Execution | None = None


@dataclass(frozen=True)
class JobUpdate:
    """The job as it is now, with the new output of the attempts that have ended and then of the running one."""

    job: Job
    outputs: list[AttemptOutput]

    @property
    def text(self) -> str:
        return "".join(output.text for output in self.outputs)


class JobFollower:
    """Iterate to get updates until the job has finished, or call `read` at a pace of your own."""

    def __init__(
        self, repository: Callable[[], ScheduleRepository], get_job: Callable[[], Job], all_attempts: bool
    ) -> None:
        self._repository = repository
        self._get_job = get_job
        # How many of the job's executions have been reported or passed over. None until the first read decides.
        self._done: int | None = 0 if all_attempts else None
        self._cursor = LogCursor()

    def __iter__(self) -> Iterator[JobUpdate]:
        while not (update := self.read()).job.finished:
            yield update
            time.sleep(FOLLOW_POLL)
        yield update

    def read(self) -> JobUpdate:
        """Return what is new, without waiting for more."""
        history, outputs = self._repository().history, []
        if self._done is None:
            self._done = self._attempts_before_latest()
        while True:
            # Executions are read last, so that an attempt which ends between these reads is among them.
            job = self._get_job()
            live = history.live_log(job.id) if job.state == "running" else None
            ended = history.attempts(job.id)[self._done :]
            for execution in ended:
                text = self._cursor.unread(execution.log or "", live=False)
                outputs.append(AttemptOutput(execution.attempt, text, execution))
                self._done, self._cursor = self._done + 1, LogCursor()
            if job.state != "running":
                return JobUpdate(job, outputs)
            # If an attempt has just ended, `live` may be its log or the next attempt's, so everything is read again.
            if not ended:
                running = AttemptOutput(job.attempts, self._cursor.unread(live or "", live=True))
                return JobUpdate(job, [*outputs, running])

    def _attempts_before_latest(self) -> int:
        # The count comes before the state, so that an attempt which ends in between is not passed over.
        ended = len(self._repository().history.attempts(self._get_job().id))
        return ended if self._get_job().state == "running" else max(0, ended - 1)

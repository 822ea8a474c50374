"""Turn a job's stored logs, which are rewritten as they grow, into a stream of what is new."""

import asyncio
from collections.abc import AsyncIterator

from tickwatch import Scheduler, StorageError
from tickwatch_service.api.endpoints import Backend
from tickwatch_service.growing_log import GrowingLog

POLL = 0.5


class Follower:
    """Begins with the attempt that is running, or else the last one, and goes on through retries."""

    def __init__(self, app: Scheduler, job_id: int) -> None:
        self._app, self._job_id = app, job_id
        self.finished = False
        # The place among the job's executions of the attempt being read.
        self._attempt: int | None = None
        self._log = GrowingLog()

    def read(self) -> bytes:
        job, history = self._app.jobs.get(self._job_id), self._app.repository.history
        if self._attempt is None:
            self._attempt = max(0, len(history.attempts(job.id)) - (job.state != "running"))
        live = history.live_log(job.id) if job.state == "running" else None
        ended, self.finished = history.attempts(job.id)[self._attempt :], job.finished
        new = b""
        for execution in ended:
            new += self._log.unread(execution.log or "")
            self._attempt, self._log = self._attempt + 1, GrowingLog()
        # If an attempt has just ended, the live log may be either its own or the next one's.
        return new if ended else self._log.unread_live(live)


async def follow_log(backend: Backend, job_id: int) -> AsyncIterator[bytes]:
    follower = Follower(backend.app, job_id)
    # Read once before the response begins, while an error can still set its status.
    first = await backend.threads.run(follower.read)

    async def stream() -> AsyncIterator[bytes]:
        yield first
        while not follower.finished:
            await asyncio.sleep(POLL)
            try:
                yield await backend.threads.run(follower.read)
            except StorageError:
                yield "\n[… the database is not answering, so the log is no longer followed …]\n".encode()
                return

    return stream()

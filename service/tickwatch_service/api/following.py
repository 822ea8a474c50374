"""Stream a job's output over HTTP."""

import asyncio
from collections.abc import AsyncIterator

from tickwatch import StorageError
from tickwatch_service.api.endpoints import Backend

# Longer than the command line's pause, since a server may have many readers.
POLL = 0.5


async def follow_log(backend: Backend, job_id: int) -> AsyncIterator[str]:
    follower = backend.app.jobs.follow(job_id)
    # Read once before the response begins, while an error can still set its status.
    first = await backend.threads.run(follower.read)

    async def stream() -> AsyncIterator[str]:
        update = first
        yield update.text
        while not update.job.finished:
            await asyncio.sleep(POLL)
            try:
                update = await backend.threads.run(follower.read)
            except StorageError:
                yield "\n[… the database is not answering, so the log is no longer followed …]\n"
                return
            yield update.text

    return stream()

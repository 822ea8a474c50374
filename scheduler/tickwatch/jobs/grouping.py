"""Group commit for coroutines: the jobs that arrive during one transaction share the next."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from functools import partial
from itertools import islice
from typing import NamedTuple

from tickwatch.errors import StorageError
from tickwatch.models import Job
from tickwatch.repository.records import NewJob

# The most jobs in one transaction, so that it lasts only some milliseconds.
LARGEST_GROUP = 256
# With at least this many in flight, the next group may wait for those callers to send again.
BUSY_CALLERS = 8

Submitted = tuple[Job, bool] | Exception


class Request(NamedTuple):
    """`prepare` checks the request and returns its job. It may read the database, so it is called off the loop."""

    prepare: Callable[[], NewJob]
    context: Context


Waiting = dict[asyncio.Future[tuple[Job, bool]], Request]


class Groups:
    """`in_thread` runs a function off the loop. Under load, a group waits up to `fill_wait` seconds to fill."""

    def __init__(
        self,
        submit_each: Callable[[Sequence[tuple[NewJob, Context]]], list[Submitted]],
        in_thread: Callable[[Callable[[], list[Submitted]]], Awaitable[list[Submitted]]],
        fill_wait: float = 0.0,
    ) -> None:
        self._submit_each = submit_each
        self._in_thread = in_thread
        self._fill_wait = fill_wait
        # Each event loop has its own queue, since a future belongs to one loop.
        self._queues: dict[asyncio.AbstractEventLoop, tuple[Waiting, asyncio.Task[None]]] = {}

    async def submit(self, request: Request) -> tuple[Job, bool]:
        """Return the job, once it is committed, and whether it is new. A held key raises `KeyHeldError` at once.

        A call that is cancelled before its group's transaction has begun stores nothing.
        """
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[tuple[Job, bool]] = loop.create_future()
        if loop in self._queues:
            self._queues[loop][0][answer] = request
        else:
            waiting = {answer: request}
            self._queues[loop] = waiting, loop.create_task(self._serve(loop, waiting), context=Context())
        return await answer

    def store(self, group: Sequence[Request]) -> list[Submitted]:
        """Store a group on this thread."""
        prepared = [_prepared(request) for request in group]
        good = [(job, each.context) for job, each in zip(prepared, group, strict=True) if isinstance(job, NewJob)]
        stored = iter(self._submit_each(good))
        return [next(stored) if isinstance(job, NewJob) else job for job in prepared]

    async def _serve(self, loop: asyncio.AbstractEventLoop, waiting: Waiting) -> None:
        group: Waiting = {}
        try:
            while waiting:
                taken = {answer: waiting.pop(answer) for answer in list(islice(waiting, LARGEST_GROUP))}
                if group := {answer: request for answer, request in taken.items() if not answer.cancelled()}:
                    await self._settle(group)
                    await self._wait_to_fill(waiting, min(len(group) + len(waiting), LARGEST_GROUP))
        finally:
            del self._queues[loop]
            # Any are left only if this task was cancelled, and their callers would then wait for ever.
            for answer in (*group, *waiting):
                answer.cancel()

    async def _settle(self, group: Waiting) -> None:
        try:
            results = await self._in_thread(partial(self.store, list(group.values())))
        except Exception as error:
            results = [error] * len(group)
        for answer, result in zip(group, results, strict=True):
            if answer.done():
                continue
            if isinstance(result, Exception):
                answer.set_exception(result)
            else:
                answer.set_result(result)

    async def _wait_to_fill(self, waiting: Waiting, expected: int) -> None:
        """Let the callers send again. Otherwise busy ones form two alternating groups, doubling the commits."""
        await asyncio.sleep(0)
        deadline = time.monotonic() + self._fill_wait
        while expected >= BUSY_CALLERS and len(waiting) < expected and time.monotonic() < deadline:
            await asyncio.sleep(0.001)


def _prepared(request: Request) -> NewJob | Exception:
    try:
        return request.context.run(request.prepare)
    except StorageError:
        # Fail the whole group now. In an outage each remaining request would wait for the same error.
        raise
    except Exception as error:
        return error

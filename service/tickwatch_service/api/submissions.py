"""Group commit: the submissions that arrive during one transaction share the next."""

import asyncio
import threading
import time
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from cachetools import TTLCache

from tickwatch import InvalidArgumentError, Job, Scheduler, StorageError, UnknownTaskError
from tickwatch.errors import KeyHeldError
from tickwatch.jobs.enqueue import PreparedJob, Submitted
from tickwatch.jobs.options import JobOptions
from tickwatch.tasks.handlers import check_task_name
from tickwatch_health.tracing import is_tracing
from tickwatch_service.api.threads import Threads

# The most submissions in one transaction, so that it lasts only some milliseconds.
LARGEST_GROUP = 256
# Groups are stored one at a time. The spare threads take over when one hangs on a dead connection.
THREADS = 4
# With at least BUSY_CLIENTS submissions in flight, the next group waits up to FILL_WAIT seconds for those clients to
# send again.
BUSY_CLIENTS = 8
FILL_WAIT = 0.01
# A submission whose key an open transaction holds is tried again alone, after growing pauses, for this long.
KEY_WAIT = 10.0
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.5


class Submission(NamedTuple):
    task: str
    args: dict[str, Any]
    options: JobOptions
    context: Context


Waiting = dict[asyncio.Future[tuple[Job, bool]], Submission]


class Submissions:
    """Stores submissions in groups. A group waits to fill only under load, so a lone one is stored at once."""

    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._threads = Threads(THREADS)
        self._retry_threads = Threads(THREADS)
        # The keys that were lately found held, so that a client which repeats one stays out of the groups.
        self._held: TTLCache[str, bool] = TTLCache(10_000, 4 * LONGEST_PAUSE)
        self._held_lock = threading.Lock()
        # Each event loop has its own queue: a future belongs to one loop, and a test client uses several.
        self._queues: dict[asyncio.AbstractEventLoop, tuple[Waiting, asyncio.Task[None]]] = {}

    async def submit(self, submission: Submission) -> tuple[Job, bool]:
        """Return the job, once it is committed, and whether it is new."""
        if not self._is_held(submission):
            with suppress(KeyHeldError):
                return await self._in_group(submission)
        deadline, pause = time.monotonic() + KEY_WAIT, FIRST_PAUSE
        while True:
            [result] = await self._retry_threads.run(partial(self._store, [submission]))
            if not isinstance(result, Exception):
                return result
            if not isinstance(result, KeyHeldError) or time.monotonic() > deadline:
                raise result
            if (key := submission.options.get("key")) is not None:
                with self._held_lock:
                    self._held[key] = True
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE)

    def _is_held(self, submission: Submission) -> bool:
        with self._held_lock:
            return submission.options.get("key") in self._held

    async def _in_group(self, submission: Submission) -> tuple[Job, bool]:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[tuple[Job, bool]] = loop.create_future()
        if loop in self._queues:
            self._queues[loop][0][answer] = submission
        else:
            waiting = {answer: submission}
            self._queues[loop] = waiting, loop.create_task(self._serve(waiting), context=Context())
        return await answer

    async def _serve(self, waiting: Waiting) -> None:
        try:
            while waiting:
                group = {answer: waiting.pop(answer) for answer in list(islice(waiting, LARGEST_GROUP))}
                try:
                    results = await self._threads.run(partial(self._store, list(group.values())))
                except Exception as error:
                    results = [error] * len(group)
                for answer, result in zip(group, results, strict=True):
                    if answer.done():
                        continue
                    if isinstance(result, Exception):
                        answer.set_exception(result)
                    else:
                        answer.set_result(result)
                await _wait_for_group(waiting, min(len(group) + len(waiting), LARGEST_GROUP))
        finally:
            del self._queues[asyncio.get_running_loop()]

    def _store(self, group: list[Submission]) -> list[Submitted]:
        prepared = [self._prepared(submission) for submission in group]
        good = [(job, each.context) for job, each in zip(prepared, group, strict=True) if isinstance(job, PreparedJob)]
        stored = iter(self._app.jobs.submit_each(good))
        return [next(stored) if isinstance(job, PreparedJob) else job for job in prepared]

    def _prepared(self, submission: Submission) -> PreparedJob | Exception:
        try:
            self._check_registered(submission.task)
            return self._app.jobs.prepare(submission.task, submission.args, submission.options)
        except StorageError:
            # Fail the whole group now. In an outage each remaining submission would wait for the same error.
            raise
        except Exception as error:
            return error

    def _check_registered(self, task: str) -> None:
        """Refuse a task that is unknown or retired. Only `app.enqueue` may name one that nothing defines yet."""
        try:
            if check_task_name(task) not in self._app.registry.handlers and self._app.tasks.named(task).retired:
                raise UnknownTaskError(f"Task {task!r} is retired: the code no longer defines it.")
        except (InvalidArgumentError, UnknownTaskError) as error:
            raise InvalidArgumentError(str(error), "task") from None


async def _wait_for_group(waiting: Waiting, expected: int) -> None:
    """Wait briefly for more submissions. Otherwise busy clients form two alternating groups, doubling the commits."""
    deadline = time.monotonic() + FILL_WAIT
    while expected >= BUSY_CLIENTS and len(waiting) < expected and time.monotonic() < deadline:
        await asyncio.sleep(0.001)


def trace_context(app: Scheduler, traceparent: str | None, tracestate: str | None) -> Context:
    """Return the context in which to enqueue, so that the caller's span is the parent."""
    copy = copy_context()
    if traceparent and is_tracing(app):
        from opentelemetry import context, trace
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        # A host app that traces its requests has read the header already, and its span is the nearer parent.
        if not trace.get_current_span().get_span_context().is_valid:
            carrier = {"traceparent": traceparent, "tracestate": tracestate or ""}
            copy.run(context.attach, TraceContextTextMapPropagator().extract(carrier))
    return copy

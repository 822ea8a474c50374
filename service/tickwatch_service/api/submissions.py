"""Store the jobs that are submitted over HTTP, in groups that share a commit."""

import asyncio
import threading
import time
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any, NamedTuple

from cachetools import TTLCache

from tickwatch import InvalidArgumentError, Job, Scheduler, UnknownTaskError
from tickwatch.errors import KeyHeldError
from tickwatch.jobs.grouping import Groups, Request
from tickwatch.jobs.options import JobOptions
from tickwatch.runtime.hooks import NewJob
from tickwatch.tasks.handlers import check_task_name
from tickwatch_health.tracing import is_tracing
from tickwatch_service.api.threads import Threads

# Groups are stored one at a time. The spare threads take over when one hangs on a dead connection.
THREADS = 4
# Under load, the next group waits up to this many seconds for its clients to send again.
FILL_WAIT = 0.01
# A submission whose key an open transaction holds is tried again alone, after growing pauses, for this long.
KEY_WAIT = 10.0
FIRST_PAUSE, LONGEST_PAUSE = 0.01, 0.5


class Submission(NamedTuple):
    task: str
    args: dict[str, Any]
    options: JobOptions
    context: Context


class Submissions:
    """Stores submissions in groups. A group waits to fill only under load, so a lone one is stored at once."""

    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._groups = Groups(app.jobs.submit_each, Threads(THREADS).run, FILL_WAIT)
        self._retry_threads = Threads(THREADS)
        # The keys that were lately found held, so that a client which repeats one stays out of the groups.
        self._held: TTLCache[str, bool] = TTLCache(10_000, 4 * LONGEST_PAUSE)
        self._held_lock = threading.Lock()

    async def submit(self, submission: Submission) -> tuple[Job, bool]:
        """Return the job, once it is committed, and whether it is new."""
        request = Request(partial(self._prepare, submission), submission.context)
        if not self._is_held(submission):
            with suppress(KeyHeldError):
                return await self._groups.submit(request)
        deadline, pause = time.monotonic() + KEY_WAIT, FIRST_PAUSE
        while True:
            [result] = await self._retry_threads.run(partial(self._groups.store, [request]))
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

    def _prepare(self, submission: Submission) -> NewJob:
        self._check_registered(submission.task)
        return self._app.jobs.prepare(submission.task, submission.args, submission.options)

    def _check_registered(self, task: str) -> None:
        """Refuse a task that is unknown or retired. Only `app.enqueue` may name one that nothing defines yet."""
        try:
            if check_task_name(task) not in self._app.registry.handlers and self._app.tasks.named(task).retired:
                raise UnknownTaskError(f"Task {task!r} is retired: the code no longer defines it.")
        except (InvalidArgumentError, UnknownTaskError) as error:
            raise InvalidArgumentError(str(error), "task") from None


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

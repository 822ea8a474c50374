"""Group commit: the submissions that arrive during one transaction share the next."""

import asyncio
import time
from contextvars import Context, copy_context
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from tickwatch import InvalidArgumentError, Job, Scheduler, StorageError, UnknownTaskError
from tickwatch.jobs.enqueue import PreparedJob, Submitted
from tickwatch.jobs.options import JobOptions
from tickwatch.tasks.handlers import check_task_name
from tickwatch_health.tracing import is_tracing
from tickwatch_service.api.threads import Threads

# Keeps a transaction to some milliseconds.
LARGEST_GROUP = 256
# One is in use at a time. The others take over from one that hangs on a dead connection.
THREADS = 4
# With this many submissions in flight, the next group waits up to this many seconds for their senders to come back.
CROWD = 8
GATHERING = 0.01


class Submission(NamedTuple):
    task: str
    args: dict[str, Any]
    options: JobOptions
    context: Context


Line = dict[asyncio.Future[tuple[Job, bool]], Submission]


class Submissions:
    """Only a crowd waits for its group to fill, so a lone submission goes to the database at once."""

    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._threads = Threads(THREADS)
        # An app may be served by several event loops, as under a test client, and a future belongs to one.
        self._lines: dict[asyncio.AbstractEventLoop, tuple[Line, asyncio.Task[None]]] = {}

    async def submit(self, submission: Submission) -> tuple[Job, bool]:
        """Return the job, once it is committed, and whether it is new."""
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[tuple[Job, bool]] = loop.create_future()
        if loop in self._lines:
            self._lines[loop][0][answer] = submission
        else:
            line = {answer: submission}
            self._lines[loop] = line, loop.create_task(self._serve(line), context=Context())
        return await answer

    async def _serve(self, line: Line) -> None:
        try:
            while line:
                group = {answer: line.pop(answer) for answer in list(islice(line, LARGEST_GROUP))}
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
                await _gather(line, min(len(group) + len(line), LARGEST_GROUP))
        finally:
            del self._lines[asyncio.get_running_loop()]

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
            # An outage would fail each of the others in turn, and as slowly.
            raise
        except Exception as error:
            return error

    def _check_registered(self, task: str) -> None:
        """Python may enqueue a name that nothing defines yet. HTTP may not."""
        try:
            if check_task_name(task) not in self._app.registry.handlers and self._app.tasks.named(task).retired:
                raise UnknownTaskError(f"Task {task!r} is retired: the code no longer defines it.")
        except (InvalidArgumentError, UnknownTaskError) as error:
            raise InvalidArgumentError(str(error), "task") from None


async def _gather(line: Line, expected: int) -> None:
    """Left alone, busy clients split into two groups that take turns, which doubles the commits and the claims."""
    deadline = time.monotonic() + GATHERING
    while expected >= CROWD and len(line) < expected and time.monotonic() < deadline:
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

"""The one place where a handler is called, in both kinds of child and in tests."""

import decimal
import time
from asyncio import current_task
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from threading import get_ident
from types import AsyncGeneratorType, GeneratorType
from typing import Any, Protocol

from tickwatch.errors import ConfigurationError
from tickwatch.execution.context import CurrentJob, running_job
from tickwatch.execution.describe import describe_error, encode_result, exact_result
from tickwatch.execution.event_loop import EventLoop
from tickwatch.execution.middleware import enter
from tickwatch.execution.progress import ProgressSender
from tickwatch.execution.raised import ending_of
from tickwatch.execution.results import Ending, Raised, Returned, Stopped
from tickwatch.execution.soft_timeout import await_within, call_within
from tickwatch.execution.steering import JobParked, JobStopped
from tickwatch.jobs.codec import Codec
from tickwatch.jobs.requests import Channel
from tickwatch.models import Options
from tickwatch.repository.records import Claim
from tickwatch.runtime.hooks import Middleware

_DEFAULTS = Options()
_NOTHING = Returned()


class Code(Protocol):
    """The part of a handler that a call needs."""

    @property
    def call(self) -> Callable[..., Any]: ...

    @property
    def codec(self) -> Codec: ...

    @property
    def options(self) -> Options: ...


class Executor:
    """Calls handlers inside `middleware`, the first outermost. An exception that is not in `caught` reaches the caller.

    `process` is entered outside everything else, by a child that lends its whole process to each job.
    """

    def __init__(
        self,
        find: Callable[[str], Code],
        middleware: Sequence[Middleware],
        progress: ProgressSender,
        channel: Channel,
        app: str,
        *,
        process: Callable[[CurrentJob], AbstractContextManager[object]] = nullcontext,
        caught: tuple[type[BaseException], ...] = (BaseException,),
    ) -> None:
        self._app = app
        self._find = find
        self._middleware = middleware
        self._progress = progress
        self._channel = channel
        self._process = process
        self._caught = caught
        # Code changes the decimal context in place, so jobs that inherit one each need a copy.
        self._inherits_decimal = any(isinstance(value, decimal.Context) for value in copy_context().values())

    async def execute(self, claim: Claim, loop: EventLoop | None = None) -> Ending:
        """Make one attempt, in a context that is the job's own. Given a `loop` to wait on, this never suspends."""
        home = get_ident() if loop else current_task()
        job = CurrentJob(claim, _DEFAULTS, self._progress.put, self._channel, home, self._app)
        running_job.set(job)
        if self._inherits_decimal:
            decimal.setcontext(decimal.getcontext().copy())
        try:
            with self._process(job):
                code = self._find(claim.handler)
                job._handler_options = code.options
                if self._middleware:
                    async with AsyncExitStack() as stack:
                        for middleware in self._middleware:
                            await enter(stack, middleware(job), loop)
                        value = await _call(code, job, loop)
                else:
                    value = await _call(code, job, loop)
        except JobStopped as error:
            return _ended(job, Stopped(describe_error(error)))
        except JobParked:
            return _ended(job, _NOTHING)
        except self._caught as error:
            return _ended(job, ending_of(_as_raised(error), job.options, job._reported), error)
        finally:
            if job._end():
                self._progress.flush(claim.id)
        return _ended(job, _NOTHING if value is None else _returned(claim, value))

    def execute_blocking(self, claim: Claim, loop: EventLoop) -> Ending:
        """Make one attempt on a thread whose loop is not running. What the job sets in its context ends with it."""
        try:
            copy_context().run(self.execute(claim, loop).send, None)
        except StopIteration as finished:
            ending: Ending = finished.value
        return ending


async def _call(code: Code, job: CurrentJob, loop: EventLoop | None) -> object:
    claim = job.claim
    limit = (job.options if claim.overrides else code.options).soft_timeout
    began = time.monotonic() if limit else 0.0
    args = code.codec.decode(claim.args)
    try:
        value = call_within(limit, partial(code.call, **args)) if limit and loop else code.call(**args)
        # A decorator may hand back the coroutine of the function that it wraps, even if it is itself async.
        while value is not None and isawaitable(value):
            waited = await_within(limit, began + limit - time.monotonic(), value) if limit else value
            value = loop.run(_at_home(job, waited)) if loop else await waited
    except SystemExit as leaving:
        if leaving.code is None or (isinstance(leaving.code, int) and leaving.code == 0):
            return None
        raise
    if value is not None and isinstance(value, GeneratorType | AsyncGeneratorType):
        raise ConfigurationError(
            f"Task {claim.task!r} returned a generator, so the code of {value.__qualname__} never ran. "
            "Loop over it in the handler."
        )
    return value


async def _at_home(job: CurrentJob, awaitable: Awaitable[Any]) -> Any:
    job._home = current_task()
    return await awaitable


def _ended(job: CurrentJob, ending: Ending, error: BaseException | None = None) -> Ending:
    """A handler that has begun to wait is parked, even if it caught the exception that told it so."""
    return ending if job._workflow is None else job._workflow.end(ending, error)


def _returned(claim: Claim, value: object) -> Returned | Raised:
    if claim.parent_id is None:
        return Returned(encode_result(value))
    # A parent must never get a note in place of its child's result.
    try:
        return Returned(exact_result(value, "The result"))
    except Exception as error:
        return Raised(describe_error(error), final=True)


def _as_raised(error: BaseException) -> BaseException:
    """Undo Python's replacement of a StopIteration with a RuntimeError, where a coroutine of ours caused that."""
    if isinstance(error.__cause__, StopIteration) and (first := error.__cause__.__traceback__):
        ours = type(error) is RuntimeError and first.tb_frame.f_code is _call.__code__
        return error.__cause__ if ours else error
    return error

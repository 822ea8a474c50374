"""Run middleware: generators that yield once, around an attempt. Either kind fits around either kind of handler."""

import asyncio
from collections.abc import AsyncGenerator, Generator
from contextlib import AsyncExitStack
from contextvars import Context, copy_context
from typing import Any

from tickwatch.errors import ConfigurationError
from tickwatch.execution.event_loop import EventLoop, adopt

Steps = Generator[Any, Any, Any]
AsyncSteps = AsyncGenerator[Any, Any]


async def enter(stack: AsyncExitStack, steps: Any, loop: EventLoop | None) -> None:
    """Run a middleware up to its `yield`, and leave the rest on the stack. Given a `loop`, this never suspends."""
    if isinstance(steps, Generator):
        stack.enter_context(_Plain(steps))
    elif loop is None:
        await stack.enter_async_context(_Async(steps))
    else:
        stack.enter_context(_AsyncAroundPlain(steps, loop))


def _misshapen(steps: Any, fault: str) -> ConfigurationError:
    return ConfigurationError(
        f"Middleware {steps.__qualname__} {fault}. It must yield exactly once, or raise to keep the job from running."
    )


class _Plain:
    """Unlike with `contextmanager`, an exception that the generator does not raise again still ends the attempt."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps

    def __enter__(self) -> None:
        try:
            next(self._steps)
        except StopIteration:
            raise _misshapen(self._steps, "did not yield") from None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            next(self._steps) if error is None else self._steps.throw(error)
        except StopIteration:
            return
        self._steps.close()
        raise _misshapen(self._steps, "yielded twice")


class _Async:
    def __init__(self, steps: AsyncSteps) -> None:
        self._steps = steps

    async def __aenter__(self) -> None:
        try:
            await anext(self._steps)
        except StopAsyncIteration:
            raise _misshapen(self._steps, "did not yield") from None

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            await (anext(self._steps) if error is None else self._steps.athrow(error))
        except StopAsyncIteration:
            return
        await self._steps.aclose()
        raise _misshapen(self._steps, "yielded twice")


class _AsyncAroundPlain:
    """Runs both halves in one task, as cancel scopes and context tokens require. The loop is idle in between."""

    def __init__(self, steps: AsyncSteps, loop: EventLoop) -> None:
        self._middleware = _Async(steps)
        self._loop = loop

    def __enter__(self) -> None:
        context = copy_context()
        self._yielded: asyncio.Future[None] = self._loop.create_future()
        self._ended: asyncio.Future[tuple[BaseException | None, Context]] = self._loop.create_future()
        self._task = self._loop.start(self._run(), context)
        self._loop.run(asyncio.wait([self._task, self._yielded], return_when=asyncio.FIRST_COMPLETED))
        if self._task.done():
            self._task.result()
        adopt(context)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        # Under `arun_jobs` the loop is on another thread, and only that may set a future's result.
        self._task.get_loop().call_soon_threadsafe(self._resume, error, copy_context())
        self._loop.finish(self._task)

    def _resume(self, error: BaseException | None, context: Context) -> None:
        if not self._ended.done():
            self._ended.set_result((error, context))

    async def _run(self) -> None:
        async with self._middleware:
            self._yielded.set_result(None)
            error, context = await self._ended
            adopt(context)
            if error is not None:
                raise error

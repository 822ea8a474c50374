"""The one event loop of a process that runs jobs. Clients and pools stay bound to it from one job to the next."""

import asyncio
import threading
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar

T = TypeVar("T")

_UNSET = object()


class EventLoop:
    """Is made on first use, and runs only during `run`, so that plain code in between may start loops of its own."""

    def __init__(self) -> None:
        # With a factory, the runner leaves the thread's current loop alone, which may belong to a test framework.
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._lock = threading.RLock()

    def run(self, awaitable: Awaitable[T]) -> T:
        """Wait for the result. The caller then has the context variables that were set, as it would after `await`."""
        context = copy_context()
        try:
            return self.finish(self.start(awaitable, context))
        finally:
            adopt(context)

    def create_future(self) -> "asyncio.Future[Any]":
        return self._runner.get_loop().create_future()

    def start(self, awaitable: Awaitable[T], context: Context) -> "asyncio.Task[T]":
        return self._runner.get_loop().create_task(_awaited(awaitable), context=context)

    def finish(self, future: "asyncio.Future[T]") -> T:
        with self._lock:
            try:
                return future.get_loop().run_until_complete(future)
            except BaseException:
                # A signal's handler raised while the loop was waiting. The task's `finally` blocks must still run.
                if future.cancel():
                    with suppress(asyncio.CancelledError, Exception):
                        future.get_loop().run_until_complete(future)
                raise

    def close(self) -> None:
        self._runner.close()


async def _awaited(awaitable: Awaitable[T]) -> T:
    return await awaitable


def adopt(context: Context) -> None:
    """Set the context variables to the values that they have in another context."""
    for variable, value in context.items():
        if variable.get(_UNSET) is not value:
            variable.set(value)

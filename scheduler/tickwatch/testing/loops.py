"""The event loops on which a test's jobs run."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from typing import Any, TypeVar

from tickwatch.execution.event_loop import EventLoop

T = TypeVar("T")


class OwnLoop(EventLoop):
    """The loop of `run_jobs`. A thread runs one loop at a time, so in an async test this one gets another thread."""

    def finish(self, future: "asyncio.Future[T]") -> T:
        if asyncio._get_running_loop() is None:
            return super().finish(future)
        with ThreadPoolExecutor(1, "tickwatch-test-loop") as thread:
            return thread.submit(super().finish, future).result()


class BorrowedLoop(EventLoop):
    """The loop of an async test, for blocking code on another thread. Make it on the loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def create_future(self) -> "asyncio.Future[Any]":
        return self._loop.create_future()

    def start(self, awaitable: Awaitable[T], context: Context) -> "asyncio.Task[T]":
        async def wait() -> T:
            return await awaitable

        async def create() -> "asyncio.Task[T]":
            return asyncio.create_task(wait(), context=context)

        return asyncio.run_coroutine_threadsafe(create(), self._loop).result()

    def finish(self, future: "asyncio.Future[T]") -> T:
        asyncio.run_coroutine_threadsafe(asyncio.wait([future]), self._loop).result()
        return future.result()


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Call blocking code on another thread. In a Django test that must be the one which has the test's transaction."""
    if asgiref := sys.modules.get("asgiref.sync"):
        result: T = await asgiref.sync_to_async(function)(*args)
        return result
    return await asyncio.to_thread(function, *args)

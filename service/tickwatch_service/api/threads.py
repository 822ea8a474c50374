"""Threads for calls that wait on the database."""

import asyncio
import contextvars
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeVar

from tickwatch.errors import StorageError

T = TypeVar("T")
Calls = SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None]

# Seconds before a call is given up. A submission may wait for two calls, its own and the one before, and the total
# must stay under the 30 s after which most clients and proxies give up.
CALL_TIMEOUT = 12.0


class Threads:
    """A pool apart from the event loop's, so that a hung database cannot take threads from probes or a host app.

    It is not a `ThreadPoolExecutor`, since Python waits for those at exit, however long their calls hang.
    """

    def __init__(self, count: int) -> None:
        self._calls: Calls = SimpleQueue()
        self._unstarted = threading.Semaphore(count)
        weakref.finalize(self, self._calls.put, None)

    async def run(self, work: Callable[[], T]) -> T:
        """Run `work` on the pool, or raise after CALL_TIMEOUT. Work that has not begun by then is cancelled."""
        future: Future[T] = Future()
        self._calls.put((future, partial(contextvars.copy_context().run, work)))
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=_serve, args=[self._calls], name="tickwatch-api", daemon=True).start()
        try:
            async with asyncio.timeout(CALL_TIMEOUT):
                return await asyncio.wrap_future(future)
        except TimeoutError:
            raise StorageError(f"The database did not answer within {CALL_TIMEOUT:g} s.") from None


def _serve(calls: Calls) -> None:
    while call := calls.get():
        _settle(*call)
        # An idle thread must not keep a large answer, or the pool itself, alive.
        del call
    calls.put(None)


def _settle(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

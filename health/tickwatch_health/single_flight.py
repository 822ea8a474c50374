"""Calls that may hang, made so that neither callers nor threads pile up behind them."""

import inspect
import os
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from math import inf
from typing import Any, Generic, TypeVar
from weakref import WeakSet

T = TypeVar("T")

# A call may be stuck on one dead connection while new ones work, so a few more are tried, well apart.
TRY_AGAIN_AFTER = 10.0
MOST_THREADS = 3


class Call(Future[T]):
    def __init__(self) -> None:
        super().__init__()
        self.began = time.monotonic()
        self.ended = inf
        # A running future cannot be cancelled, so one caller that gives up does not fail the others.
        self.set_running_or_notify_cancel()

    def time_left(self, timeout: float) -> float:
        """Return what is left of a timeout that started with the call, so that a hung call is waited for only once."""
        return max(0.0, self.began + timeout - time.monotonic())

    def within(self, timeout: float) -> T:
        return self.result(self.time_left(timeout))


class SingleFlight(Generic[T]):
    """Runs a function on a thread, with one call shared by all who ask meanwhile."""

    def __init__(self, name: str, function: Callable[[], T]) -> None:
        self._name = f"tickwatch-{name}"
        self._function = function
        self.reset()
        _instances.add(self)

    def reset(self) -> None:
        self._lock = threading.Lock()
        self._calls: list[Call[T]] = []

    def start(self, max_age: float = 0.0) -> Call[T]:
        """Return the call in progress, or one that ended less than `max_age` ago, or else a new one."""
        with self._lock:
            now, running = time.monotonic(), [call for call in self._calls if not call.done()]
            if self._calls:
                latest = self._calls[-1]
                if latest in running:
                    shared = now - latest.began < TRY_AGAIN_AFTER or len(running) >= MOST_THREADS
                else:
                    shared = now - latest.ended < max_age
                if shared:
                    return latest
            call: Call[T] = Call()
            threading.Thread(target=self._run, args=[call], name=self._name, daemon=True).start()
            self._calls = [*running, call]
            return call

    def _run(self, call: Call[T]) -> None:
        try:
            try:
                result = self._function()
            finally:
                call.ended = time.monotonic()
        except Exception as error:
            call.set_exception(error)
        except BaseException as error:
            call.set_exception(RuntimeError(repr(error)))
        else:
            call.set_result(result)


def settled(answer: T | Awaitable[T]) -> T:
    """Return the result of a user's `def` or `async def` function, on a thread that has no event loop."""
    if not inspect.isawaitable(answer):
        return answer
    import asyncio

    async def awaited() -> T:
        return await answer

    return asyncio.run(awaited())


_instances: WeakSet[SingleFlight[Any]] = WeakSet()


def _forget_threads() -> None:
    for flight in _instances:
        flight.reset()


os.register_at_fork(after_in_child=_forget_threads)

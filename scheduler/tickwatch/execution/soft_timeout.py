"""Raise `SoftTimeout` inside a handler that is taking long: by a signal in plain code, and at an `await` in async."""

import asyncio
import signal
import threading
from collections.abc import Awaitable, Callable, Generator
from contextvars import ContextVar
from types import coroutine
from typing import Any

from tickwatch.clock import format_duration
from tickwatch.execution.steering import SoftTimeout

# Handlers and test runners use SIGALRM and the SIGUSR signals for purposes of their own.
SIGNAL = signal.SIGVTALRM

# Libraries undo a half-made `await`, such as a query or a task group's tasks, only when they see a cancellation.
_Cancelling = type("SoftTimeout", (SoftTimeout, asyncio.CancelledError), {"__module__": SoftTimeout.__module__})


# For each awaiting job with a soft timeout, the seconds for which other jobs have held up its loop.
owed: dict[object, float] = {}
# The job's key in `owed`. The tasks that it creates inherit it.
_own: ContextVar[object] = ContextVar("tickwatch_soft_timeout", default=None)


def excuse_others(seconds: float) -> None:
    """Keep the time for which the calling job has held up the loop from counting towards the others' soft timeouts."""
    for key in owed.keys() - {_own.get()}:
        owed[key] += seconds


def _message(seconds: float) -> str:
    return f"The job reached its soft timeout of {format_duration(seconds)}."


def call_within(seconds: float, call: Callable[[], Any]) -> Any:
    """Python runs signal handlers only on the main thread, so on any other the call has no limit."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    running = True

    def interrupt(*_: object) -> None:
        if running:
            raise SoftTimeout(_message(seconds))

    signal.signal(SIGNAL, interrupt)
    timer = threading.Timer(seconds, signal.pthread_kill, (threading.get_ident(), SIGNAL))
    timer.daemon = True
    try:
        timer.start()
        return call()
    finally:
        running = False
        timer.cancel()
        timer.join()


async def await_within(seconds: float, left: float, awaitable: Awaitable[Any]) -> Any:
    """`left` is what remains of the `seconds`."""
    task, expired = asyncio.current_task(), False
    assert task is not None

    loop, key = asyncio.get_running_loop(), object()
    deadline = loop.time() + left
    timer: asyncio.TimerHandle

    def expire() -> None:
        nonlocal expired, deadline, timer
        if owed[key]:
            deadline, owed[key] = deadline + owed[key], 0.0
            timer = loop.call_at(deadline, expire)
            return
        # Cancelling is the only way to wake a task. `relay` then raises the SoftTimeout in its place.
        expired = task.cancel()

    @coroutine
    def relay(steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        nonlocal expired
        error: BaseException | None = None
        while True:
            try:
                awaited = steps.send(None) if error is None else steps.throw(error)
            except StopIteration as finished:
                return finished.value
            try:
                error = yield awaited
            except BaseException as thrown:
                error = thrown
            # If someone else has cancelled the task too, the handler must see that instead.
            if expired and not task.uncancel():
                error = _Cancelling(_message(seconds))
            expired = False

    timer = loop.call_at(deadline, expire)
    owed[key] = 0.0
    _own.set(key)
    try:
        return await relay(awaitable.__await__())
    except asyncio.CancelledError as error:
        if not isinstance(error, SoftTimeout):
            raise
        # Outside the handler it is a plain failure. As a cancellation, asyncio would discard it with its traceback.
        raise SoftTimeout(*error.args).with_traceback(error.__traceback__) from None
    finally:
        timer.cancel()
        del owed[key]

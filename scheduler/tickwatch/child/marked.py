"""Show the worker whose code an async child is running, in case it blocks the loop or crashes the process."""

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from tickwatch.child.page import ANY_ABANDONED, LATE, RUNNING, abandoned
from tickwatch.execution.soft_timeout import excuse_others, owed

# The unfinished tasks that have been given their one cancellation. A second would cut their `finally` blocks short.
cancelled: set[asyncio.Task[Any]] = set()


def first_cancellation(task: asyncio.Task[Any] | None) -> bool:
    """Say whether the task is still to be cancelled, and note that it now is."""
    if task is None or task in cancelled:
        return False
    cancelled.add(task)
    task.add_done_callback(cancelled.discard)
    return True


def _step_ended(began: float) -> None:
    if (seconds := monotonic() - began) > LATE:
        excuse_others(seconds)


class Marked(Coroutine[Any, Any, Any]):
    """A coroutine of one job. Once the worker has abandoned that job, its next step is its cancellation."""

    __slots__ = ("_coroutine", "_number", "_page")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], number: int, page: memoryview) -> None:
        self._coroutine = coroutine
        self._number = number
        self._page = page

    def send(self, value: Any) -> Any:
        page = self._page
        page[RUNNING] = self._number
        began = monotonic() if owed else 0.0
        try:
            if page[ANY_ABANDONED] and self._must_cancel():
                return self._coroutine.throw(asyncio.CancelledError())
            return self._coroutine.send(value)
        finally:
            page[RUNNING] = 0
            if began:
                _step_ended(began)

    def throw(self, *error: Any) -> Any:
        self._page[RUNNING] = self._number
        began = monotonic()
        try:
            return self._coroutine.throw(*((asyncio.CancelledError(),) if self._must_cancel() else error))
        finally:
            self._page[RUNNING] = 0
            _step_ended(began)

    def _must_cancel(self) -> bool:
        return self._page[abandoned(self._number)] == self._number and first_cancellation(asyncio.current_task())

    def __await__(self) -> Any:
        return self._coroutine.__await__()

    def close(self) -> None:
        self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

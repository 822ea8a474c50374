"""Get the results of children: from child jobs inside a job, and from calls in place outside one."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar, overload

from tickwatch.errors import InvalidArgumentError
from tickwatch.execution.describe import describe_error, exact_result
from tickwatch.flow.children import Bound, Errors, check_errors, settle, wait_for
from tickwatch.flow.errors import ChildFailed
from tickwatch.flow.run import current_run

A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")


@overload
def gather(a: Bound[A], b: Bound[B], /) -> tuple[A, B]: ...
@overload
def gather(a: Bound[A], b: Bound[B], c: Bound[C], /) -> tuple[A, B, C]: ...
@overload
def gather(a: Bound[A], b: Bound[B], c: Bound[C], d: Bound[D], /) -> tuple[A, B, C, D]: ...
@overload
def gather(*calls: Bound[A], errors: Literal["raise"] = "raise") -> tuple[A, ...]: ...
@overload
def gather(*calls: Bound[A], errors: Literal["return"]) -> tuple[A | ChildFailed, ...]: ...
def gather(*calls: Bound[Any], errors: Errors = "raise") -> tuple[Any, ...]:
    """Run what `bind` returned as child jobs, side by side, and return their results in order."""
    return tuple(results_of(_checked(calls), errors))


@overload
async def agather(a: Bound[A], b: Bound[B], /) -> tuple[A, B]: ...
@overload
async def agather(a: Bound[A], b: Bound[B], c: Bound[C], /) -> tuple[A, B, C]: ...
@overload
async def agather(a: Bound[A], b: Bound[B], c: Bound[C], d: Bound[D], /) -> tuple[A, B, C, D]: ...
@overload
async def agather(*calls: Bound[A], errors: Literal["raise"] = "raise") -> tuple[A, ...]: ...
@overload
async def agather(*calls: Bound[A], errors: Literal["return"]) -> tuple[A | ChildFailed, ...]: ...
async def agather(*calls: Bound[Any], errors: Errors = "raise") -> tuple[Any, ...]:
    """Run what `bind` returned as child jobs, side by side, and return their results in order."""
    return tuple(await aresults_of(_checked(calls), errors))


def results_of(calls: Sequence[Bound[Any]], errors: Errors = "raise") -> list[Any]:
    check_errors(errors)
    if run := current_run():
        return wait_for(run, calls, errors)
    results = _InPlace()
    for call, function in _each(calls):
        with results.of(call):
            value = function()
            results.add(_run_to_end(value) if inspect.isawaitable(value) else value)
    return settle(results.values, results.failures, errors)


async def aresults_of(calls: Sequence[Bound[Any]], errors: Errors = "raise") -> list[Any]:
    check_errors(errors)
    if run := current_run():
        return wait_for(run, calls, errors)
    results = _InPlace()
    for call, function in _each(calls):
        with results.of(call):
            value = function() if call.callee.returns.is_async else await asyncio.to_thread(function)
            results.add(await value if inspect.isawaitable(value) else value)
    return settle(results.values, results.failures, errors)


def _checked(calls: Sequence[object]) -> Any:
    for call in calls:
        if not isinstance(call, Bound):
            raise InvalidArgumentError(f"gather takes what task.bind(…) returns, not {call!r:.80}.")
    return calls


def _each(calls: Sequence[Bound[Any]]) -> list[tuple[Bound[Any], Callable[[], Any]]]:
    """As in a job, no child runs if the arguments of any are refused."""
    return [(call, call.callee.in_place(args)) for call in calls for args in call.args]


def _run_to_end(awaitable: Awaitable[Any]) -> Any:
    async def wait() -> Any:
        return await awaitable

    # On a thread, since the caller's may be running a loop already.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, wait()).result()


class _InPlace:
    """Collects results as the parent would get them from jobs. Each child has one attempt."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self.failures: list[ChildFailed] = []

    def of(self, call: Bound[Any]) -> "_InPlace":
        self._callee = call.callee
        return self

    def add(self, value: object) -> None:
        self.values.append(self._callee.returns.read(exact_result(value, "The result"), "child", self._callee.task))

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, Exception):
            return False
        failure = ChildFailed(self._callee.task, None, "failed", describe_error(error))
        failure.__cause__ = error
        self.values.append(failure)
        self.failures.append(failure)
        return True

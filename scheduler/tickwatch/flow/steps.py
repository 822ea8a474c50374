"""Steps that run inside the handler, once. Each result is committed before the handler sees it."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Coroutine
from types import TracebackType
from typing import Any, ParamSpec, TypeVar, overload

import msgspec
from msgspec.structs import replace

from tickwatch.errors import InvalidArgumentError
from tickwatch.execution.describe import describe_error, exact_result
from tickwatch.execution.steering import SoftTimeout
from tickwatch.flow.errors import StepFailed, WorkflowError
from tickwatch.flow.run import current_run, inside_step
from tickwatch.flow.values import returns_of
from tickwatch.models import ErrorInfo
from tickwatch.repository.records import SavedStep
from tickwatch.runtime.checks import check_name

P = ParamSpec("P")
R = TypeVar("R")


def step(name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function and save its result, or return the result that an earlier run of this job saved."""
    call = _StepCall(name, function)
    if call.run and call.run.is_async and asyncio._get_running_loop():
        call.run.refuse(f"Step {name!r} would block the other async jobs. Use `await flow.astep(…)`.")
    result: R
    if call.is_saved:
        result = call.replay()
        return result
    if call.run:
        call.run.save()
    with call:
        value = function(*args, **kwargs)
    if inspect.iscoroutine(value):
        value.close()
        raise WorkflowError(f"The function of step {name!r} is async. Use `await flow.astep(…)` in an async handler.")
    result, done = call.convert(value)
    if call.run:
        call.run.save(done)
    return result


@overload
def astep(
    name: str, function: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs
) -> Coroutine[Any, Any, R]: ...


@overload
def astep(name: str, function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]: ...


def astep(name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
    """Like `step`, in an async handler. A `def` function runs on a thread."""
    # The name is counted here and not in the coroutine, so that steps under `asyncio.gather` keep their order.
    return _awaited(_StepCall(name, function), function, args, kwargs)


async def _awaited(call: "_StepCall", function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if call.is_saved:
        return call.replay()
    if call.run:
        await call.run.asave()
    with call:
        # A lambda is most often there to make a coroutine.
        on_loop = call.returns.is_async or getattr(function, "__name__", None) == "<lambda>"
        value = function(*args, **kwargs) if on_loop else await asyncio.to_thread(function, *args, **kwargs)
        while inspect.isawaitable(value):
            value = await value
    result, done = call.convert(value)
    if call.run:
        await call.run.asave(done)
    return result


class _StepCall:
    """Is entered around the function. Outside a job, or inside another step, it has no `run` and saves nothing."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = check_name(name, "A step's name")
        if not callable(function):
            raise WorkflowError(f"Step {name!r} needs a function and then its arguments, not the result of a call.")
        self.returns = returns_of(function)
        self.run = None if inside_step.get() else current_run()
        self._key, self._entry = self.run.find("step", name) if self.run else (("step", name, 0), None)
        self.is_saved = self._entry is not None and self._entry.step.state in ("done", "caught")

    def replay(self) -> Any:
        assert self._entry is not None
        saved = self._entry.step
        if saved.state == "caught":
            raise self._failure(saved, msgspec.json.decode(saved.data or "", type=ErrorInfo))
        return self._read(saved.data)

    def __enter__(self) -> None:
        self._step = self.run.new_step(self._key, self._entry) if self.run else SavedStep(0, *self._key, "open")
        if self.run:
            self.run.running.append(self._name)
        self._inside = inside_step.set(self._name)
        self._began = time.monotonic_ns()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._took = (time.monotonic_ns() - self._began) // 1000
        inside_step.reset(self._inside)
        if self.run:
            self.run.running.remove(self._name)
        # A soft timeout is about the job, and must reach the handler as itself.
        if isinstance(error, Exception) and not isinstance(error, SoftTimeout | WorkflowError):
            cause = describe_error(error)
            data = msgspec.json.encode(cause).decode()
            failed = replace(self._step, state="caught", data=data, took=self._took, lasts=0)
            if self.run:
                self.run.note(failed)
            raise self._failure(failed, cause) from error

    def convert(self, value: object) -> tuple[Any, SavedStep]:
        """Return the value as a replay will give it, and the step to save."""
        try:
            data = exact_result(value, f"The result of step {self._name!r}")
        except InvalidArgumentError as error:
            raise WorkflowError(str(error)) from None
        return self._read(data), replace(self._step, state="done", data=data, took=self._took, lasts=0)

    def _read(self, data: str | None) -> Any:
        return self.returns.read(data, "step", self._name)

    def _failure(self, saved: SavedStep, cause: ErrorInfo) -> StepFailed:
        failure = StepFailed(self._name, cause)
        failure.steps = [saved]
        return failure

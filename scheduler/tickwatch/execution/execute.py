"""The one place where a handler is called, in both kinds of child and in tests."""

import inspect
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from types import CoroutineType
from typing import Any, Protocol

from tickwatch.execution.describe import describe_error, encode_result
from tickwatch.execution.results import Ending, Raised, Returned, Stopped
from tickwatch.jobs.codec import Codec
from tickwatch.repository.records import Claim

Hook = Callable[[Claim], AbstractContextManager[object]]
RunCoroutine = Callable[[Coroutine[Any, Any, Any]], object]


class JobStopped(BaseException):
    """Raised inside a handler that has timed out or been cancelled, so that its `finally` blocks run."""


class Code(Protocol):
    """The part of a handler that a call needs."""

    @property
    def call(self) -> Callable[..., Any]: ...

    @property
    def codec(self) -> Codec: ...


class Executor:
    """Calls handlers inside `hooks`, the first outermost. An exception that is not in `caught` reaches the caller."""

    def __init__(
        self,
        find: Callable[[str], Code],
        hooks: Sequence[Hook] = (),
        caught: tuple[type[BaseException], ...] = (BaseException,),
    ) -> None:
        self._find = find
        self._around: Hook = partial(_nested, hooks) if len(hooks) > 1 else hooks[0] if hooks else nullcontext
        self._caught = caught

    async def execute(self, claim: Claim, run_coroutine: RunCoroutine | None = None) -> Ending:
        """Make one attempt. A coroutine from the handler is awaited, unless `run_coroutine` is given to run it."""
        value = None
        try:
            with self._around(claim):
                code = self._find(claim.handler)
                value = code.call(**code.codec.decode(claim.args))
                if run_coroutine is None:
                    value = await value if inspect.isawaitable(value) else value
                elif type(value) is CoroutineType:
                    value = run_coroutine(value)
        except JobStopped as error:
            return Stopped(describe_error(error))
        except self._caught as error:
            return Raised(describe_error(error))
        return Returned(encode_result(value))

    def execute_blocking(self, claim: Claim, run_coroutine: RunCoroutine) -> Ending:
        """Make one attempt on a thread that runs no event loop. With `run_coroutine`, `execute` never suspends."""
        try:
            self.execute(claim, run_coroutine).send(None)
        except StopIteration as finished:
            ending: Ending = finished.value
        return ending


@contextmanager
def _nested(hooks: Sequence[Hook], claim: Claim) -> Iterator[None]:
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook(claim))
        yield

"""What the two kinds of child share: turning a claim into a call, and its ending into a result."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from time import monotonic_ns
from typing import Any

import psutil

from tickwatch.child.loading import Loader
from tickwatch.child.protocol import Boot, Recipe, Result
from tickwatch.execution.describe import describe_error, encode_result
from tickwatch.repository.records import Claim
from tickwatch.runtime.memory import peak_memory
from tickwatch.tasks.handlers import Handler

# Reading memory costs more than a short job, so jobs share a reading until they have run for this many nanoseconds,
# or it is this old.
MEMORY_EVERY, MEMORY_AGE = 2_000_000, 100_000_000


class Stopped(BaseException):
    """Raised inside a handler that has timed out or been cancelled, so that its `finally` blocks run."""


@contextmanager
def _nested(hooks: list[Callable[[Claim], AbstractContextManager[object]]], claim: Claim) -> Iterator[None]:
    with ExitStack() as stack:
        for hook in hooks:
            stack.enter_context(hook(claim))
        yield


class Calls:
    def __init__(self, boot: Boot) -> None:
        self._loader = Loader(boot)
        hooks = [pkgutil.resolve_name(path) for path in boot.around_attempt]
        self.around: Callable[[Claim], AbstractContextManager[object]] | None = (
            partial(_nested, hooks) if hooks else None
        )
        self._recipes: dict[str, Recipe] = {}
        self._handlers: dict[str, Handler] = {}
        self._process = psutil.Process()
        self._measure(monotonic_ns())

    def learn(self, recipes: list[Recipe]) -> None:
        for recipe in recipes:
            self._recipes[recipe.name] = recipe
            self._handlers.pop(recipe.name, None)

    def call(self, claim: Claim) -> Any:
        handler = self._handlers.get(claim.handler)
        if handler is None:
            handler = self._handlers[claim.handler] = self._loader.find(self._recipes[claim.handler])
        return handler.call(**handler.codec.decode(claim.args))

    def result(self, number: int, started: int, value: object, error: BaseException | None) -> Result:
        ended = monotonic_ns()
        self._unmeasured += ended - max(started, self._measured_at)
        if self._unmeasured > MEMORY_EVERY or ended - self._measured_at > MEMORY_AGE:
            self._measure(ended)
        failure = None if error is None else describe_error(error)
        return Result(number, started, ended, self.memory, self._peak, encode_result(value), failure)

    def _measure(self, now: int) -> None:
        self.memory: int = self._process.memory_info().rss
        self._peak = max(self.memory, peak_memory())
        self._measured_at, self._unmeasured = now, 0

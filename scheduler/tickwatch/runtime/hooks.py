"""Where an app's own code, tracing and other libraries join in its work."""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from tickwatch.errors import ConfigurationError
from tickwatch.repository.records import Claim, NewJob
from tickwatch.runtime.checks import import_name
from tickwatch.runtime.transactions import Transactions

# A hook meets a `NewJob` or a `Claim`, and the packages above the core import those from here.
__all__ = ["AroundEnqueue", "ChildHook", "Claim", "Hooks", "Middleware", "NewJob"]

AroundEnqueue = Callable[[NewJob], AbstractContextManager[str | None]]
# A generator function of the current job, which yields once.
Middleware = Callable[[Any], Iterator[None] | AsyncIterator[None]]
ChildHook = Callable[[], object]


@dataclass
class Hooks:
    """Each list is entered in order, so the first hook is the outermost."""

    # Entered while a job is stored. The text that the innermost one gives is stored as the job's `trace`.
    around_enqueue: list[AroundEnqueue] = field(default_factory=list)
    # Middleware for libraries, as import paths. Only children import and run it, and it goes around the app's own.
    around_attempt: list[str] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)
    child_start: list[ChildHook] = field(default_factory=list)
    child_stop: list[ChildHook] = field(default_factory=list)
    # The modules that added to the three lists above. A child imports them in order to have the same.
    modules: list[str] = field(default_factory=list)
    # Each is called once, when the app is next closed.
    on_close: list[Callable[[], object]] = field(default_factory=list)
    # Called as a worker starts. One that raises keeps it from starting.
    before_worker: list[Callable[[], object]] = field(default_factory=list)
    # Called after the fork server has imported the app, to close what children must not share.
    before_fork: list[Callable[[], object]] = field(default_factory=list)
    transactions: Transactions = field(default_factory=Transactions)

    def add_middleware(self, function: Middleware, module: str) -> None:
        if not _is_generator(function) or not _takes(function, 1):
            raise ConfigurationError(
                f"Middleware must be a generator function that takes the job and yields once, and {function!r} is not."
            )
        self._add(self.middleware, function, module)

    def add_child_hook(self, hooks: list[ChildHook], function: ChildHook, module: str) -> None:
        if _is_generator(function) or not _takes(function, 0):
            raise ConfigurationError(
                f"on_child_start and on_child_stop need a function with no parameters and no yield, not {function!r}."
            )
        self._add(hooks, function, module)

    def names(self) -> list[str]:
        """Name the functions that a child must find in the app."""
        return [import_name(function) for function in (*self.middleware, *self.child_start, *self.child_stop)]

    def _add(self, hooks: list[Any], function: object, module: str) -> None:
        if function not in hooks:
            hooks.append(function)
            self.modules.append(module)


def _is_generator(function: Any) -> bool:
    calls = (function, type(function).__call__) if callable(function) else ()
    return any(inspect.isgeneratorfunction(call) or inspect.isasyncgenfunction(call) for call in calls)


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    except ValueError:
        # Some built-in functions have no signature.
        return True
    return True

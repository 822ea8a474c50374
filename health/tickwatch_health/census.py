"""Reads that visit every task. With 100,000 they are slow, so each is repeated only after a task has changed."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from tickwatch import Scheduler
from tickwatch.models import Options, TaskCounts

T = TypeVar("T")


class Census:
    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._known: dict[str, tuple[object, Any]] = {}

    def counts(self) -> TaskCounts:
        return self._kept("counts", self._app.repository.tasks.counts)

    def groups(self) -> list[str]:
        return self._kept("groups", self._app.repository.tasks.groups)

    def declared_options(self) -> dict[str, Options]:
        return self._kept(
            "options", lambda: {task.name: task.options for task in self._app.repository.tasks.declared()}
        )

    def _kept(self, name: str, read: Callable[[], T]) -> T:
        revision = self._app.repository.identity(), self._app.repository.tasks.revision()
        known = self._known.get(name)
        if known is None or known[0] != revision:
            known = self._known[name] = revision, read()
        return cast(T, known[1])

"""The tasks that code defines."""

import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.jobs.codec import Codec
from tickwatch.models import HOOK_SUFFIX
from tickwatch.repository.records import TaskRow
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.runners import Runner, built_in_runners


class Registry:
    """`handlers` is replaced, never changed, so other threads can read it freely. It includes `on_failure` hooks."""

    def __init__(self) -> None:
        self.handlers: Mapping[str, Handler] = {}
        self.runners: dict[str, Runner] = built_in_runners()
        self._snapshot: tuple[Mapping[str, Handler], list[TaskRow], bytes] | None = None

    def add(self, handler: Handler) -> None:
        if handler.name in self.handlers:
            raise ConfigurationError(f"Two tasks are named {handler.name!r}. Give one of them another name=.")
        self.replace(lambda _: False, [handler])

    def replace(self, outdated: Callable[[Handler], bool], handlers: list[Handler]) -> None:
        """Drop some handlers and add others, as one change."""
        kept = {name: handler for name, handler in self.handlers.items() if not outdated(handler)}
        hooks = [hook for handler in handlers if (hook := handler.hook())]
        self.handlers = kept | {handler.name: handler for handler in handlers + hooks}

    def codec_of(self, name: str) -> Codec | None:
        handler = self.handlers.get(name)
        return handler.codec if handler else None

    def problems(self) -> list[str]:
        """Describe the annotations that cannot be used. Call it once the app's modules have been imported."""
        return [
            f"Task {name!r}: {text}" for name, handler in self.handlers.items() for text in handler.codec.problems()
        ]

    def runner(self, name: Any) -> Runner:
        if name not in self.runners:
            hint = did_you_mean(str(name), self.runners) or " Add it with app.add_runner()."
            raise ConfigurationError(f"There is no runner {name!r}.{hint}")
        return self.runners[name]

    def definitions(self) -> tuple[list[TaskRow], bytes]:
        """Return what should be stored, and a digest of it."""
        handlers = self.handlers
        if self._snapshot is None or self._snapshot[0] is not handlers:
            rows = [handlers[name].definition() for name in sorted(handlers) if not name.endswith(HOOK_SUFFIX)]
            self._snapshot = handlers, rows, hashlib.sha256(msgspec.json.encode(rows)).digest()
        return self._snapshot[1:]

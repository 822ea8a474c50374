"""The tasks that code defines."""

import dataclasses
import hashlib
import logging
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from tickwatch.cron import Cron
from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.jobs.codec import Codec
from tickwatch.models import HOOK_SUFFIX, Options
from tickwatch.repository.records import TaskRow
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.runners import Runner, built_in_runners


class Registry:
    """`handlers` is replaced, never changed, so other threads can read it freely. It includes `on_failure` hooks."""

    def __init__(self, source: str) -> None:
        # The source of the tasks in code, and the config file and crontabs that were read, even if they hold no task.
        self.source = source
        self.files: set[str] = set()
        self._added_at: dict[str, float] = {}
        self.handlers: Mapping[str, Handler] = {}
        # Maps each former name to the name that the task has now.
        self.aliases: Mapping[str, str] = {}
        self.runners: dict[str, Runner] = built_in_runners()
        self._snapshot: tuple[Mapping[str, Handler], str, dict[str, TaskRow]] | None = None

    def add(self, handler: Handler) -> None:
        if handler.name in self.handlers:
            raise ConfigurationError(f"Two tasks are named {handler.name!r}. Give one of them another name=.")
        self.replace(lambda _: False, [handler])

    def replace(self, outdated: Callable[[Handler], bool], handlers: list[Handler]) -> None:
        """Drop some handlers and add others, as one change."""
        kept = {name: handler for name, handler in self.handlers.items() if not outdated(handler)}
        self.aliases = _aliases([*kept.values(), *handlers])
        hooks = [hook for handler in handlers if (hook := handler.hook())]
        self._added_at.update(dict.fromkeys((handler.name for handler in handlers), time.monotonic()))
        self.handlers = kept | {handler.name: handler for handler in handlers + hooks}

    def codec_of(self, name: str) -> Codec | None:
        handler = self.handlers.get(name)
        return handler.codec if handler else None

    def problems(self) -> list[str]:
        """Describe the annotations that cannot be used. Call it once the app's modules have been imported."""
        return [
            f"Task {name!r}: {text}" for name, handler in self.handlers.items() for text in handler.codec.problems()
        ]

    def log_notices(self) -> None:
        for name, handler in self.handlers.items():
            # A crontab's notices are given with their lines.
            if handler.origin is None:
                log_cron_notices(name, handler.options)

    def runner(self, name: Any) -> Runner:
        if name not in self.runners:
            hint = did_you_mean(str(name), self.runners) or " Add it with app.add_runner()."
            raise ConfigurationError(f"There is no runner {name!r}.{hint}")
        return self.runners[name]

    def attribute(self, names: Collection[str], source: str) -> None:
        """Note that these tasks were defined by another source than the app's code."""
        self.files.add(source)
        self.handlers = {
            name: dataclasses.replace(handler, source=source) if name in names else handler
            for name, handler in self.handlers.items()
        }

    def age_of(self, name: str) -> float:
        """Return the seconds since a task was defined."""
        return time.monotonic() - self._added_at[name]

    def definitions(self) -> dict[str, TaskRow]:
        """Return what should be stored, by name. It is the same object until a definition changes."""
        handlers, source = self.handlers, self.source
        if self._snapshot is None or self._snapshot[0] is not handlers or self._snapshot[1] != source:
            names = sorted(name for name in handlers if not name.endswith(HOOK_SUFFIX))
            self._snapshot = handlers, source, {name: _definition(handlers[name], source) for name in names}
        return self._snapshot[2]

    def sources(self, definitions: Mapping[str, TaskRow]) -> dict[str, list[str]]:
        """Return the names of the tasks in each source, with their aliases, which link a release to the one before."""
        sources: dict[str, list[str]] = {source: [] for source in (self.source, *sorted(self.files))}
        for task in definitions.values():
            sources.setdefault(task.source or self.source, []).extend((task.name, *task.options.aliases))
        return sources


def log_cron_notices(task: str, options: Options) -> None:
    for notice in Cron(options.cron, options.timezone).notices() if options.cron else ():
        logging.getLogger("tickwatch").warning("Task %r: %s", task, notice)


def _aliases(handlers: list[Handler]) -> dict[str, str]:
    aliases: dict[str, str] = {}
    for handler in handlers:
        for alias in handler.options.aliases:
            if (other := aliases.setdefault(alias, handler.name)) != handler.name:
                raise ConfigurationError(f"Tasks {other!r} and {handler.name!r} both have the alias {alias!r}.")
    for name in (handler.name for handler in handlers if handler.name in aliases):
        raise ConfigurationError(f"{name!r} is both a task and an alias of task {aliases[name]!r}. Remove one of them.")
    return aliases


def _definition(handler: Handler, source: str) -> TaskRow:
    task = handler.definition()
    digest = hashlib.sha256(msgspec.json.encode(task)).hexdigest()
    return msgspec.structs.replace(task, source=handler.source or source, digest=digest)

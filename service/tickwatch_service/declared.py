"""The tasks that settings define: registered classes, and the config file's [tasks.NAME] tables."""

import os
from pathlib import Path
from typing import Any

from tickwatch import Scheduler, TaskOptions
from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.tasks.runners import SPEC_KEYS
from tickwatch.tasks.sources import file_source
from tickwatch_service.importing import import_object
from tickwatch_service.settings import Settings

_RUNNER_BY_KEY = {"command": "shell", "url": "http", "call": "python"}
_OPTIONS = TaskOptions.__optional_keys__


def add_declared_tasks(app: Scheduler, settings: Settings) -> None:
    in_code = set(app.registry.handlers)
    for cls in dict.fromkeys(map(import_object, settings.registered_tasks)):
        identity = (getattr(cls, "__module__", None), getattr(cls, "__qualname__", None))
        # The app's own module may have registered it too.
        if all((each.module, each.class_name) != identity for each in app.registry.handlers.values()):
            app.register(cls)
    for name, table in settings.tasks.items():
        try:
            _declare(app, name, table, settings.folder)
        except ConfigurationError as error:
            raise ConfigurationError(f"{settings.config}: {error}") from None
    if settings.config:
        app.registry.attribute(app.registry.handlers.keys() - in_code, file_source("config", settings.config))


def _declare(app: Scheduler, name: str, table: dict[str, Any], folder: Path) -> None:
    spec = {key.replace("-", "_"): value for key, value in table.items()}
    options: Any = {key: spec.pop(key) for key in spec.keys() & _OPTIONS}
    description = str(spec.pop("description", ""))
    implied = [runner for key, runner in _RUNNER_BY_KEY.items() if key in spec]
    runner = str(spec.pop("runner", implied[0] if len(implied) == 1 else ""))
    if runner in SPEC_KEYS or not runner:
        keys = SPEC_KEYS.get(runner) or [key for keys in SPEC_KEYS.values() for key in keys]
        for key in sorted(spec.keys() - set(keys)):
            hint = did_you_mean(key.lower(), [*keys, *_OPTIONS, "description", "runner"])
            raise ConfigurationError(f"Task {name!r}: there is no key {key!r}.{hint}")
    if not runner:
        raise ConfigurationError(f"Task {name!r} needs exactly one of command, url and call, or a runner.")
    if runner == "shell" and isinstance(cwd := spec.get("cwd", ""), str):
        spec["cwd"] = str(folder / os.path.expanduser(cwd))
    app.declare(name, runner, spec, description, **options)
    if runner == "python" and not callable(import_object(spec["call"])):
        raise ConfigurationError(f"Task {name!r}: {spec['call']} is not a function.")

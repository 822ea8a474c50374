"""Import the user's code, and say where it went wrong in the user's terms."""

import importlib
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import tickwatch
from tickwatch import Scheduler
from tickwatch.errors import ConfigurationError, StorageError, TaskSchedulerError, did_you_mean
from tickwatch.tasks.sources import module_source

# Frames from these paths are left out of the tracebacks shown for the user's code.
_INTERNAL_PATHS = (
    *(os.path.dirname(str(file)) + os.sep for file in (__file__, tickwatch.__file__, importlib.__file__)),
    "<frozen ",
)


class UserCodeError(ConfigurationError):
    """Importing the user's module raised. The message holds its traceback."""


def search_first(*folders: Path) -> None:
    first = list(dict.fromkeys(map(str, folders)))
    sys.path[:] = first + [entry for entry in sys.path if entry not in first]


def find_app(reference: str) -> tuple[ModuleType, Scheduler]:
    """Load `module[:attr]` or `file.py[:attr]`."""
    target, _, attribute = reference.partition(":")
    module = _import_file(Path(target)) if target.endswith(".py") or os.sep in target else _import(target)
    app = _attribute(module, attribute) if attribute else _only_app(module)
    if not isinstance(app, Scheduler):
        raise ConfigurationError(f"{reference} is a {type(app).__name__}, not a Scheduler. Name the app object.")
    return module, app


def import_app(reference: str) -> Scheduler:
    """Load an app for a command, whose children will import the same module."""
    module, app = find_app(reference)
    if module.__name__ not in app.modules:
        app.modules.append(module.__name__)
    # Several modules may add their tasks to one app object, and each be run by workers of its own.
    app.registry.source = module_source(vars(module))
    return app


def import_object(reference: str) -> Any:
    """Load `module:name` or `module.name`."""
    module, _, attribute = reference.rpartition(":" if ":" in reference else ".")
    if not module or not attribute:
        raise ConfigurationError(f"{reference!r} is not an import path. Write it as package.module:Name.")
    return _attribute(_import(module), attribute)


def _import_file(path: Path) -> ModuleType:
    """Import a file under the module name that a child process, or the user's own code, would use."""
    if not path.is_file() or path.suffix != ".py":
        raise ConfigurationError(f"There is no Python file {path}. Check the path, or name a module.")
    if "." in path.stem:
        raise ConfigurationError(f"Python cannot import {path}, since its name has a dot. Rename it.")
    folder, names = path.absolute().parent.resolve(), [path.stem] * (path.stem != "__init__")
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder, names = folder.parent, [folder.name, *names]
    search_first(folder)
    module = _import(".".join(names))
    if not path.samefile(getattr(module, "__file__", None) or os.devnull):
        raise ConfigurationError(f"Another module is already named {module.__name__!r}. Rename {path}.")
    return module


def _import(name: str) -> ModuleType:
    if not all(name.split(".")):
        raise ConfigurationError(f"{name!r} is not a module's name. Write it as package.module, or give a .py file.")
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            nearby = [path.stem for path in Path(sys.path[0]).glob("*.py")]
            hint = did_you_mean(name, nearby) or " Run this in its folder, or install it."
            raise ConfigurationError(f"There is no module {name!r} in {sys.path[0]} or installed.{hint}") from None
        raise _import_error(name, error) from None


def _import_error(name: str, error: BaseException) -> TaskSchedulerError:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(_INTERNAL_PATHS)]
    if isinstance(error, TaskSchedulerError) and report.stack:
        kind = StorageError if isinstance(error, StorageError) else ConfigurationError
        return kind(f"{report.stack[-1].filename}, line {report.stack[-1].lineno}: {error}")
    return UserCodeError(f"Importing {name} failed.\n{''.join(report.format()).rstrip()}")


def _attribute(module: ModuleType, path: str) -> Any:
    found: Any = module
    for name in path.split("."):
        if not hasattr(found, name):
            raise ConfigurationError(f"{module.__name__} has nothing named {path!r}.{did_you_mean(name, dir(found))}")
        found = getattr(found, name)
    return found


def _only_app(module: ModuleType) -> Scheduler:
    apps = {name: value for name, value in vars(module).items() if isinstance(value, Scheduler)}
    if "app" in apps or len(set(apps.values())) == 1:
        return apps.get("app") or next(iter(apps.values()))
    if apps:
        raise ConfigurationError(
            f"{module.__name__} has several apps: {', '.join(apps)}. Choose one, as in {module.__name__}:{min(apps)}."
        )
    where = getattr(module, "__file__", None) or module.__name__
    raise ConfigurationError(f"{where} has no Scheduler. Add `app = Scheduler()` to it, or name another module.")

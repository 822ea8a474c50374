"""Find the app and its handlers in a child, by importing the modules that define them."""

import importlib
import importlib.util
import os
import pkgutil
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from typing import Any

from tickwatch import scheduler
from tickwatch.child.protocol import Boot, Recipe
from tickwatch.errors import ConfigurationError
from tickwatch.jobs.requests import Channel
from tickwatch.runtime.engine_urls import url_text
from tickwatch.runtime.hooks import Hooks, Middleware
from tickwatch.scheduler import Scheduler
from tickwatch.tasks import handlers
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.task import from_class

# The main module is imported under this name, so that its `if __name__ == "__main__"` block does not run.
# It is the name that multiprocessing gives it, so that the processes which a handler spawns can find its functions.
MAIN_NAME = "__mp_main__"


class LibraryChangedError(ConfigurationError):
    """An installed library is no longer the one that the worker imported."""


def import_app(boot: Boot) -> None:
    """Import the app's modules. In a child of the app's fork server, that leaves only any that were added since."""
    sys.argv = boot.argv
    if boot.config:
        # The worker's program may have left the folder in which it found the file.
        os.environ["TICKWATCH_CONFIG"] = boot.config
    if boot.sources:
        if changed := boot.sources.changed_library():
            raise LibraryChangedError(f"{changed} has changed since the worker started. Restart the worker.")
        boot.sources.install()
    for module in boot.modules:
        if module != "__main__":
            importlib.import_module(module)
        elif boot.main and sys.modules["__main__"].__name__ != MAIN_NAME:
            _import_main(boot.main, boot.sources.loader if boot.sources else SourceFileLoader)


class Loader:
    """Make it after `import_app`, in the process that will run the jobs."""

    def __init__(self, boot: Boot) -> None:
        self._recipes: dict[str, Recipe] = {}
        self._handlers: dict[str, Handler] = {}
        self.app = boot.app
        self._settings = boot.settings
        self._apps = [app for app in scheduler.instances if app.name == boot.app]
        self._apps.sort(key=lambda app: url_text(app.database) != boot.database)
        if len(self._apps) <= 1:
            self._apps = self._apps or [Scheduler(name=boot.app)]
            self._adopt(self._apps[0])
        self.hooks = _hooks_named(boot.hooks, self._apps)
        self.middleware: list[Middleware] = [*map(pkgutil.resolve_name, boot.around_attempt), *self.hooks.middleware]

    def enqueue_through(self, channel: Channel) -> None:
        """Have the worker store the jobs that handlers enqueue, if there is no doubt which app it serves."""
        if len(self._apps) == 1:
            self._apps[0]._enqueue_through(channel)

    def in_transaction(self) -> bool:
        """Say whether a framework has a transaction open for this thread on the app's database."""
        current = self.hooks.transactions.current()
        return current is not None and current.joins

    def learn(self, recipes: list[Recipe]) -> None:
        for recipe in recipes:
            self._recipes[recipe.name] = recipe
            self._handlers.pop(recipe.name, None)

    def handler(self, name: str) -> Handler:
        if name not in self._handlers:
            # The worker's options count. A flag or a config file may have set some that importing does not.
            recipe = self._recipes[name]
            self._handlers[name] = replace(self._find(recipe), options=recipe.options)
        return self._handlers[name]

    def _find(self, recipe: Recipe) -> Handler:
        if recipe.spec is not None:
            app = next((app for app in self._apps if recipe.runner in app.registry.runners), self._apps[0])
            return handlers.from_spec(recipe.name, app.registry.runner(recipe.runner), recipe.spec, "")
        module = MAIN_NAME if recipe.module == "__main__" else recipe.module
        found = [(app, h) for app in self._apps if (h := app.registry.handlers.get(recipe.name)) and h.module == module]
        if found:
            app, handler = min(found, key=lambda pair: pair[1].line != recipe.line)
            self._adopt(app)
            return handler
        if recipe.class_name and "<locals>" not in recipe.class_name:
            # It was registered from a config file, or by the program that started the worker.
            handler = from_class(pkgutil.resolve_name(f"{recipe.module}:{recipe.class_name}"), {})
            return handler if handler.name == recipe.name else handler.hook() or handler
        raise ConfigurationError(
            f"Jobs run in a child process, and importing {recipe.module} there did not define task {recipe.name!r}. "
            "Define the task at the top level of a module, or in a function that is called there."
        )

    def _adopt(self, app: Scheduler) -> None:
        """Make handlers that enqueue reach the worker's database, even if a flag or a file chose it."""
        own = vars(app) | {"database": url_text(app.database)}
        changes = {name: value for name, value in self._settings.items() if own[name] != value}
        if changes:
            app.configure(**changes)


def _hooks_named(names: list[str], apps: list[Scheduler]) -> Hooks:
    """Return the hooks of the app that the worker serves. No job may run without one that the worker knows of."""
    for app in sorted(apps, key=lambda app: app.hooks.names() != names):
        if not (missing := set(names) - set(app.hooks.names())):
            return app.hooks
    raise ConfigurationError(
        f"Jobs run in a child process, and importing the app there did not add the middleware or hook {min(missing)}. "
        "Add it at the top level of a module, or in a function that is called there."
    )


def _import_main(main: str, new_loader: Callable[[str, str], SourceFileLoader]) -> None:
    is_file = os.path.isfile(main) or main.endswith(".py")
    found = None if is_file else importlib.util.find_spec(main)
    loader: Any = new_loader(MAIN_NAME, str(found.origin) if found else main)
    spec = importlib.util.spec_from_loader(MAIN_NAME, loader)
    assert spec is not None
    module = sys.modules["__main__"] = sys.modules[MAIN_NAME] = importlib.util.module_from_spec(spec)
    # Relative imports follow the package, and Python warns when it differs from what the spec implies.
    vars(module).update(__spec__=None, __package__=found.parent if found else None)
    loader.exec_module(module)

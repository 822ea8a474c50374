"""Give children this app's handlers: tell them what to import, or share the import of the worker's own process."""

import atexit
import importlib
import inspect
import sys
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

import psutil

from tickwatch.child.protocol import Boot
from tickwatch.child.shared_import import SharedImport
from tickwatch.child.sources import Sources
from tickwatch.errors import ConfigurationError
from tickwatch.runtime.engine_urls import url_text
from tickwatch.scheduler import Scheduler
from tickwatch.worker.pool.forkserver import ForkServerClient, waiting_servers
from tickwatch.worker.pool.sources import copy_sources

# They are kept for as long as the app, whose definitions came from that version of the code.
_sources: WeakKeyDictionary[Scheduler, Sources] = WeakKeyDictionary()


def refuse_green_threads() -> None:
    gevent, eventlet = sys.modules.get("gevent.monkey"), sys.modules.get("eventlet.patcher")
    if (gevent and gevent.is_anything_patched()) or (eventlet and eventlet.already_patched):
        raise ConfigurationError(
            f"{'gevent' if gevent else 'eventlet'} has monkey-patched this process, and a worker needs real threads. "
            "Patch only in the program that needs it, not in a module that the worker imports. "
            "To run many jobs that wait at once, write them as `async def`."
        )


def import_for_children(load: Callable[[], Scheduler]) -> Scheduler:
    """Call `load`, and fork the fork server of the app's next worker from this process if the import can be shared.

    Call it before this process has threads or connections of its own.
    """
    if sys.stderr is not sys.__stderr__ or None in (sys.__stdout__, sys.__stderr__):
        # Children could not capture what the app writes to such streams, as when a program runs the command in itself.
        return load()
    with SharedImport() as shared:
        app = load()
        refuse_green_threads()
        # The worker needs the store anyway, and so does each child whose jobs enqueue.
        importlib.import_module("tickwatch.store")
        forked = shared.fork(partial(_sources_of, app))
    if forked:
        server = waiting_servers[app.events] = ForkServerClient(forked[0], psutil.Process(forked[1]))
        # The command may fail before it has a worker to close it.
        atexit.register(server.close)
    return app


def boot_message(app: Scheduler, is_async: bool) -> Boot:
    modules = _modules(app)
    given = database = url_text(app.database)
    if database and database.lower().startswith("sqlite"):
        # A handler may change its directory before it first enqueues.
        database = f"sqlite:///{app.repository.location}"
    settings = {"database": database, "redis_url": app.redis_url, "table_prefix": app.table_prefix}
    return Boot(
        sources=_sources_of(app),
        app=app.name,
        database=given,
        config=str(app.config.path) if app.config.path else None,
        modules=modules,
        main=_main() if "__main__" in modules else None,
        argv=sys.argv,
        settings={name: value for name, value in settings.items() if value},
        is_async=is_async,
        around_attempt=app.hooks.around_attempt,
        hooks=app.hooks.names(),
    )


def _modules(app: Scheduler) -> list[str]:
    defining = {handler.module: None for handler in app.registry.handlers.values() if handler.module}
    defining |= dict.fromkeys(app.hooks.modules)
    own_runners = {type(runner).__module__ for runner in app.registry.runners.values()}
    # A main module that only starts the worker is of no use to a child.
    needs_main = "__main__" in defining or "__main__" in own_runners
    return [name for name in {**dict.fromkeys(app.modules), **defining} if name != "__main__" or needs_main]


def _sources_of(app: Scheduler) -> Sources:
    if app not in _sources:
        _sources[app] = copy_sources(_modules(app))
    return _sources[app]


def _main() -> str:
    main = sys.modules["__main__"]
    try:
        source = inspect.getsource(main)
    except (OSError, TypeError):
        raise ConfigurationError(
            "Jobs run in child processes, which import their handlers. Move the tasks into a .py file."
        ) from None
    if "__name__" not in source:
        raise ConfigurationError(
            "Jobs run in child processes, which import this script and would run all of it again. "
            'Put the code that enqueues jobs and starts the worker under `if __name__ == "__main__":`.'
        )
    return main.__spec__.name if main.__spec__ and main.__spec__.parent else str(main.__file__)

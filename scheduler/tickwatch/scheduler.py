"""The app object: it holds the task definitions and leads to everything else."""

import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, overload
from weakref import WeakSet

from tickwatch.cache import Cache
from tickwatch.clock import Clock, system_clock
from tickwatch.config import Config
from tickwatch.config.default_database import home_of
from tickwatch.errors import ConfigurationError, InvalidArgumentError, StorageError
from tickwatch.execution.context import CurrentJob
from tickwatch.jobs.enqueue import Submitter
from tickwatch.jobs.manager import JobManager
from tickwatch.jobs.options import JobOptions
from tickwatch.jobs.pruning import prune_all
from tickwatch.jobs.queues import QueueManager
from tickwatch.jobs.requests import Channel
from tickwatch.models import Job, SchedulerStatus
from tickwatch.monitoring.notes import Notes
from tickwatch.monitoring.queries import Queries
from tickwatch.monitoring.storage import Storage
from tickwatch.repository import ScheduleRepository
from tickwatch.runtime import redis_urls
from tickwatch.runtime.bus import Events
from tickwatch.runtime.checks import check_name
from tickwatch.runtime.engine_urls import checked_url
from tickwatch.runtime.hooks import ChildHook, Hooks
from tickwatch.runtime.memory import peak_memory
from tickwatch.runtime.observers import Observers
from tickwatch.scheduling.ticker import Ticker
from tickwatch.tasks import handlers
from tickwatch.tasks.handlers import OnFailure
from tickwatch.tasks.lookup import TaskLookup
from tickwatch.tasks.manager import TaskManager
from tickwatch.tasks.options import TaskOptions, build_options
from tickwatch.tasks.registry import Registry
from tickwatch.tasks.runners import Runner
from tickwatch.tasks.sources import module_source
from tickwatch.tasks.task import ScheduledTask, Task, from_class

P = ParamSpec("P")
R = TypeVar("R")
M = TypeVar("M", bound=Callable[[CurrentJob], Iterator[None] | AsyncIterator[None]])
H = TypeVar("H", bound=ChildHook)
C = TypeVar("C", bound=type[ScheduledTask])

# Child processes import the user's modules and then look here.
instances: "WeakSet[Scheduler]" = WeakSet()


class RunningWorker(Protocol):
    """What health needs of a worker in this process."""

    id: str

    def stalled_loops(self) -> list[str]: ...


class Scheduler:
    """An app's tasks and jobs. Apps that share a database need different names.

    What is not given here comes from the TICKWATCH_* variables and the config file. Creating it opens no database.
    """

    def __init__(
        self,
        database: Any = None,
        *,
        name: str | None = None,
        repository: ScheduleRepository | None = None,
        redis_url: str | None = None,
        defaults: TaskOptions | None = None,
        table_prefix: str | None = None,
    ) -> None:
        if database is not None and repository is not None:
            raise ConfigurationError("Give either a database or a repository, not both.")
        self.config = Config(home=home_of(sys._getframe(1)))
        # A URL that cannot work is refused now, and not at the first enqueue.
        if (
            repository is None
            and (source := self.config.named_database() if database is None else database) is not None
        ):
            checked_url(source)
        if cache_url := redis_url or self.config.text("redis_url"):
            redis_urls.redis_url(cache_url)
        self.name = check_name((self.config.text("name") or "default") if name is None else name)
        self.database = database
        self.redis_url = redis_url
        self.table_prefix = table_prefix
        self.clock: Clock | None = None
        self.defaults: dict[str, Any] = self.config.defaults() | dict(defaults or {})
        build_options("defaults", self.defaults)
        # What a child process imports in order to have this app, before the modules of the handlers.
        self.modules: list[str] = [_calling_module()]
        # The workers that are running in this process.
        self.workers: tuple[RunningWorker, ...] = ()
        self.registry = Registry(module_source(sys._getframe(1).f_globals))
        self.events = Events(sender=self)
        self.hooks = Hooks()
        self.observers: Observers[Scheduler] = Observers(self)
        # Parts are given functions where `configure` can replace the value, or where asking for it opens a database.
        self.cache = Cache(self._opened, self._redis_url)
        self.queries = Queries(self._opened, self.cache)
        self.notes = Notes(self._opened)
        self.storage = Storage(self._opened)
        self._lookup = TaskLookup(self._opened, self.registry, self.cache, self.defaults)
        self._submitter = Submitter(lambda: self.name, self._opened, self.events, self.hooks, self.registry.codec_of)
        self.tasks = self._task_manager()
        self.jobs = JobManager(self._opened, self.events, self._submitter, self._lookup, self.queries.jobs)
        self.queues = QueueManager(
            self._opened, lambda: {each.options.queue for each in self.registry.handlers.values()}
        )
        self._own_repository = repository
        self._repository = repository
        self._opening = threading.Lock()
        instances.add(self)

    @overload
    def task(self, function: Callable[P, R], /) -> Task[P, R]: ...

    @overload
    def task(
        self, /, *, name: str | None = None, on_failure: OnFailure | None = None, **options: Unpack[TaskOptions]
    ) -> Callable[[Callable[P, R]], Task[P, R]]: ...

    def task(self, function: Any = None, /, *, name: Any = None, on_failure: Any = None, **options: Any) -> Any:
        """Make a task of a `def` or `async def` function."""

        caller = _calling_module()

        def decorate(function: Callable[P, R]) -> Task[P, R]:
            if not callable(function):
                raise ConfigurationError(f"Options go by name, as in @app.task(cron={function!r}).")
            handler = handlers.from_function(function, caller, name, on_failure, self.defaults, options)
            self.registry.add(handler)
            return Task(self._submitter, handler)

        return decorate if function is None else decorate(function)

    def register(self, first: C, /, *others: type[ScheduledTask]) -> C:
        """Make tasks of `ScheduledTask` classes. Returns the first, so that it also works as a decorator."""
        classes: list[type[ScheduledTask]] = [first, *others]
        for cls in classes:
            self.registry.add(from_class(cls, self.defaults))
        return first

    def declare(
        self, name: str, runner: str, spec: Mapping[str, Any], description: str = "", **options: Unpack[TaskOptions]
    ) -> None:
        """Make a task that a runner carries out, such as a `shell` command or an `http` request."""
        self.registry.add(
            handlers.from_spec(name, self.registry.runner(runner), spec, description, self.defaults, options)
        )

    def _enqueue_through(self, channel: Channel | None) -> None:
        self._submitter.channel = channel

    def middleware(self, function: M, /) -> M:
        """Run a generator function of the current job around each attempt. The first one added is the outermost."""
        self.hooks.add_middleware(function, _calling_module())
        return function

    def on_child_start(self, function: H, /) -> H:
        """Call a function in each process that runs jobs, before its first. An async one runs on the jobs' loop."""
        self.hooks.add_child_hook(self.hooks.child_start, function, _calling_module())
        return function

    def on_child_stop(self, function: H, /) -> H:
        """Call a function in each process that runs jobs, after its last, unless the process is killed."""
        self.hooks.add_child_hook(self.hooks.child_stop, function, _calling_module())
        return function

    def add_runner(self, runner: Runner) -> None:
        self.registry.runners[runner.name] = runner

    def enqueue(self, task: str, args: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]) -> Job:
        """Enqueue by name. This program need not have the handler, and the job waits until some worker does."""
        return self.jobs.submit(task, args, **options)[0]

    async def aenqueue(self, task: str, args: Mapping[str, Any] | None = None, **options: Unpack[JobOptions]) -> Job:
        return await self._submitter.aprepare_and_submit(
            lambda: self.jobs.prepare(task, args, options), options.get("connection")
        )

    def run_due(self) -> list[int]:
        """Make one pass: turn due ticks into jobs or skips. Returns the ids of the jobs."""
        self.tasks.sync()
        return Ticker(self.repository, self.events).run_once()

    def status(self) -> SchedulerStatus:
        import psutil

        self.tasks.sync_once()
        overview, counts = self.repository.fleet.overview(), self.repository.tasks.counts()
        workers, memory = self.repository.fleet.workers(), psutil.Process().memory_info().rss
        return SchedulerStatus(
            name=self.name,
            running=bool(workers),
            maintenance=overview.maintenance_since is not None,
            total_tasks=counts.total,
            enabled_tasks=counts.enabled,
            due_tasks=overview.due_tasks,
            active_locks=overview.active_locks,
            default_queue=build_options("defaults", self.defaults).queue,
            memory=memory,
            peak_memory=max(memory, peak_memory()),
            cache_driver=self.cache.driver,
            last_run=overview.last_run,
            workers=workers,
        )

    def maintenance(self, on: bool) -> None:
        """Switch maintenance for the whole fleet. While it is on, only tasks that opt in fire or start."""
        if not isinstance(on, bool):
            raise InvalidArgumentError(f"on must be True or False, not {on!r}.", "on")
        self.repository.ticks.set_maintenance(on)

    def preload_cache(self) -> int:
        """Fill all three tiers, and return the number of tasks."""
        return self.tasks.preload()

    def clear_cache(self) -> None:
        self.cache.clear()

    def clean_history(self, days: float = 30, progress: Callable[[int], object] | None = None) -> int:
        """Delete executions, finished jobs and skips older than this, and return how many records went."""
        total = prune_all(self.repository, days, progress)
        with suppress(StorageError):
            self.cache.clear()
        return total

    @property
    def repository(self) -> ScheduleRepository:
        return self._opened()

    def configure(self, **settings: Any) -> None:
        """Replace `database`, `redis_url`, `table_prefix` or `clock`, as a command line or a test does."""
        for name in settings.keys() - {"database", "redis_url", "table_prefix", "clock"}:
            raise ConfigurationError(f"{name!r} cannot be set with configure().")
        self.close()
        vars(self).update(settings)
        self._enqueue_through(None)
        self._repository = self._own_repository
        self.tasks = self._task_manager()

    def close(self) -> None:
        """Release connections. The app opens them again if it is used afterwards."""
        while self.hooks.on_close:
            self.hooks.on_close.pop()()
        self.cache.close()
        if self._repository is not None:
            self._repository.close()

    def _move_to(self, database: str) -> None:
        """Use this database in place of any other storage, even a repository that was given. For Django's tests."""
        if self._repository is not None:
            self._repository.close()
        self.database, self._own_repository, self._repository = database, None, None

    def _task_manager(self) -> TaskManager:
        clock = self.clock or system_clock
        return TaskManager(
            self._opened, self.registry, self.events, self.cache, self._lookup, self._submitter, self.queries, clock
        )

    def _redis_url(self) -> str | None:
        return self.redis_url or self.config.text("redis_url")

    def _opened(self) -> ScheduleRepository:
        if self._repository is None:
            with self._opening:
                self._repository = self._repository or self._open()
        return self._repository

    def _open(self) -> ScheduleRepository:
        from tickwatch.store import SqlRepository

        # Kept on the app, which is where a worker finds them for its children.
        if self.database is None:
            self.database = self.config.database_url()
        self.table_prefix = self.table_prefix or self.config.text("table_prefix") or "tickwatch_"
        self.redis_url = self.redis_url or self.config.text("redis_url")
        return SqlRepository(self.database, self.name, self.table_prefix, self.clock, self.hooks.transactions)


def _calling_module() -> str:
    """Return the module that called the function which calls this."""
    return str(sys._getframe(2).f_globals.get("__name__", "__main__"))

"""The work of a worker that runs until it is done: everything that is due, or some tasks once each."""

import time
from collections.abc import Iterable
from datetime import datetime

from tickwatch.errors import ConflictError
from tickwatch.models import HOOK_SUFFIX, MAX_PRIORITY, Job
from tickwatch.scheduler import Scheduler
from tickwatch.worker.claiming.messages import Scope
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.supervisor import Supervisor


class RunOnce:
    def __init__(self, app: Scheduler, tasks: Iterable[str | int] | None, force: bool, tick: datetime | None) -> None:
        self._app = app
        self._tasks = None if tasks is None else [tasks] if isinstance(tasks, str | int) else list(tasks)
        self._force = force
        self._tick = tick
        self._ids: list[int] = []
        self._handlers: set[str] | None = None
        self._since = 0.0
        self._takes_children = False

    def prepare(self, supervisor: Supervisor, configuration: WorkerConfiguration, daemon: bool) -> None:
        if self._tasks is None:
            if not daemon:
                self._app.run_due()
        else:
            handlers = [self._handler_of(task, configuration) for task in self._tasks]
            # The top priority sets these jobs apart from others of their handlers that happen to be due.
            self._ids = [
                self._app.tasks.run_now(task, self._force, priority=-MAX_PRIORITY, tick=self._tick).id
                for task in self._tasks
            ]
            if not daemon:
                self._handlers = {name + suffix for name in handlers for suffix in ("", HOOK_SUFFIX)}
                supervisor.tell_claimer(Scope(self._handlers, -MAX_PRIORITY))
        self._since = time.monotonic()

    def done(self, supervisor: Supervisor) -> bool:
        if error := supervisor.pool.broken:
            raise error
        if not supervisor.idle_since(self._since):
            return False
        jobs = self.jobs()
        if self._handlers and not self._takes_children and any(job.wait for job in jobs):
            # Children inherit the top priority, which sets them apart too.
            supervisor.tell_claimer(Scope(None, -MAX_PRIORITY))
            self._takes_children, self._since = True, time.monotonic()
            return False
        waiting = [job for job in jobs if job.state == "running" or not (job.attempts or job.finished or job.wait)]
        if waiting:
            # Another worker has them, or they are behind an earlier job of their task, which must then run first.
            if any(job.state == "pending" for job in waiting):
                supervisor.tell_claimer(Scope(self._handlers))
                self._takes_children = False
            self._since = time.monotonic() + 0.1
        return not waiting

    def jobs(self) -> list[Job]:
        return [self._app.jobs.get(job_id) for job_id in self._ids]

    def _handler_of(self, task: str | int, configuration: WorkerConfiguration) -> str:
        """Refuse a task that this worker would wait on for ever, before any job is stored."""
        row = self._app.tasks.runnable(task, self._force)
        handler = self._app.registry.handlers.get(row.handler)
        if handler is None:
            raise ConflictError(f"This program does not have the handler of task {row.name!r}.")
        if configuration.queues and row.options.queue not in configuration.queues:
            raise ConflictError(f"Task {row.name!r} is in queue {row.options.queue!r}, which this worker leaves out.")
        if self._app.repository.fleet.overview().maintenance_since and not handler.options.run_in_maintenance_mode:
            raise ConflictError(f"Maintenance is on, and task {row.name!r} does not run during it.")
        return row.handler

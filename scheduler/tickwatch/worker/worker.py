"""The worker as its user sees it."""

import atexit
import os
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from typing import Self, Unpack

from tickwatch import sentry
from tickwatch.errors import ConfigurationError, ConflictError
from tickwatch.events import (
    ExecutionEnded,
    TaskFailed,
    WorkerForked,
    WorkerRestarted,
    WorkerStarted,
    WorkerStopped,
)
from tickwatch.models import FAILURES, ExecutionError, Job
from tickwatch.runtime.log_setup import logger
from tickwatch.runtime.logs import log_events
from tickwatch.runtime.loop import Sleeper
from tickwatch.runtime.signals import SIGNAL_CHECK, StopRequests
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.runners import Runner
from tickwatch.worker.configuration import WorkerConfiguration, WorkerOptions
from tickwatch.worker.run_once import RunOnce
from tickwatch.worker.supervisor import Supervisor

KEPT_FAILURES = 1_000

_workers_lock = threading.Lock()


class Worker:
    """Makes jobs of due ticks and runs jobs in child processes, in the foreground or the background."""

    def __init__(self, app: Scheduler, **options: Unpack[WorkerOptions]) -> None:
        self.app = app
        app.config.default_database.for_worker = True
        self.configuration = WorkerConfiguration().changed(options)
        self.id = _new_id()
        self._supervisor: Supervisor | None = None
        self._starting = threading.Lock()
        self._stop_requested = False
        self._sleeper = Sleeper()
        self._ended = threading.Event()
        self._ended.set()
        self._reset()

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    @property
    def failed_tasks(self) -> list[ExecutionError]:
        """Return the errors of the latest attempts that failed here, oldest first."""
        return list(self._failures.copy())

    @property
    def reached_failure_limit(self) -> bool:
        """Say whether as many attempts have failed in the latest run as `failure_limit` allows."""
        limit = self.configuration.failure_limit
        return limit is not None and self._counts[1] >= limit

    @property
    def lock_registry(self) -> dict[str, int]:
        """Map each task whose overlap lock this worker holds to the job that holds it."""
        held = self._supervisor.pool.held() if self._supervisor else []
        return {job.claim.task: job.claim.id for job in held if job.claim.exclusive}

    @property
    def runners(self) -> Mapping[str, Runner]:
        return self.app.registry.runners

    def stalled_loops(self) -> list[str]:
        """Name the background loops that have stopped making progress. Never calls the database."""
        return self._supervisor.stalled() if self._supervisor else []

    def execute(
        self,
        tasks: Iterable[str | int] | None = None,
        wait: bool = False,
        *,
        force: bool = False,
        tick: datetime | None = None,
    ) -> list[Job]:
        """Run here until nothing is due or, with `wait`, until stopped, signalled or at a limit.

        Given `tasks`, run each of those once now instead, even a disabled one with `force`, and return their jobs.
        With `tick` too, run that past tick of theirs again.
        """
        with closing(StopRequests(self._on_signal)):
            run_once = RunOnce(self.app, tasks, force, tick)
            self._work(self._begin(wait, run_once), None if wait else run_once)
        return run_once.jobs()

    def start(self) -> None:
        """Run in the background of this program until `stop` is called or the program exits."""
        supervisor = self._begin(True, None)
        atexit.register(self.stop)
        threading.Thread(target=self._work, args=(supervisor, None), name="tickwatch-worker", daemon=True).start()

    def stop(self, wait: bool = True, *, now: bool = False) -> None:
        """Take no more jobs, and give those that are running the grace period to end, or with `now` none."""
        self._stop_requested = self.is_running
        if now and self._supervisor:
            self._supervisor.hurry = True
        self._sleeper.wake()
        if wait and self._pid == os.getpid():
            self._ended.wait()

    def restart(self) -> None:
        """Forget counts and failures. A worker that was running is stopped, and started again in the background."""
        was_running = self.is_running
        self.stop()
        self._reset()
        if was_running:
            self.start()
        self.app.events.publish([WorkerRestarted(self.id)])
        self.app.events.flush()

    def fork(self, **changes: Unpack[WorkerOptions]) -> "Worker":
        """Return an independent worker, not yet started, with this one's options and these changes."""
        fork = Worker(self.app)
        fork.configuration = replace(self.configuration.changed(changes), forked_from=self)
        self.app.events.publish([WorkerForked(fork.id, self.id)])
        self.app.events.flush()
        return fork

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self.executed = 0
        self.last_executed_task: str | None = None
        self._failures: deque[ExecutionError] = deque(maxlen=KEPT_FAILURES)
        self._counts = [0, 0]

    def _begin(self, daemon: bool, run_once: RunOnce | None) -> Supervisor:
        with self._starting:
            if self._pid != os.getpid():
                # Made before a web server forked: each of its processes is a worker of its own.
                self.id, self._pid = _new_id(), os.getpid()
            elif self.is_running:
                raise ConflictError("This worker is running already. Use fork() for a second one.")
            if not daemon and not self.configuration.run_jobs:
                raise ConfigurationError("A worker that runs no jobs can only run as a daemon. Use app.run_due().")
            self.app.repository.migrate()
            for check in self.app.hooks.before_worker:
                check()
            log_events(self.app.events)
            sentry.watch_worker(self.app.events)
            self.app.registry.log_notices()
            for problem in self.app.registry.problems():
                logger.error("%s. Jobs that pass this argument will fail.", problem)
            self._counts = [0, 0]
            supervisor = self._supervisor = Supervisor(self.app, self.id, self.configuration, daemon, self._stored)
            self._ended.clear()
        with _workers_lock:
            self.app.workers += (self,)
        try:
            supervisor.join_fleet()
            if run_once:
                run_once.prepare(supervisor, self.configuration, daemon)
        except BaseException:
            self._end(supervisor)
            raise
        self.app.events.publish([WorkerStarted(self.id)])
        supervisor.start()
        return supervisor

    def _work(self, supervisor: Supervisor, run_once: RunOnce | None) -> None:
        configuration, began = self.configuration, time.monotonic()
        deadline = began + configuration.time_limit if configuration.time_limit is not None else None
        try:
            while (
                not self._stop_requested and not self._at_limit() and (deadline is None or time.monotonic() < deadline)
            ):
                if run_once and run_once.done(supervisor):
                    break
                pause = 0.02 if run_once else SIGNAL_CHECK
                self._sleeper.sleep(pause if deadline is None else min(pause, deadline - time.monotonic()))
        finally:
            self._end(supervisor, WorkerStopped(self.id))

    def _end(self, supervisor: Supervisor, *events: WorkerStopped) -> None:
        try:
            supervisor.finish()
            self.app.events.publish(events)
            self.app.events.flush()
            log_events(self.app.events).flush()
        finally:
            atexit.unregister(self.stop)
            with _workers_lock:
                self.app.workers = tuple(each for each in self.app.workers if each is not self)
            self._supervisor, self._stop_requested = None, False
            self._ended.set()

    def _at_limit(self) -> bool:
        limits = (self.configuration.limit, self.configuration.failure_limit)
        return any(limit is not None and count >= limit for count, limit in zip(self._counts, limits, strict=True))

    def _stored(self, executed: list[ExecutionEnded], failed: list[TaskFailed]) -> None:
        failures = [event.error for event in failed if event.status in FAILURES]
        self._failures.extend(failures)
        self.executed += len(executed) + len(failed)
        self._counts = [self._counts[0] + len(executed) + len(failed), self._counts[1] + len(failures)]
        if latest := [*executed[-1:], *failed[-1:]]:
            self.last_executed_task = max(latest, key=lambda event: event.started_at + event.duration).task_name
        if self._at_limit() and self._supervisor:
            self._supervisor.pool.drain()
            self._sleeper.wake()

    def _on_signal(self) -> None:
        """Stop on SIGTERM or Ctrl-C, and without the grace period if a stop was already requested."""
        if self._stop_requested and self._supervisor:
            self._supervisor.hurry = True
        self._stop_requested = True
        self._sleeper.wake()


def _new_id() -> str:
    return f"{socket.gethostname()[:100]}:{os.getpid()}:{secrets.token_hex(3)}"

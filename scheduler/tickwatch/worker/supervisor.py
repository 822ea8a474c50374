"""One run of a worker, from start to stop: its services, and the order in which they start and end."""

import os
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from tickwatch.child.protocol import KILL_AFTER
from tickwatch.errors import StorageError
from tickwatch.events import TaskExecuted, TaskFailed
from tickwatch.models import WorkerProfile
from tickwatch.runtime.loop import Loop
from tickwatch.scheduling.ticker import Ticker
from tickwatch.worker.booting import boot_message
from tickwatch.worker.claiming.claimer import Claimer
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pool.process import EXIT_GRACE
from tickwatch.worker.recorder import Recorder
from tickwatch.worker.services.heartbeat import Heartbeat
from tickwatch.worker.services.leases import Leases
from tickwatch.worker.services.listener import Listener
from tickwatch.worker.services.pruner import Pruner
from tickwatch.worker.services.reaper import Reaper

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

# A step that has taken this long while the database was taking heartbeats is stuck: any call would have timed out.
STALLED_AFTER = 35.0
# While the database is away a step may rightly wait much longer, though not for ever.
STALLED_IN_OUTAGE = 600.0
# How long a worker that is shutting down keeps trying to store its last outcomes, beyond the grace period.
LAST_WRITES = 3.0

OnStored = Callable[[list[TaskExecuted], list[TaskFailed]], None]


class Supervisor:
    def __init__(
        self, app: "Scheduler", worker: str, configuration: WorkerConfiguration, daemon: bool, on_stored: OnStored
    ) -> None:
        if configuration.run_jobs:
            boot_message(app, False)
        self._app = app
        self._worker = worker
        self._configuration = configuration
        self._on_stored = on_stored
        self._recorder = Recorder(app, self._stored)
        self.claimer = Claimer(app, worker, configuration, self._recorder)
        self.pool = self.claimer.pool
        self._heartbeat = Heartbeat(app, worker, self._profile, daemon)
        self._reaper = Reaper(app, self._heartbeat, self._recorder)
        self._listener = Listener(app, self.claimer.hint)
        self._listening = self._loop("listener", self._listener.step)
        self._children = self._loop("children", self.pool.step)
        self._beating = self._loop("heartbeat", self._heartbeat.step)
        # The first to stop are those that bring in work, and the last those that running jobs depend on.
        self._intake = [self._loop("reaper", self._reaper.step)]
        self._support = [self._recorder.loop, self._beating]
        if daemon:
            self._intake.append(
                self._loop("ticks", Ticker(app.repository, app.events, lambda _: self.claimer.hint([None])).step)
            )
            self._intake.append(self._loop("pruner", Pruner(app, configuration.keep_days).step))
        if configuration.run_jobs:
            self._intake += [self.claimer.loop, self._listening]
            self._support += [self._children, self._loop("leases", Leases(app, worker, self.pool, self._recorder).step)]
        self.hurry = False

    def join_fleet(self) -> None:
        self._heartbeat.step()

    def start(self) -> None:
        for loop in self._support + self._intake:
            loop.start()

    def idle_since(self, moment: float) -> bool:
        """Say whether, since that moment, nothing has been found to run or to recover."""
        if not self.pool.held():
            self.claimer.loop.wake()
        return self.claimer.idle_at > max(moment, self._reaper.clear_since)

    def stalled(self) -> list[str]:
        now, steady = time.monotonic(), self._heartbeat.steady_for()
        return [
            loop.name
            for loop in self._support + self._intake
            if (since := loop.busy_since)
            and (min(now - since, steady) > STALLED_AFTER or now - since > STALLED_IN_OUTAGE)
        ]

    def finish(self) -> None:
        """Let running jobs end within the grace period, interrupt the rest, and store what became of them."""
        deadline = time.monotonic() + self._configuration.grace
        for loop in self._intake:
            loop.stop()
        self._listener.interrupt()
        self.pool.drain()
        _wait(lambda: self.hurry or not self.pool.held(), deadline)
        self.pool.stop_jobs(self.pool.held(), "interrupted")
        _wait(lambda: self.pool.drained, time.monotonic() + max(EXIT_GRACE, 2 * KILL_AFTER) + 0.5)
        self._children.stop()
        self.pool.close()
        self._children.join(2)
        self.pool.release()
        deadline = max(deadline, time.monotonic() + LAST_WRITES)
        for loop in self._intake:
            loop.join(min(LAST_WRITES, deadline - time.monotonic()))
        _wait(lambda: not self._recorder.waiting, time.monotonic() + LAST_WRITES if self.hurry else deadline)
        for loop in self._support:
            loop.stop()
        for loop in self._support:
            loop.join(1)
        if not self._listening.busy_since:
            self._listener.close()
        # With the database away this would only wait, and the worker drops out of the fleet anyway.
        if self._heartbeat.steady_for() and not self._beating.busy_since:
            with suppress(StorageError):
                self._app.repository.fleet.leave(self._worker)

    def _loop(self, name: str, step: Callable[[], float]) -> Loop:
        return Loop(name, step, self._app.events)

    def _stored(self, executed: list[TaskExecuted], failed: list[TaskFailed]) -> None:
        self._on_stored(executed, failed)
        self.claimer.stored([*executed, *failed])

    def _profile(self) -> WorkerProfile:
        configuration, working = self._configuration, self._configuration.run_jobs
        return WorkerProfile(
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(configuration.queues),
            handlers=sorted(self._app.registry.handlers) if working else [],
            slots=configuration.concurrency * working,
            async_slots=configuration.async_concurrency * working,
            busy=self.pool.busy(False),
            async_busy=self.pool.busy(True),
            stalled=self.stalled() + ["children"] * (self.pool.broken is not None),
        )


def _wait(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)

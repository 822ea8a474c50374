"""One run of a worker, from start to stop: its services, and the order in which they start and end."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import inf

from tickwatch.child.protocol import KILL_AFTER
from tickwatch.errors import StorageError
from tickwatch.events import ExecutionEnded, TaskFailed
from tickwatch.jobs.outcomes import record
from tickwatch.models import WorkerProfile
from tickwatch.repository import Hint
from tickwatch.repository.records import Outcome
from tickwatch.runtime.loop import Loop, WorkerLoop
from tickwatch.scheduler import Scheduler
from tickwatch.scheduling.ticker import Ticker
from tickwatch.worker.booting import boot_message, refuse_green_threads
from tickwatch.worker.claiming.claimer import Claimer
from tickwatch.worker.claiming.messages import Hinted, LookAgain, Message, Stored
from tickwatch.worker.committer import Committer
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.pool.process import EXIT_GRACE
from tickwatch.worker.recorder import OnStored, Recorder
from tickwatch.worker.recorder.refused import record_each
from tickwatch.worker.services.heartbeat import Heartbeat
from tickwatch.worker.services.leases import Leases
from tickwatch.worker.services.listener import Listener
from tickwatch.worker.services.live import LiveSaver
from tickwatch.worker.services.pruner import Pruner
from tickwatch.worker.services.reaper import Reaper
from tickwatch.worker.services.resumer import Resumer
from tickwatch.worker.services.tidier import Tidier

# A step that has taken this long while the database was taking heartbeats is stuck: any call would have timed out.
STALLED_AFTER = 35.0
# Steps that have all raised for this long, while the database was taking heartbeats, will not succeed by chance.
FAILING_AFTER = 10.0
# While the database is away a step may rightly wait much longer, though not for ever.
STALLED_IN_OUTAGE = 600.0
# How long a worker that is shutting down keeps trying to store its last outcomes, beyond the grace period.
LAST_WRITES = 3.0
# Jobs go on without these loops.
_DISPENSABLE = ("listener", "pruner", "resumer", "tidier")


class Supervisor:
    def __init__(
        self, app: Scheduler, worker: str, configuration: WorkerConfiguration, daemon: bool, on_stored: OnStored
    ) -> None:
        refuse_green_threads()
        if configuration.run_jobs:
            # For its error, if children could not import this app.
            boot_message(app, False)
        repository, registry, events = app.repository, app.registry, app.events
        self._repository = repository
        self._registry = registry
        self._events = events
        self._worker = worker
        self._configuration = configuration
        self._on_stored = on_stored
        self._idle_at = -inf
        self._record = partial(record, repository, events, app.cache)
        self._recorder = Recorder(repository, events, self._record, self._stored)
        committer = self._committer = Committer(repository, events)
        self.pool = Pool(
            configuration, registry, events, self._recorder, committer, partial(boot_message, app), self._look_again
        )
        self._claimer = Claimer(
            worker, configuration, repository, registry, events, self.pool, self._recorder, self._idle
        )
        self._heartbeat = Heartbeat(repository, app.tasks, worker, self._profile, daemon)
        self._reaper = Reaper(repository, registry, self._heartbeat, self._record_losses)
        self._listener = Listener(repository, self._hint, self.pool.has_backlog)
        self._listening = Loop("listener", self._listener.step, events, self._listener.interrupt)
        self._children = self._loop("children", self.pool.step)
        self._beating = self._loop("heartbeat", self._heartbeat.step)
        # At shutdown the loops that bring in work stop first, and those that running jobs depend on stop last.
        self._intake = [self._loop("reaper", self._reaper.step)]
        self._support = [self._recorder.loop, self._beating]
        if daemon:
            self._intake.append(self._loop("ticks", Ticker(repository, events, lambda _: self._hint([None])).step))
            self._intake.append(self._loop("pruner", Pruner(repository, configuration.keep_days).step))
        if configuration.run_jobs:
            self._intake += [self._claimer.loop, self._listening, self._loop("resumer", Resumer(repository).step)]
            self._intake.append(self._loop("tidier", Tidier(repository).step))
            self._support += [
                self._children,
                committer.loop,
                self._loop("logs", LiveSaver(repository, events, self.pool).step),
                self._loop("leases", Leases(repository, worker, self.pool, self._recorder).step),
            ]
        self.hurry = False

    def join_fleet(self) -> None:
        self._heartbeat.step()

    def start(self) -> None:
        for loop in self._support + self._intake:
            loop.start()

    def tell_claimer(self, message: Message) -> None:
        if self._configuration.run_jobs:
            self._claimer.send(message)

    def idle_since(self, moment: float) -> bool:
        """Say whether, since that moment, nothing has been found to run or to recover."""
        if not self.pool.held():
            self._look_again()
        return self._idle_at > max(moment, self._reaper.clear_since)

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
        if not self._committer.loop.busy_since:
            self._committer.close()
        # While the database is away, leaving would only wait. A silent worker drops out of the fleet anyway.
        if self._heartbeat.steady_for() and not self._beating.busy_since:
            with suppress(StorageError):
                self._repository.fleet.leave(self._worker)

    def _loop(self, name: WorkerLoop, step: Callable[[], float]) -> Loop:
        return Loop(name, step, self._events)

    def _stored(self, executed: list[ExecutionEnded], failed: list[TaskFailed]) -> None:
        self._on_stored(executed, failed)
        self.tell_claimer(Stored([*executed, *failed]))

    def _record_losses(self, outcomes: Sequence[Outcome]) -> None:
        """Other workers' lost jobs can make way for ours, but do not count as this worker's work."""
        self.tell_claimer(Stored(record_each(self._record, outcomes, self._events)))

    def _hint(self, lanes: list[Hint]) -> None:
        self.tell_claimer(Hinted(lanes))

    def _look_again(self) -> None:
        self.tell_claimer(LookAgain())

    def _idle(self, since: float) -> None:
        self._idle_at = since

    def _failing(self) -> list[str]:
        """Name the loops whose work keeps failing although the database takes heartbeats. A restart may not help."""
        now, steady = time.monotonic(), self._heartbeat.steady_for()
        needed = [loop for loop in self._support + self._intake if loop.name not in _DISPENSABLE]
        failing = [(loop.name, loop.failing_since) for loop in needed] + [("outcomes", self._recorder.refused_since)]
        return [name for name, since in failing if since and min(now - since, steady) > FAILING_AFTER]

    def _profile(self) -> WorkerProfile:
        configuration, working = self._configuration, self._configuration.run_jobs
        return WorkerProfile(
            host=socket.gethostname(),
            pid=os.getpid(),
            queues=list(configuration.queues),
            handlers=sorted(self._registry.handlers) if working else [],
            slots=configuration.concurrency * working,
            async_slots=configuration.async_concurrency * working,
            busy=self.pool.busy(False),
            async_busy=self.pool.busy(True),
            stalled=sorted({*self.stalled(), *self._failing()}),
            cannot_start=self.pool.cannot_start(),
            job_waits=self.pool.job_waits(),
        )


def _wait(condition: Callable[[], bool], deadline: float) -> None:
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.005)

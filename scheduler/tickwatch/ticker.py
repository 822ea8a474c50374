"""Turn due ticks into jobs and skips. Any number of processes may do this at once."""

import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tickwatch.clock import SECOND
from tickwatch.events import SchedulerCompleted, SchedulerFailed, TaskDispatched, TaskError, TaskSkipped
from tickwatch.records import Advance
from tickwatch.ticks import plan

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

# Tasks per transaction. Smaller batches let the first jobs start while later ones are being made.
BATCH = 1_000
# Tasks that other processes add or enable are noticed within this time.
LONGEST_SLEEP = 1.0
# How long to leave a task to another process that is busy with it.
GIVE_WAY = 0.01
NOTE_EVERY = 5.0


class Ticker:
    def __init__(self, app: "Scheduler", on_jobs: Callable[[list[int]], object] = lambda ids: None) -> None:
        self._app = app
        self._on_jobs = on_jobs
        self._noted_at = -NOTE_EVERY

    def step(self) -> float:
        """Deal with one batch of due tasks and return the seconds until the next."""
        started = time.monotonic()
        processed, _, pause = self._batch()
        self._completed(started, processed)
        return pause

    def run_once(self) -> list[int]:
        """Deal with everything that is due, and return the ids of the jobs made."""
        started, total = time.monotonic(), 0
        jobs: list[int] = []
        try:
            while True:
                processed, made, _ = self._batch()
                total += processed
                jobs += made
                if processed < BATCH:
                    break
            self._completed(started, total)
        except Exception as error:
            self._app.events.publish([SchedulerFailed("ticks", time.monotonic() - started, error)])
            raise
        finally:
            self._app.events.flush()
        return jobs

    def _batch(self) -> tuple[int, list[int], float]:
        ticks = self._app.repository.ticks
        due = ticks.due(BATCH)
        if not due.tasks:
            wait = LONGEST_SLEEP if due.next_due_at is None else (due.next_due_at - due.now) / SECOND
            return 0, [], min(wait, LONGEST_SLEEP)
        plans = [plan(task, due.now, due.maintenance, due.live_jobs.get(task.name)) for task in due.tasks]
        applied = ticks.advance(plans, due.maintenance.on)
        jobs = [job_id for _, ids in applied for job_id in ids]
        self._announce(applied)
        if jobs:
            self._on_jobs(jobs)
        return len(applied), jobs, 0.0 if len(applied) == BATCH else GIVE_WAY

    def _completed(self, started: float, processed: int) -> None:
        duration = time.monotonic() - started
        if started - self._noted_at > NOTE_EVERY:
            self._app.repository.ticks.note_pass()
            self._noted_at = started
        self._app.events.publish([SchedulerCompleted(duration, processed)])

    def _announce(self, applied: Sequence[tuple[Advance, list[int]]]) -> None:
        dispatched, skipped, errors = [], [], []
        for advance, ids in applied:
            task = advance.task
            dispatched += [TaskDispatched(task.id, task.name, task.handler, each, task.options.queue) for each in ids]
            skipped += [TaskSkipped(task.id, task.name, task.handler, s.reason, s.count) for s in advance.skips]
            if advance.error is not None:
                errors.append(TaskError(task.id, task.name, task.handler, advance.error))
        for events in (dispatched, skipped, errors):
            self._app.events.publish(events)

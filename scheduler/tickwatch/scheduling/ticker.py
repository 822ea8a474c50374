"""Turn due ticks into jobs and skips. Any number of processes may do this at once."""

import logging
import time
from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant, format_duration
from tickwatch.events import SchedulerCompleted, SchedulerFailed, TaskDispatched, TaskError, TaskSkipped
from tickwatch.repository import Applied, ScheduleRepository, fast_paths
from tickwatch.repository.records import Advance, DueTasks, Maintenance
from tickwatch.runtime.bus import Events
from tickwatch.scheduling.clock_steps import is_disbelieved, noted, was_fast
from tickwatch.scheduling.plan import plan, plan_pass

logger = logging.getLogger("tickwatch")

# Tasks per transaction. Smaller batches let the first jobs start while later ones are being made.
BATCH = 1_000
# Tasks that other processes add or enable are noticed within this time.
LONGEST_SLEEP = 1.0
# How long to leave a task to another process that is busy with it.
GIVE_WAY = 0.01
NOTE_EVERY = 5.0
# The jobs of this many tasks or more that fall due together are written ahead, and committed on the tick.
CROWD = 200
# About the seconds that this takes for each task. The tasks are locked for the second half.
CROWD_COST = 8e-5


class Ticker:
    def __init__(
        self, repository: ScheduleRepository, events: Events, on_jobs: Callable[[list[int]], object] = lambda ids: None
    ) -> None:
        self._ticks = repository.ticks
        self._events = events
        self._on_jobs = on_jobs
        self._noted_at = -NOTE_EVERY
        self._clock_disbelieved = False
        # The next instant at which tasks fall due, and how many of them there are to write ahead.
        self._crowd: tuple[Instant, int] = (0, 0)

    def step(self) -> float:
        """Deal with one batch of due tasks and return the seconds until the next."""
        started = time.monotonic()
        due = self._due()
        if due.tasks:
            applied = self._advance(due, put_off=True)
            wake_at = time.monotonic() + (0.0 if len(applied) == BATCH else GIVE_WAY)
        else:
            read_at = time.monotonic()
            applied, pause = self._look_ahead(due)
            wake_at = read_at + pause
        self._announce(applied)
        self._completed(started, len(applied))
        return max(0.0, min(wake_at - time.monotonic(), LONGEST_SLEEP))

    def run_once(self) -> list[int]:
        """Deal with everything that is due, and return the ids of the jobs made."""
        started, total = time.monotonic(), 0
        jobs: list[int] = []
        try:
            while True:
                due = self._due()
                applied = self._advance(due, put_off=False)
                total += len(applied)
                jobs += self._announce(applied)
                # Tasks that had to wait for another pass are still due.
                if not applied or len(applied) == len(due.tasks) < BATCH:
                    break
            self._completed(started, total)
        except Exception as error:
            self._events.publish([SchedulerFailed("ticks", time.monotonic() - started, error)])
            raise
        finally:
            self._events.flush()
        return jobs

    def apply(self, advance: Advance) -> bool:
        """Store and announce one advance that was planned elsewhere. False if its task has changed since."""
        applied = self._ticks.advance([advance], in_maintenance=False)
        self._announce(applied)
        return bool(applied)

    def _due(self) -> DueTasks:
        """Return what is due, once any step of the clock is on record and has been dealt with."""
        due = self._ticks.due(BATCH)
        if replace(noted(due.clock, due.now), seen_at=due.clock.seen_at) != due.clock:
            self._ticks.note_pass()
            due = self._ticks.due(BATCH)
        step = ((due.clock.seen_at or due.now) - due.now) / SECOND
        was_disbelieved, self._clock_disbelieved = self._clock_disbelieved, is_disbelieved(due.clock, due.now)
        if self._clock_disbelieved and not was_disbelieved:
            logger.error("The database's clock has gone back by %s. Ticks wait for it. Set it.", format_duration(step))
        if was_fast(due.clock, due.now):
            if self._ticks.repair_clock():
                message = (
                    "The database's clock had been about %s fast. Schedules and records now follow the right time."
                )
                logger.warning(message, format_duration(step))
            due = self._ticks.due(BATCH)
        return due if due.clock.behind_since is None else replace(due, tasks=[], next_due_at=None)

    def _advance(self, due: DueTasks, put_off: bool) -> Applied:
        plans = plan_pass(due, put_off)
        return self._ticks.advance(plans, due.maintenance.on) if plans else []

    def _look_ahead(self, due: DueTasks) -> tuple[Applied, float]:
        """With nothing due, write ahead for a crowd, or say how many seconds to wait before looking again."""
        ticks, at = fast_paths.ticks_ahead(self._ticks), due.next_due_at
        if at is None:
            return [], inf
        wait = (at - due.now) / SECOND
        if ticks is None or due.maintenance.on or not CROWD * CROWD_COST < wait < 2 * LONGEST_SLEEP:
            return [], wait
        if self._crowd[0] != at:
            self._crowd = at, ticks.crowd(at, int(LONGEST_SLEEP / CROWD_COST))
        size = self._crowd[1]
        if size < CROWD:
            return [], wait
        if (spare := wait - size * CROWD_COST) > 0:
            return [], spare
        self._crowd = at, 0
        # Those for which there is no time left follow in batches, so that they do not hold up the rest.
        return ticks.advance_at(at, int(wait / CROWD_COST) + 1, lambda task: plan(task, at, Maintenance(), None)), 0.0

    def _completed(self, started: float, processed: int) -> None:
        duration = time.monotonic() - started
        if started - self._noted_at > NOTE_EVERY:
            self._ticks.note_pass()
            self._noted_at = started
        self._events.publish([SchedulerCompleted(duration, processed)])

    def _announce(self, applied: Applied) -> list[int]:
        """Publish what was stored, and return the ids of the jobs."""
        dispatched, skipped, errors = [], [], []
        for advance, ids in applied:
            task = advance.task
            dispatched += [TaskDispatched(task.id, task.name, task.handler, each, task.options.queue) for each in ids]
            skipped += [TaskSkipped(task.id, task.name, task.handler, s.reason, s.count) for s in advance.skips]
            if advance.error is not None:
                errors.append(TaskError(task.id, task.name, task.handler, advance.error))
        for events in (dispatched, skipped, errors):
            self._events.publish(events)
        if jobs := [event.job_id for event in dispatched]:
            self._on_jobs(jobs)
        return jobs

"""Count what this process has done, from its events. To keep that cheap, the lock is taken once for each batch."""

import threading
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from platform import python_version
from typing import get_args

from prometheus_client import Metric
from prometheus_client.samples import Exemplar

from tickwatch import Scheduler
from tickwatch.events import (
    ExecutionEnded,
    SchedulerCompleted,
    SchedulerFailed,
    TaskDispatched,
    TaskError,
    TaskExpired,
    TaskFailed,
    TaskSkipped,
)
from tickwatch.runtime.loop import WorkerLoop
from tickwatch_health.metrics.families import OTHER, counter, gauge, histogram
from tickwatch_health.metrics.handler_counts import DURATIONS, LAGS, HandlerCounts, task_families
from tickwatch_health.tracing import sampled_trace_id

PASSES = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0)
LOOPS = get_args(WorkerLoop)

# Any name can be enqueued, so only this many handlers that the app does not define get series of their own.
MOST_UNDEFINED_HANDLERS = 100
# Only the last few events of each batch are looked at for exemplars, since finding a trace's id is slow.
EXEMPLAR_SAMPLE = 4


class Counters:
    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._lock = threading.Lock()
        self._by_handler: dict[str, HandlerCounts] = {}
        self._undefined_handlers = 0
        self._passes = [0] * (len(PASSES) + 1)
        self._pass_seconds = 0.0
        self._loop_errors = Counter(dict.fromkeys(LOOPS, 0))
        self._schedule_errors = 0
        self._build = {"version": version("tickwatch"), "python": python_version(), "app": app.name}
        app.events.tap("task.executed", self._ended)
        app.events.tap("task.failed", self._failed)
        app.events.tap("task.snoozed", self._waited)
        app.events.tap("task.parked", self._waited)
        app.events.tap("task.dispatched", self._dispatched)
        app.events.tap("task.expired", self._expired)
        app.events.tap("task.skipped", self._skipped)
        app.events.tap("task.error", self._unschedulable)
        app.events.tap("scheduler.completed", self._passed)
        app.events.tap("scheduler.failed", self._loop_failed)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            for handler in self._app.registry.handlers:
                self._counts_of(handler)
            tasks = [({"task": name}, counts.copy()) for name, counts in self._by_handler.items()]
            passes, pass_seconds, errors = self._passes.copy(), self._pass_seconds, self._loop_errors.copy()
        yield from task_families(tasks)
        yield histogram(
            "pass_duration_seconds", "Time taken by a pass over due ticks.", PASSES, [({}, passes, pass_seconds, {})]
        )
        yield counter("loop_errors", "Steps of a background loop that raised.", _by("loop", errors))
        yield counter("schedule_errors", "Times that a stored schedule could not be used.", self._schedule_errors)
        yield counter("cache_hits", "Reads that the cache answered.", _by("tier", self._app.cache.hits))
        yield counter("cache_misses", "Reads that the cache passed on.", _by("tier", self._app.cache.misses))
        yield counter("events_dropped", "Events that a slow receiver missed.", self._app.events.dropped)
        yield gauge("build_info", "Always 1. The labels describe this process.", [(self._build, 1)])

    def _counts_of(self, handler: str) -> HandlerCounts:
        if handler not in self._by_handler and handler not in self._app.registry.handlers:
            if self._undefined_handlers < MOST_UNDEFINED_HANDLERS:
                self._undefined_handlers += 1
            else:
                handler = OTHER
        if handler not in self._by_handler:
            self._by_handler[handler] = HandlerCounts()
        return self._by_handler[handler]

    def _ended(self, events: Sequence[ExecutionEnded]) -> None:
        known = self._by_handler.get
        with self._lock:
            for event in events:
                counts = known(event.handler) or self._counts_of(event.handler)
                duration, lag = event.duration, event.lag
                counts.statuses[event.status] += 1
                counts.durations[bisect_left(DURATIONS, duration)] += 1
                counts.duration += duration
                counts.lags[bisect_left(LAGS, lag)] += 1
                counts.lag += lag
                if (memory := event.memory) is not None:
                    counts.measured += 1
                    counts.memory += memory if memory > 0 else 0
                if event.peak_memory:
                    counts.peak_memory = event.peak_memory
            for event in events[-EXEMPLAR_SAMPLE:]:
                if trace := sampled_trace_id(self._app, event):
                    exemplar = Exemplar({"trace_id": trace}, event.duration, event.started_at + event.last_stretch)
                    self._counts_of(event.handler).exemplars[bisect_left(DURATIONS, event.duration)] = exemplar

    def _failed(self, events: Sequence[TaskFailed]) -> None:
        with self._lock:
            for event in events:
                counts = self._counts_of(event.handler)
                counts.retries += event.will_retry
                if not event.will_retry and event.status != "cancelled":
                    counts.given_up += 1
                    counts.roots_given_up += event.claim.parent_id is None
        self._ended(events)

    def _waited(self, events: Sequence[ExecutionEnded]) -> None:
        """A run that ended in a wait is counted, but its attempt is timed only when that ends."""
        with self._lock:
            for event in events:
                self._counts_of(event.handler).statuses[event.status] += 1

    def _dispatched(self, events: Sequence[TaskDispatched]) -> None:
        known = self._by_handler.get
        with self._lock:
            for event in events:
                (known(event.handler) or self._counts_of(event.handler)).dispatched += 1

    def _expired(self, events: Sequence[TaskExpired]) -> None:
        with self._lock:
            for event in events:
                self._counts_of(event.handler).expired += 1

    def _skipped(self, events: Sequence[TaskSkipped]) -> None:
        with self._lock:
            for event in events:
                self._counts_of(event.handler).skips[event.reason] += event.count

    def _unschedulable(self, events: Sequence[TaskError]) -> None:
        with self._lock:
            self._schedule_errors += len(events)

    def _passed(self, events: Sequence[SchedulerCompleted]) -> None:
        with self._lock:
            for event in events:
                self._passes[bisect_left(PASSES, event.duration)] += 1
                self._pass_seconds += event.duration

    def _loop_failed(self, events: Sequence[SchedulerFailed]) -> None:
        with self._lock:
            self._loop_errors.update(event.loop for event in events)


def _by(label: str, counts: Counter[str]) -> list[tuple[dict[str, str], float]]:
    return [({label: name}, count) for name, count in counts.items()]

"""Write events to the `tickwatch` logger. When many of one kind come at once, the excess is logged as a count."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Sequence
from typing import ClassVar
from weakref import WeakKeyDictionary

import msgspec

from tickwatch import events
from tickwatch.clock import format_duration
from tickwatch.errors import TaskSchedulerError
from tickwatch.events import Event
from tickwatch.runtime.bus import Events
from tickwatch.runtime.log_setup import logger, restore_logging
from tickwatch.runtime.redaction import redact

# Each kind of event gets its number of LINES in each WINDOW of seconds. The rest are only counted.
WINDOW = 10.0
LINES = {
    "task.executed": 50,
    "task.failed": 50,
    "task.expired": 20,
    "task.snoozed": 20,
    "task.parked": 20,
    "task.skipped": 20,
    "task.error": 20,
    "scheduler.failed": 3,
    "scheduler.completed": 0,
    "health.changed": 20,
    "worker.started": 20,
    "worker.restarted": 20,
    "worker.forked": 20,
    "worker.stopped": 20,
    "worker.import_not_shared": 20,
    "worker.child_replaced": 50,
}


class _LeftOut(Event, frozen=True):
    """How many events were not logged. It borrows the name of an event that is never logged, to pass the relay."""

    name: ClassVar[str] = "scheduler.completed"
    event: str
    count: int


class EventLog:
    def __init__(self, source: Events) -> None:
        # A log handler may be slow, so the tap passes events to a private bus, whose receiver thread writes the lines.
        self._relay = Events()
        self._relay.listen()(_write)
        self._lock = threading.Lock()
        self._seen: Counter[str] = Counter()
        self._window_ends = 0.0
        for name in LINES:
            source.tap(name, self._select)

    def flush(self) -> None:
        self._relay.flush()

    def _select(self, batch: Sequence[Event]) -> None:
        name, now = batch[0].name, time.monotonic()
        with self._lock:
            if now >= self._window_ends or name == "worker.stopped":
                left_out = [_LeftOut(kind, n - LINES[kind]) for kind, n in self._seen.items() if 0 < LINES[kind] < n]
                self._relay.publish(left_out)
                self._seen.clear()
                self._window_ends = now + WINDOW
            self._relay.publish(batch[: max(0, LINES[name] - self._seen[name])])
            self._seen[name] += len(batch)


_logs: WeakKeyDictionary[Events, EventLog] = WeakKeyDictionary()


def log_events(source: Events) -> EventLog:
    """Write these events to the `tickwatch` logger. Calling it again changes nothing."""
    restore_logging()
    if source not in _logs:
        _logs[source] = EventLog(source)
    return _logs[source]


def _write(event: Event) -> None:
    level, message = _sentence(event)
    fields = {name: value for name, value in msgspec.structs.asdict(event).items() if name != "claim"}
    error = fields.get("error")
    # Tickwatch's own errors name their cause. Any other exception from a loop is a bug, so its traceback is logged.
    unexpected = error if isinstance(error, BaseException) and not isinstance(error, TaskSchedulerError) else None
    logger.log(level, "%s", redact(message), exc_info=unexpected, extra={"tickwatch": {"event": event.name} | fields})


def _sentence(event: Event) -> tuple[int, str]:
    match event:
        case events.TaskExecuted():
            return (
                logging.INFO,
                f"{event.task_name} succeeded in {format_duration(event.duration)} (job {event.job_id})",
            )
        case events.TaskFailed(error=error):
            where = f" at {error.cause.file}:{error.cause.line}" if error.cause.file else ""
            what = {"failed": "failed", "timeout": "timed out"}.get(event.status, f"was {event.status}")
            job = f"job {event.job_id}, attempt {event.attempt}, {'will retry' if event.will_retry else 'final'}"
            level = logging.WARNING if event.will_retry or event.status == "cancelled" else logging.ERROR
            return level, f"{event.task_name} {what} ({job}){where}: {error.cause}"
        case events.TaskExpired():
            return logging.WARNING, f"{event.task_name} expired before it could start (job {event.job_id})"
        case events.TaskParked():
            what = {"children": "its children", "sleep": "the end of a sleep", "message": "a message"}[event.waits_for]
            return logging.INFO, f"{event.task_name} waits for {what} (job {event.job_id})"
        case events.TaskSnoozed():
            return logging.INFO, f"{event.task_name} snoozed for {format_duration(event.after)} (job {event.job_id})"
        case events.TaskSkipped():
            ticks = "a tick" if event.count == 1 else f"{event.count:,} ticks"
            level = logging.WARNING if event.reason == "missed" else logging.INFO
            return level, f"{event.task_name} skipped {ticks}: {event.reason}"
        case events.TaskError():
            return logging.ERROR, f"{event.task_name} cannot be scheduled: {event.error}"
        case events.SchedulerFailed():
            return logging.ERROR, f"The {event.loop} loop failed, and will try again: {event.error}"
        case events.HealthChanged():
            level = logging.INFO if event.new == "healthy" else logging.WARNING
            return level, f"Health went from {event.old} to {event.new}. {' '.join(event.reasons)}".strip()
        case events.ImportNotShared():
            return logging.WARNING, (
                f"Each child process imports the app afresh, because the import leaves {'; '.join(event.leftovers)}. "
                "To have children start at once and share memory, make these on first use or in @app.on_child_start."
            )
        case events.ChildReplaced():
            return logging.WARNING, f"Child process {event.pid} is being replaced: {event.reason}"
        case _LeftOut():
            return logging.INFO, f"{event.count:,} more {event.event} events were not logged one by one"
    return logging.INFO, f"Worker {getattr(event, 'worker', '')} {event.name.removeprefix('worker.')}"

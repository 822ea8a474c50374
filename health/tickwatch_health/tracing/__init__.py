"""OpenTelemetry traces from the caller's span, through enqueue, to each attempt and the spans of its handler.

Nothing of OpenTelemetry is imported until the program has a provider or the environment names an exporter.
"""

import atexit
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from tickwatch.events import ExecutionEnded
from tickwatch.models import Job
from tickwatch.repository.records import NewJob
from tickwatch.runtime.bus import Events
from tickwatch.scheduler import Scheduler
from tickwatch_health.per_app import existing, per_app
from tickwatch_health.tracing.providers import Providers

if TYPE_CHECKING:
    from tickwatch_health.tracing.spans import Spans

__all__ = ["attach_tracing", "is_tracing", "sampled_trace_id", "shutdown_tracing", "trace_id"]

CLOSING_EVENTS = ("task.executed", "task.failed")
# All that a dead collector can add to a shutdown is this, once for making spans and once for sending them.
SHUTDOWN_WAIT = 1.0


class Tracing:
    def __init__(self, app: Scheduler) -> None:
        self._providers = Providers()
        self._name = app.name
        self._spans: Spans | None = None
        # Spans are made on a receiver's thread, since each costs more than a short job.
        self._relay = Events()
        self._relay.listen(*CLOSING_EVENTS)(self._emit)

    def spans(self) -> "Spans | None":
        """Return what makes spans with the provider now in force, or None while tracing is off."""
        provider = self._providers.current()
        if provider is None:
            return None
        if self._spans is None or not self._spans.serves(provider):
            from tickwatch_health.tracing.spans import Spans

            self._spans = Spans(provider, self._name)
            # Exit handlers run last in, first out, and this one must come before the provider's own.
            atexit.unregister(self.flush)
            atexit.register(self.flush)
        return self._spans

    def around_enqueue(self, job: NewJob) -> AbstractContextManager[str | None]:
        spans = self.spans()
        return spans.enqueue(job) if spans else nullcontext()

    def closed(self, events: Sequence[ExecutionEnded]) -> None:
        if self.spans():
            self._relay.publish(events)

    def flush(self) -> None:
        if self._spans:
            self._relay.flush(SHUTDOWN_WAIT)
            self._spans.flusher.flush(SHUTDOWN_WAIT)

    def _emit(self, event: ExecutionEnded) -> None:
        if self._spans:
            self._spans.emit_attempt(event)


def attach_tracing(app: Scheduler) -> None:
    """Trace this app whenever tracing is on. Calling it again changes nothing."""
    per_app(app, _attach)


def _attach(app: Scheduler) -> Tracing:
    tracing = Tracing(app)
    app.hooks.around_enqueue.append(tracing.around_enqueue)

    def prepare_children(_: object) -> None:
        hook = "tickwatch_health.tracing.child:around_attempt"
        if tracing.spans() and hook not in app.hooks.around_attempt:
            app.hooks.around_attempt.insert(0, hook)

    app.events.tap("worker.started", prepare_children)
    if app.workers:
        prepare_children(None)
    for name in CLOSING_EVENTS:
        app.events.tap(name, tracing.closed)
    return tracing


def is_tracing(app: Scheduler) -> bool:
    """Say whether the app has tracing attached and a provider in force."""
    return _spans(app) is not None


def trace_id(app: Scheduler, job: Job) -> str | None:
    """Return the id of the trace that a job belongs to, in hexadecimal, if it has one."""
    if job.trace is None and not is_tracing(app):
        return None
    from tickwatch_health.tracing.identity import trace_of

    return f"{trace_of(job):032x}"


def sampled_trace_id(app: Scheduler, event: ExecutionEnded) -> str | None:
    """Return the id of an attempt's trace, if its span is sent."""
    spans = _spans(app)
    if spans is None:
        return None
    attempt = spans.attempt_context(event.claim)
    return f"{attempt.trace_id:032x}" if attempt.trace_flags.sampled else None


def shutdown_tracing(app: Scheduler) -> None:
    """Send the spans that are waiting, within two seconds. It also happens when the program exits."""
    if tracing := existing(app, _attach):
        tracing.flush()


def _spans(app: Scheduler) -> "Spans | None":
    tracing = existing(app, _attach)
    return tracing.spans() if tracing else None

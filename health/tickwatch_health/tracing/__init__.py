"""OpenTelemetry traces from the caller's span, through enqueue, to each attempt and the spans of its handler.

Nothing of OpenTelemetry is imported until the program has a provider or the environment names an exporter.
"""

import atexit
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

from tickwatch.events import ExecutionEnded
from tickwatch.models import Job
from tickwatch.runtime.bus import Events
from tickwatch.runtime.hooks import NewJob
from tickwatch.scheduler import Scheduler
from tickwatch_health.tracing.providers import Providers

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from tickwatch_health.tracing.spans import Spans

__all__ = ["attach_tracing", "is_tracing", "sampled_trace_id", "shutdown_tracing", "trace_id"]

CLOSING_EVENTS = ("task.executed", "task.failed", "task.snoozed", "task.parked")
CHILD_HOOK = "tickwatch_health.tracing.child:around_attempt"
PRELOAD = "tickwatch_health.tracing.preload"
# A shutdown waits this long for spans to be made, and as long again for them to be sent.
SHUTDOWN_WAIT = 1.0


class Tracing:
    """An app's one observer for traces. Making it adds its hooks to the app."""

    def __init__(self, app: Scheduler) -> None:
        self._provider = Providers().current
        self._hooks = app.hooks
        self._name = app.name
        self._spans: Spans | None = None
        # Spans are made on a receiver's thread, since each costs more than a short job.
        self._relay = Events()
        self._relay.listen(*CLOSING_EVENTS)(self._emit)
        app.hooks.around_enqueue.append(self._around_enqueue)
        app.events.tap("worker.started", self._prepare_children)
        if app.workers:
            self._prepare_children()
        for name in CLOSING_EVENTS:
            app.events.tap(name, self._closed)

    def use(self, provider: "TracerProvider") -> "Spans":
        """Make spans with this provider from now on, whatever the program or the environment has chosen."""
        self._provider = lambda: provider
        return self._spans_of(provider)

    def spans(self) -> "Spans | None":
        """Return what makes spans with the provider now in force, or None while tracing is off."""
        provider = self._provider()
        return None if provider is None else self._spans_of(provider)

    def _spans_of(self, provider: "TracerProvider") -> "Spans":
        if self._spans is None or not self._spans.serves(provider):
            from tickwatch_health.tracing.spans import Spans

            self._spans = Spans(provider, self._name)
            # Exit handlers run last in, first out, and this one must come before the provider's own.
            atexit.unregister(self.flush)
            atexit.register(self.flush)
        return self._spans

    def _around_enqueue(self, job: NewJob) -> AbstractContextManager[str | None]:
        spans = self.spans()
        return spans.enqueue(job) if spans else nullcontext()

    def _closed(self, events: Sequence[ExecutionEnded]) -> None:
        if self.spans():
            self._relay.publish(events)

    def flush(self) -> None:
        if self._spans:
            self._relay.flush(SHUTDOWN_WAIT)
            self._spans.flusher.flush(SHUTDOWN_WAIT)

    def _prepare_children(self, *_: object) -> None:
        """Children import OpenTelemetry only if tracing is on when their worker starts."""
        if self.spans() and CHILD_HOOK not in self._hooks.around_attempt:
            self._hooks.around_attempt.insert(0, CHILD_HOOK)
            self._hooks.modules.append(PRELOAD)

    def _emit(self, event: ExecutionEnded) -> None:
        if self._spans:
            self._spans.emit_attempt(event)


def attach_tracing(app: Scheduler) -> None:
    """Trace this app whenever tracing is on. Calling it again changes nothing."""
    app.observers.get(Tracing)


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
    if tracing := app.observers.find(Tracing):
        tracing.flush()


def _spans(app: Scheduler) -> "Spans | None":
    tracing = app.observers.find(Tracing)
    return tracing.spans() if tracing else None

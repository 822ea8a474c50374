"""The two spans, named and described by OpenTelemetry's messaging conventions."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import Tracer
from opentelemetry.sdk.trace.id_generator import IdGenerator, RandomIdGenerator
from opentelemetry.sdk.trace.sampling import Decision
from opentelemetry.trace import SpanContext, SpanKind, StatusCode, TraceFlags, TracerProvider

from tickwatch.clock import to_datetime
from tickwatch.events import ExecutionEnded, TaskFailed, TaskParked
from tickwatch.runtime.flusher import Flusher
from tickwatch.runtime.hooks import Claim, NewJob
from tickwatch.runtime.redaction import redact
from tickwatch_health.tracing.identity import GivenIds, SystemIds, span_of, store_context, stored_context, trace_of

Attributes = dict[str, str | int | float | bool]

NANOSECONDS = 1_000_000_000


class Spans:
    def __init__(self, provider: TracerProvider, app_name: str) -> None:
        self._provider = provider
        self._pid = os.getpid()
        self._app_name = app_name
        self.flusher = Flusher("spans", getattr(provider, "force_flush", lambda: None))
        tracer = provider.get_tracer("tickwatch")
        seedable = isinstance(tracer, Tracer) and type(tracer.id_generator) is RandomIdGenerator
        self._enqueues = _with_ids(tracer, SystemIds()) if seedable else tracer
        self._attempts = _with_ids(tracer, GivenIds())

    def serves(self, provider: TracerProvider) -> bool:
        return provider is self._provider and self._pid == os.getpid()

    @contextmanager
    def enqueue(self, job: NewJob) -> Iterator[str | None]:
        attributes = self._attributes(job, "send")
        with self._enqueues.start_as_current_span(f"send {job.handler}", kind=SpanKind.PRODUCER, attributes=attributes):
            yield store_context()

    def attempt_context(self, claim: Claim, parent: Context | None = None) -> SpanContext:
        """Return the context that `emit_attempt` will give this attempt's span."""
        parent = stored_context(claim.trace) if parent is None else parent
        if not isinstance(self._attempts, Tracer):
            # Only the SDK can be told a span's id, so with any other provider the enqueue stands in for the attempt.
            return trace.get_current_span(parent).get_span_context()
        trace_id = trace_of(claim, parent)
        sampling = self._attempts.sampler.should_sample(
            parent, trace_id, f"process {claim.handler}", SpanKind.CONSUMER, self._attempt_attributes(claim), ()
        )
        flags = TraceFlags(
            TraceFlags.SAMPLED if sampling.decision is Decision.RECORD_AND_SAMPLE else TraceFlags.DEFAULT
        )
        return SpanContext(trace_id, span_of(claim), False, flags, sampling.trace_state)

    def emit_attempt(self, event: ExecutionEnded) -> None:
        """Make the span of an attempt that has ended. Its own process may be long dead."""
        claim, started = event.claim, round(event.started_at * NANOSECONDS)
        ended = started + round(event.last_stretch * NANOSECONDS)
        parent = stored_context(claim.trace)
        GivenIds.next.set((trace_of(claim, parent), span_of(claim)))
        span = self._attempts.start_span(
            f"process {claim.handler}", parent, SpanKind.CONSUMER, self._attempt_attributes(claim), start_time=started
        )
        span.set_attributes({"tickwatch.status": event.status, "tickwatch.lag": event.lag})
        if isinstance(event, TaskParked):
            span.set_attribute("tickwatch.waits_for", event.waits_for)
        if isinstance(event, TaskFailed) and span.is_recording():
            _describe_failure(span, event, ended)
        span.end(ended)

    def _attributes(self, job: NewJob | Claim, operation: str) -> Attributes:
        return {
            "messaging.system": "tickwatch",
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            "messaging.destination.name": job.queue,
            "tickwatch.app": self._app_name,
            "tickwatch.task": job.task,
        }

    def _attempt_attributes(self, claim: Claim) -> Attributes:
        attributes = self._attributes(claim, "process")
        attributes |= {"messaging.message.id": str(claim.id), "tickwatch.attempt": claim.attempt}
        if claim.parent_id is not None:
            attributes["tickwatch.parent_id"] = claim.parent_id
        if claim.tick is not None:
            attributes["tickwatch.tick"] = to_datetime(claim.tick).isoformat()
        return attributes


def _with_ids(tracer: trace.Tracer, ids: IdGenerator) -> trace.Tracer:
    """The copy keeps the provider's sampler, resource, limits and processors."""
    if isinstance(tracer, Tracer):
        tracer = copy.copy(tracer)
        tracer.id_generator = ids
    return tracer


def _describe_failure(span: trace.Span, event: TaskFailed, at: int) -> None:
    cause = event.error.cause
    span.set_attributes({"error.type": cause.type, "tickwatch.will_retry": event.will_retry})
    span.set_status(StatusCode.ERROR, redact(str(cause)))
    details = {"type": cause.type, "message": cause.message, "stacktrace": cause.traceback}
    span.add_event("exception", {f"exception.{name}": redact(text) for name, text in details.items() if text}, at)

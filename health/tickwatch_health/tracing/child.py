"""Tracing inside a child process.

Only children import this module, after the app's own and before their first job, so that no job pays for the set-up.
"""

from collections.abc import Iterator

from opentelemetry import context, trace

from tickwatch import CurrentJob, scheduler
from tickwatch.execution.steering import JobStopped
from tickwatch.runtime.flusher import STOPPED_WAIT, Flusher
from tickwatch.runtime.hooks import Claim
from tickwatch.scheduler import Scheduler
from tickwatch_health.tracing import Tracing
from tickwatch_health.tracing.identity import stored_context
from tickwatch_health.tracing.providers import Providers
from tickwatch_health.tracing.spans import Spans

# A child can be killed at any moment, and then loses the spans that it has not flushed.
FLUSH_EVERY = 0.25


def _prepare() -> tuple[dict[Scheduler, Spans], Flusher]:
    """Trace every app that the child has imported, each under its own name, since a handler may enqueue on any."""
    provider = Providers().current()
    if provider is None:
        # The worker's provider was set by code that children do not run. The context is still handed on.
        provider = trace.NoOpTracerProvider()
    elif provider is not trace.get_tracer_provider():
        trace.set_tracer_provider(provider)
    spans = {app: app.observers.get(Tracing).use(provider) for app in list(scheduler.instances)}
    # The apps share the provider, so any one of their flushers sends the spans of all.
    flusher = next(iter(spans.values())).flusher
    flusher.repeat(FLUSH_EVERY)
    return spans, flusher


_spans, _flusher = _prepare()


def _spans_for(claim: Claim) -> Spans:
    """Return the spans of the app that has the job's handler. A sampler may decide by the app's name."""
    own = (spans for app, spans in _spans.items() if claim.handler in app.registry.handlers)
    return next(own, None) or next(iter(_spans.values()))


def around_attempt(job: CurrentJob) -> Iterator[None]:
    """Make the attempt's span the current one. The process that stores the outcome sends it."""
    claim = job.claim
    parent = stored_context(claim.trace)
    attempt = trace.NonRecordingSpan(_spans_for(claim).attempt_context(claim, parent))
    token = context.attach(trace.set_span_in_context(attempt, parent))
    try:
        yield
    except JobStopped:
        _flusher.flush(STOPPED_WAIT)
        raise
    finally:
        context.detach(token)

"""Tracing inside a child process.

Only children import this module, after the app's own and before their first job, which so pays for none of the set-up.
"""

import atexit
from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import context, trace

from tickwatch import scheduler
from tickwatch.execution.execute import JobStopped
from tickwatch.repository.records import Claim
from tickwatch_health.tracing import SHUTDOWN_WAIT, Tracing
from tickwatch_health.tracing.identity import stored_context
from tickwatch_health.tracing.providers import Providers
from tickwatch_health.tracing.spans import Spans

# A child can be killed at any moment, and takes with it the spans of this many seconds.
FLUSH_EVERY = 0.25
# A handler that is being stopped has a second in all.
STOPPED_WAIT = 0.3


def _prepare() -> Spans:
    provider = Providers().current()
    if provider is None:
        # The worker's provider was set by code that children do not run. The context is still handed on.
        provider = trace.NoOpTracerProvider()
    elif provider is not trace.get_tracer_provider():
        trace.set_tracer_provider(provider)
    apps = list(scheduler.instances)
    spans = Spans(provider, apps[0].name if apps else "default")
    for app in apps:
        # These spans take the place of those that the app's module may have attached.
        others = [hook for hook in app.hooks.around_enqueue if not isinstance(getattr(hook, "__self__", None), Tracing)]
        app.hooks.around_enqueue = [*others, spans.enqueue]
    spans.flusher.repeat(FLUSH_EVERY)
    atexit.register(spans.flusher.flush, SHUTDOWN_WAIT)
    return spans


_spans = _prepare()


@contextmanager
def around_attempt(claim: Claim) -> Iterator[None]:
    """Make the attempt's span the current one. The process that stores the outcome sends it."""
    parent = stored_context(claim.trace)
    attempt = trace.NonRecordingSpan(_spans.attempt_context(claim, parent))
    token = context.attach(trace.set_span_in_context(attempt, parent))
    try:
        yield
    except JobStopped:
        _spans.flusher.flush(STOPPED_WAIT)
        raise
    finally:
        context.detach(token)

"""What the worker's and the children's reports share, and all that differs between the SDK's versions 2 and 3."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import msgspec
import sentry_sdk
from sentry_sdk.tracing_utils import has_tracing_enabled
from sentry_sdk.utils import current_stacktrace

from tickwatch.runtime.hooks import Claim

MECHANISM = {"type": "tickwatch", "handled": False}
_PACKAGES = ("tickwatch", "tickwatch_health", "tickwatch_dashboards", "tickwatch_service")


def is_sending() -> bool:
    """`init` without a DSN, as is usual in development, makes a client that has no transport."""
    return sentry_sdk.get_client().transport is not None


def may_send_source() -> bool:
    options = sentry_sdk.get_client().options
    return bool(_allowed(options, "frame_context_lines", "include_source_context"))


def _allowed(options: dict[str, Any], category: str, older_option: str) -> object:
    """Version 3 and the late releases of version 2 have `data_collection`, which the latter fill from older options."""
    collection = options.get("data_collection") or {}
    return collection.get(category, options.get(older_option))


@contextmanager
def job_scope(claim: Claim) -> Iterator[sentry_sdk.Scope]:
    """Enter a scope that starts with the app's own tags and none of another job's, and names the job in each event."""

    def describe(event: Any, hint: object) -> Any:
        options = sentry_sdk.get_client().options
        job: dict[str, Any] = {"task": claim.task, "job_id": claim.id, "attempt": claim.attempt, "queue": claim.queue}
        if _allowed(options, "queues", "send_default_pii"):
            job["args"] = msgspec.json.decode(claim.args)
            # The SDK's scrubber does not look into contexts by itself.
            if scrubber := options.get("event_scrubber"):
                scrubber.scrub_dict(job["args"])
        else:
            # The arguments are the handler's local variables, and they reach whatever it calls or queries.
            for frame in frames_of(event):
                frame.pop("vars", None)
            for crumb in (event.get("breadcrumbs") or {}).get("values", ()):
                if "db.params" in (crumb.get("data") or ()):
                    del crumb["data"]["db.params"]
        event.setdefault("contexts", {})["tickwatch"] = job
        return event

    with sentry_sdk.isolation_scope() as scope:
        for each in (scope, sentry_sdk.get_current_scope()):
            each.clear_breadcrumbs()
            each.set_new_propagation_context()
            each.set_transaction_name(claim.task, "task")
        scope.set_tag("tickwatch.task", claim.task)
        scope.set_tag("tickwatch.job_id", str(claim.id))
        scope.set_tag("tickwatch.attempt", str(claim.attempt))
        scope.set_tag("tickwatch.queue", claim.queue)
        scope.add_event_processor(describe)
        yield scope


@contextmanager
def job_span(claim: Claim) -> Iterator[Callable[[], object]]:
    """Enter the span of an attempt, and give the function that marks it as failed. An exception alone does not.

    Without it, version 3 would make each query a trace of its own, and name the job's events after the last one.
    """
    sdk: Any = sentry_sdk
    fail: Callable[[], object]
    if not hasattr(sdk, "start_transaction"):
        attributes = {"sentry.op": "queue.process", "messaging.destination.name": claim.queue}
        span = sdk.start_span(name=claim.task, attributes=attributes, parent_span=None)
        fail = partial(setattr, span, "status", "error")
    elif not has_tracing_enabled(options := sdk.get_client().options) or options.get("trace_lifecycle") == "stream":
        # Version 2 takes time even over a transaction that it will not send, and refuses one in streaming mode.
        span, fail = nullcontext(), lambda: None
    else:
        span = sdk.start_transaction(name=claim.task, op="queue.process", source="task")
        fail = partial(span.set_status, "internal_error")
    span.__enter__()
    try:
        yield fail
    finally:
        span.__exit__(None, None, None)


def capture_failure(event: Any, hint: Any, status: str, will_retry: bool) -> None:
    event["tags"] = {"tickwatch.status": status, "tickwatch.will_retry": str(will_retry).lower()}
    sentry_sdk.capture_event(event, hint)


def frames_of(event: Any) -> Iterator[dict[str, Any]]:
    for part in ("exception", "threads"):
        for value in (event.get(part) or {}).get("values") or ():
            yield from (value.get("stacktrace") or {}).get("frames") or ()


def is_ours(frame: dict[str, Any]) -> bool:
    return (frame.get("module") or "").partition(".")[0] in _PACKAGES


def _attach_stack(event: Any) -> None:
    """Do what `attach_stacktrace` asks for now. The SDK would do it after the processors that remove variables."""
    options = sentry_sdk.get_client().options
    if options["attach_stacktrace"] and not event.keys() & {"type", "exception", "stacktrace", "threads"}:
        names = options.keys() & {"include_local_variables", "include_source_context", "max_value_length"}
        frames = current_stacktrace(**{name: options[name] for name in names})["frames"]
        stack = {"frames": [frame for frame in frames if frame["module"] != __name__]}
        event["threads"] = {"values": [{"stacktrace": stack, "crashed": False, "current": True}]}


def _without_our_data(event: Any, hint: Any) -> Any:
    # The log line about a failure would be a second event for it, with no stack.
    if getattr(hint.get("log_record"), "tickwatch", {}).get("event") == "task.failed":
        return None
    _attach_stack(event)
    # Tickwatch's variables hold the arguments of whole batches of jobs, and database URLs.
    for frame in filter(is_ours, frames_of(event)):
        frame.pop("vars", None)
    return event


sentry_sdk.get_global_scope().add_event_processor(_without_our_data)

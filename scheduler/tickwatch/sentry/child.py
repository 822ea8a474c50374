"""The middleware that gives each attempt a Sentry scope of its own, and reports what its handler raises."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from itertools import dropwhile
from math import inf
from typing import Any

import sentry_sdk
from sentry_sdk.utils import capture_internal_exceptions, event_from_exception

from tickwatch.execution.context import CurrentJob
from tickwatch.execution.raised import ending_of
from tickwatch.execution.results import Raised
from tickwatch.execution.steering import JobStopped
from tickwatch.runtime.flusher import STOPPED_WAIT, Flusher
from tickwatch.sentry.sdk import MECHANISM, capture_failure, is_ours, job_scope, job_span

# The next job may crash the process, so an attempt waits up to this long for its events to leave.
SEND_WAIT = 1.0
# Longer than any wait, so that the flusher notices a server that does not answer and nobody waits for it again.
FLUSH_TIMEOUT = 30.0


class _Attempt:
    def __init__(self, job: CurrentJob) -> None:
        self._job = job
        self._began = time.monotonic()
        self._has_events = False

    @contextmanager
    def reporting(self) -> Iterator[None]:
        with job_scope(self._job.claim) as scope, job_span(self._job.claim) as fail_span:
            scope.add_event_processor(self._note)
            try:
                yield
            # Any other exception may be a timeout or a cancel, and only the worker knows which.
            except (Exception, SystemExit) as error:
                with capture_internal_exceptions():
                    self._report(error)
                if self._job._reported:
                    fail_span()
                raise

    def send_wait(self) -> float:
        """Return how long to wait for the attempt's events. The wait must not make the attempt time out."""
        if not self._has_events:
            return 0.0
        left = self._began + (self._job.options.timeout or inf) - time.monotonic()
        return min(SEND_WAIT, max(0.0, left / 2))

    def _note(self, event: Any, hint: object) -> Any:
        self._has_events = self._has_events or event.get("type") != "transaction"
        return event

    def _report(self, error: BaseException) -> None:
        job = self._job
        ending = ending_of(error, job.options)
        if not isinstance(ending, Raised):
            return
        will_retry = job.attempt < job.options.max_attempts and not ending.final
        if not (ending.retry_requested and will_retry):
            event: Any
            event, hint = event_from_exception(error, mechanism=dict(MECHANISM))
            stack = event["exception"]["values"][-1].get("stacktrace", {"frames": []})
            stack["frames"] = list(dropwhile(_is_plumbing, stack["frames"])) or stack["frames"]
            capture_failure(event, hint, "failed", will_retry)
            job._reported = True


def _is_plumbing(frame: dict[str, Any]) -> bool:
    return is_ours(frame) or frame.get("module") in ("contextlib", "asyncio.base_events")


class JobScopes:
    """Make it in the process that runs the jobs, since it starts a thread."""

    def __init__(self) -> None:
        self._flusher = Flusher("sentry", lambda: sentry_sdk.flush(FLUSH_TIMEOUT))

    def around_plain(self, job: CurrentJob) -> Iterator[None]:
        attempt = _Attempt(job)
        try:
            with attempt.reporting():
                yield
        except JobStopped:
            # The process is about to be killed, so the SDK's own flush at exit will not run.
            self._flusher.flush(STOPPED_WAIT)
            raise
        finally:
            if wait := attempt.send_wait():
                self._flusher.flush(wait)

    async def around_async(self, job: CurrentJob) -> AsyncIterator[None]:
        attempt = _Attempt(job)
        try:
            with attempt.reporting():
                yield
        finally:
            if wait := attempt.send_wait():
                await self._flusher.aflush(wait)

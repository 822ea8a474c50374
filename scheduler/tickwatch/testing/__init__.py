"""Helpers for testing an app's tasks without a worker, and without waiting."""

import asyncio
import contextvars
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, Self

from tickwatch.clock import SECOND, Duration, Instant, to_datetime, to_instant, to_seconds
from tickwatch.events import Event
from tickwatch.execution.context import running_claim
from tickwatch.execution.execute import Executor
from tickwatch.execution.results import outcome_of
from tickwatch.jobs.expiry import expire_due
from tickwatch.jobs.outcomes import record, started_event
from tickwatch.models import Job
from tickwatch.repository.records import Claim, Outcome
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.late_rules import ready_to_run
from tickwatch.worker.claiming.planner import request_for

__all__ = ["Clock", "EventRecorder", "run_jobs"]


class Clock:
    """A clock that stands still until it is advanced. Use it with `app.configure(clock=clock)`."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = to_instant(start or datetime.now(UTC), "start")

    def __call__(self) -> Instant:
        return self._now

    @property
    def now(self) -> datetime:
        return to_datetime(self._now)

    def advance(self, duration: Duration | str) -> None:
        self._now += round(to_seconds(duration, "duration") * SECOND)

    def set(self, moment: datetime) -> None:
        self._now = to_instant(moment, "moment")


class EventRecorder:
    """Collects an app's events, in order and at once. As a context manager it stops on exit."""

    def __init__(self, app: Scheduler) -> None:
        self.events: list[Event] = []
        self._untaps = [app.events.tap(name, self.events.extend) for name in app.events.signals]

    @property
    def names(self) -> list[str]:
        return [event.name for event in self.events]

    def named(self, name: str) -> list[Any]:
        return [event for event in self.events if event.name == name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for untap in self._untaps:
            untap()


def run_jobs(app: Scheduler) -> list[Job]:
    """Make jobs of due ticks, run every due job in this process, and return those jobs as they then are.

    Arguments, results, retries, limits, `on_failure` and events are the real ones. Timeouts are not enforced.
    """
    app.run_due()
    ran: dict[int, None] = {}
    while claims := _claim_next(app):
        handler = app.registry.handlers[claims[0].handler]
        record(app.repository, app.events, app.cache, [contextvars.copy_context().run(_run, app, handler, claims[0])])
        ran[claims[0].id] = None
    app.events.flush()
    return [app.jobs.get(job_id) for job_id in ran]


def _claim_next(app: Scheduler) -> Sequence[Claim]:
    while (claims := _claim_once(app)) is None:
        pass
    return claims


def _claim_once(app: Scheduler) -> Sequence[Claim] | None:
    """Return None if the job that was claimed had to be handed back for its task's rules."""
    repository, handlers = app.repository, app.registry.handlers
    while expire_due(repository, app.events, repository.claims.outlook()):
        pass
    repository.claims.promote()
    if repository.claims.outlook().held:
        repository.claims.sweep()
    for lane in sorted(repository.claims.outlook().lanes, key=lambda lane: (lane.priority, lane.run_at)):
        handler = handlers.get(lane.handler)
        if handler and (claims := repository.claims.claim("inline", [request_for(lane, handler.options, 1)])):
            return ready_to_run(repository, claims, handlers) or None
    return []


def _run(app: Scheduler, handler: Handler, claim: Claim) -> Outcome:
    running_claim.set(claim)
    app.events.publish([started_event(claim, claim.claimed_at)])
    began = time.monotonic()
    # Ctrl-C, and a test framework's own exceptions, end the test and not only the job.
    executor = Executor(lambda _: handler, caught=(Exception, SystemExit))
    ending = executor.execute_blocking(claim, asyncio.run)
    return outcome_of(claim, ending, handler, claim.claimed_at, time.monotonic() - began)

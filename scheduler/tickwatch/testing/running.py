"""Run jobs in the test's own process, as a child would."""

import atexit
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from weakref import WeakKeyDictionary

from tickwatch.errors import StorageError
from tickwatch.execution import lifespan
from tickwatch.execution.event_loop import EventLoop
from tickwatch.execution.execute import Executor
from tickwatch.execution.progress import ProgressSender
from tickwatch.execution.results import outcome_of
from tickwatch.flow.journals import Journals
from tickwatch.jobs.expiry import expire_due
from tickwatch.jobs.outcomes import record, save_progress, started_event
from tickwatch.jobs.requests import DirectChannel
from tickwatch.models import Job, Progress
from tickwatch.repository.records import Claim, Outcome
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.late_rules import ready_to_run
from tickwatch.worker.claiming.planner import request_for

# One for all apps and all calls, since a module's async clients outlive both.
_loop = EventLoop()
atexit.register(_loop.close)
# The context variables that each app's `on_child_start` functions have set.
_started: "WeakKeyDictionary[Scheduler, Context]" = WeakKeyDictionary()


def run_jobs(app: Scheduler) -> list[Job]:
    """Make jobs of due ticks, run every due job in this process, and return those jobs as they then are.

    Arguments, results, retries, limits, middleware, `on_failure` and events are the real ones. `timeout` is not
    enforced. `on_child_start` functions run at the first call, and `on_child_stop` ones when the app is closed.
    """
    app.run_due()
    if app not in _started:
        _start(app)
    ran: dict[int, None] = {}
    journals = Journals(app.repository)
    while claims := journals.attach(list(_claim_next(app))):
        record(app.repository, app.events, app.cache, [copy_context().run(_run, app, claims[0])])
        ran[claims[0].id] = None
    app.events.flush()
    return [app.jobs.get(job_id) for job_id in ran]


def _start(app: Scheduler) -> None:
    context = Context()
    context.run(lifespan.start, app.hooks, _loop)
    _started[app] = context
    if app.hooks.child_start or app.hooks.child_stop:
        app.hooks.on_close.append(stop := partial(_stop, app))
        atexit.register(stop)


def _stop(app: Scheduler) -> None:
    if (context := _started.pop(app, None)) is not None:
        context.run(lifespan.stop, app.hooks, _loop)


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


def _run(app: Scheduler, claim: Claim) -> Outcome:
    for variable, value in _started.get(app, Context()).items():
        variable.set(value)
    handler, reported = app.registry.handlers[claim.handler], []

    def save(claim: Claim, progress: Progress) -> None:
        reported.append(progress)
        with suppress(StorageError):
            save_progress(app.repository, app.events, [(claim, progress)])

    # The handler's thread must not save progress: it may be holding SQLite's only write lock.
    sender = ProgressSender(save, at_once=False)
    # Ctrl-C, and a test framework's own exceptions, end the test and not only the job.
    executor = Executor(
        lambda _: handler, app.hooks.middleware, sender, DirectChannel(app.repository), caught=(Exception, SystemExit)
    )
    app.events.publish([started_event(claim, claim.claimed_at)])
    began = time.monotonic()
    ending = _loop.run(executor.execute(claim)) if handler.is_async else executor.execute_blocking(claim, _loop)
    duration = time.monotonic() - began
    return outcome_of(claim, ending, handler, claim.claimed_at, duration, progress=reported[-1] if reported else None)

"""Run jobs in the test's own process, as a child would."""

import asyncio
import atexit
from collections.abc import Sequence
from contextvars import Context
from functools import partial
from weakref import WeakKeyDictionary

from tickwatch.execution import lifespan
from tickwatch.flow.journals import Journals
from tickwatch.jobs.expiry import expire_due
from tickwatch.models import Job
from tickwatch.repository.records import Claim
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.late_rules import ready_to_run
from tickwatch.testing.attempt import Attempt
from tickwatch.testing.loops import BorrowedLoop, OwnLoop, off_loop
from tickwatch.worker.claiming.planner import request_for

# One for all apps and all calls, since a module's async clients outlive both.
_loop = OwnLoop()
atexit.register(_loop.close)
# The context variables that each app's `on_child_start` functions have set.
_started: "WeakKeyDictionary[Scheduler, Context]" = WeakKeyDictionary()


def run_jobs(app: Scheduler) -> list[Job]:
    """Make jobs of due ticks, run every due job in this process, and return those jobs as they then are.

    Arguments, results, retries, limits, middleware, `on_failure` and events are the real ones. `timeout` is not
    enforced. `on_child_start` functions run at the first call, and `on_child_stop` ones when the app is closed.
    """
    drain = _Drain(app)
    if app not in _started:
        _start(app)
    while attempt := drain.next(_started.get(app, Context())):
        if attempt.handler.is_async:
            attempt.finish(_loop.finish(_loop.start(attempt.execute(), attempt.context)))
        else:
            attempt.run_blocking(_loop)
    return drain.jobs()


async def arun_jobs(app: Scheduler) -> list[Job]:
    """Like `run_jobs`, with async code on the caller's event loop and all that blocks on another thread.

    The loop may end with the test, so `on_child_start` and `on_child_stop` functions run around each call.
    """
    loop, shared = BorrowedLoop(), Context()
    await off_loop(_stop, app)
    drain = await off_loop(_Drain, app)
    await off_loop(shared.run, lifespan.start, app.hooks, loop)
    try:
        while attempt := await off_loop(drain.next, shared):
            if attempt.handler.is_async:
                await off_loop(attempt.finish, await asyncio.create_task(attempt.execute(), context=attempt.context))
            else:
                await off_loop(attempt.run_blocking, loop)
    finally:
        await off_loop(shared.run, lifespan.stop, app.hooks, loop)
    return await off_loop(drain.jobs)


class _Drain:
    """Claims due jobs one by one, until there are none."""

    def __init__(self, app: Scheduler) -> None:
        app.run_due()
        self._app = app
        self._journals = Journals(app.repository)
        self._ran: dict[int, None] = {}

    def next(self, shared: Context) -> Attempt | None:
        """`shared` has the context variables that `on_child_start` has set."""
        for claim in self._journals.attach(list(_claim_next(self._app))):
            self._ran[claim.id] = None
            return Attempt(self._app, claim, shared)
        return None

    def jobs(self) -> list[Job]:
        self._app.events.flush()
        return [self._app.jobs.get(job_id) for job_id in self._ran]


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

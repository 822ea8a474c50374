"""One attempt at a job, in a test's own process."""

import time
from contextlib import suppress
from contextvars import Context, copy_context

from tickwatch.errors import StorageError
from tickwatch.execution.event_loop import EventLoop, adopt
from tickwatch.execution.execute import Executor
from tickwatch.execution.progress import ProgressSender
from tickwatch.execution.results import Ending, outcome_of
from tickwatch.jobs.outcomes import record, save_progress, started_event
from tickwatch.jobs.requests import DirectChannel
from tickwatch.models import Progress
from tickwatch.repository.records import Claim
from tickwatch.scheduler import Scheduler


class Attempt:
    """Run it in `context`, which has the caller's context variables and, over them, the `shared` ones."""

    def __init__(self, app: Scheduler, claim: Claim, shared: Context) -> None:
        self._app = app
        self._claim = claim
        self._progress: Progress | None = None
        self.handler = app.registry.handlers[claim.handler]
        self.context = copy_context()
        self.context.run(adopt, shared)
        # The handler's thread must not save progress: it may be holding SQLite's only write lock.
        sender, channel = ProgressSender(self._save, at_once=False), DirectChannel(app.repository)
        # Ctrl-C, and a test framework's own exceptions, end the test and not only the job.
        self._executor = self.context.run(
            Executor,
            lambda _: self.handler,
            app.hooks.middleware,
            sender,
            channel,
            app.name,
            caught=(Exception, SystemExit),
        )
        app.events.publish([started_event(claim, claim.claimed_at)])
        self._began = time.monotonic()

    async def execute(self) -> Ending:
        return await self._executor.execute(self._claim)

    def run_blocking(self, loop: EventLoop) -> None:
        self.finish(self.context.run(self._executor.execute_blocking, self._claim, loop))

    def finish(self, ending: Ending) -> None:
        app, claim, duration = self._app, self._claim, time.monotonic() - self._began
        outcome = outcome_of(claim, ending, self.handler, claim.claimed_at, duration, progress=self._progress)
        record(app.repository, app.events, app.cache, [outcome])

    def _save(self, claim: Claim, progress: Progress) -> None:
        self._progress = progress
        with suppress(StorageError):
            save_progress(self._app.repository, self._app.events, [(claim, progress)])

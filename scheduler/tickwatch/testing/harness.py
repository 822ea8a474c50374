"""An app as one test sees it. The pytest plugin's `tickwatch` fixture is one of these."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import Parameter
from typing import Any, ParamSpec

from tickwatch.errors import ConfigurationError, UnknownTaskError
from tickwatch.jobs.digits import text_of
from tickwatch.models import Job
from tickwatch.runtime.engine_urls import checked_url
from tickwatch.scheduler import Scheduler
from tickwatch.tasks.task import Task
from tickwatch.testing.clock import Clock
from tickwatch.testing.running import arun_jobs, run_jobs

P = ParamSpec("P")

# The most jobs that a failed assertion lists.
SHOWN = 20


class Harness:
    def __init__(self, app: Scheduler, clock: Clock) -> None:
        self.app = app
        self.clock = clock

    def run_jobs(self) -> list[Job]:
        return run_jobs(self.app)

    async def arun_jobs(self) -> list[Job]:
        return await arun_jobs(self.app)

    def enqueued(self, task: Task[..., Any] | str | None = None) -> list[Job]:
        """Return the jobs that wait to run, oldest first. Those that are due later are included."""
        name = task.name if isinstance(task, Task) else task
        jobs = list(page := self.app.jobs.list("pending", name))
        while page.next:
            jobs += (page := self.app.jobs.list("pending", name, after=page.next))
        # A misspelled name must not pass a test that expects no jobs.
        if name is not None and not jobs and name not in self.app.registry.handlers:
            self.app.tasks.get(name)
        return sorted(jobs, key=lambda job: job.id)

    def assert_enqueued(self, task: Task[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Job:
        """Return the one waiting job that would call the task with these arguments. Defaults count as given."""
        __tracebackhide__ = True
        handler = self.app.registry.handlers.get(getattr(task, "name", ""))
        if handler is None:
            raise UnknownTaskError(f"{task!r} is not a task of this app. Give the decorated function.")
        codec = handler.codec
        wanted = codec.decode(codec.encode(codec.by_name(args, kwargs)))
        defaults = {name: each.default for name, each in codec.named.items() if each.default is not Parameter.empty}
        found = [job for job in self.enqueued(task) if defaults | codec.decode(text_of(job.args)) == defaults | wanted]
        if len(found) != 1:
            waiting = [f"\n  {_call(job.task, job.args)}" for job in self.enqueued()]
            listed = "".join(waiting[:SHOWN]) + "\n  …" * (len(waiting) > SHOWN)
            raise AssertionError(
                f"Expected one job {_call(task.name, wanted)}, and found {len(found)}. Waiting:{listed or ' nothing'}"
            )
        return found[0]


def _call(task: str, args: dict[str, Any]) -> str:
    return f"{task}({', '.join(f'{name}={value!r:.200}' for name, value in args.items())})"


@contextmanager
def isolated(app: Scheduler, database: Any, clock: Clock | None = None) -> Iterator[Harness]:
    """Point an app at another database and at a clock that stands still, and afterwards at its own again.

    A server's database outlives the test, so there the app also gets a new name, and with it no earlier test's jobs.
    """
    if app._own_repository is not None:
        raise ConfigurationError(
            "This app was given a repository, so it cannot be pointed at a test's database. "
            "Make the app with a repository of the test's own, and use tickwatch.testing.run_jobs."
        )
    before, name = {"database": app.database, "clock": app.clock}, app.name
    harness = Harness(app, clock or Clock())
    app.configure(database=database, clock=harness.clock)
    try:
        if not checked_url(database).startswith("sqlite"):
            app.name = f"test-{secrets.token_hex(6)}"
        # Schedules count from when they are stored, so this must precede the test's first `clock.advance`.
        app.tasks.sync()
        yield harness
    finally:
        app.name = name
        app.configure(**before)

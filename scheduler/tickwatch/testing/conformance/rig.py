"""A repository on a clock that the test controls, with short ways to drive it."""

import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from tickwatch import clock
from tickwatch.models import MAX_PRIORITY, ErrorInfo, JobState, Status, WorkerProfile
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Claim, ClaimRequest, NewJob, Outcome
from tickwatch.scheduler import Scheduler
from tickwatch.testing import Clock

Opener = Callable[[str, clock.Clock], ScheduleRepository]

START = datetime(2030, 1, 1, tzinfo=UTC)


class Rig:
    def __init__(self, open_repository: Opener) -> None:
        self.clock = Clock(START)
        self.name = secrets.token_hex(8)
        self.store = open_repository(self.name, self.clock)
        self.app = self.deploy()

    def deploy(self, **tasks: dict[str, Any]) -> Scheduler:
        """Return an app on this repository that defines these tasks, with these options."""
        app = Scheduler(name=self.name, repository=self.store)
        app.configure(clock=self.clock)
        for name, options in tasks.items():
            app.task(name=name, **options)(lambda: None)
        return app

    def add(self, handler: str = "work", **fields: Any) -> int:
        defaults: dict[str, Any] = {"task": handler, "handler": handler, "queue": "main"}
        return self.store.intake.add(NewJob(**defaults | fields)).ids[0]

    def claim(self, handler: str = "work", worker: str = "a", **fields: Any) -> list[Claim]:
        self.store.claims.promote()
        defaults: dict[str, Any] = {"queue": "main", "limit": 100, "max_attempts": 3, "max_priority": MAX_PRIORITY}
        return self.store.claims.claim(worker, [ClaimRequest(handler=handler, **defaults | fields)])

    def finish(
        self, claim: Claim, status: Status = "success", state: JobState = "completed", **fields: Any
    ) -> list[Outcome]:
        error = None if status == "success" else ErrorInfo("Boom", "it broke", 7, "app.py", 3, "Traceback")
        return self.store.claims.finish([Outcome(claim, status, state, self.clock(), 0.5, error=error, **fields)])

    def beat(self, worker: str, daemon: bool = True, app: Scheduler | None = None) -> str:
        sources = app.tasks.definitions.sources() if app and daemon else {}
        profile = WorkerProfile(host="host", pid=1, queues=[], handlers=[], slots=1, async_slots=1, sources=sources)
        self.store.fleet.heartbeat(f"{worker}-{self.name}", profile, daemon)
        return f"{worker}-{self.name}"

    def state(self, job_id: int) -> JobState:
        return self.app.jobs.get(job_id).state


def ids(claims: list[Claim]) -> list[int]:
    return [claim.id for claim in claims]


def keys(claims: list[Claim]) -> list[tuple[int, int]]:
    return [(claim.id, claim.token) for claim in claims]

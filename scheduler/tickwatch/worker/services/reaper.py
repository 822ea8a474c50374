"""Recover the jobs of workers that have gone."""

import time
from math import inf
from typing import TYPE_CHECKING

from tickwatch.clock import SECOND
from tickwatch.jobs.retries import after_failure
from tickwatch.models import ErrorInfo, Options
from tickwatch.repository.records import Claim, Outcome
from tickwatch.worker.recorder import BATCH, Recorder
from tickwatch.worker.services.heartbeat import Heartbeat

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler


class Reaper:
    """Records as lost the jobs of workers that have stopped renewing."""

    def __init__(self, app: "Scheduler", heartbeat: Heartbeat, recorder: Recorder) -> None:
        self._app = app
        self._heartbeat = heartbeat
        self._recorder = recorder
        # Since when there has been nothing to reap.
        self.clear_since = inf

    def step(self) -> float:
        began, repository = time.monotonic(), self._app.repository
        if (left := repository.leases.until_expiry()) >= 0:
            self.clear_since = min(self.clear_since, began)
            # By halves, since a claim that is being committed cannot be seen, and the database's clock may jump.
            return max(0.5, left / 2)
        self.clear_since = inf
        if self._heartbeat.may_judge():
            now, claims = repository.now(), repository.leases.take_expired(BATCH)
            policies = {handler: self._policy(handler) for handler in {claim.handler for claim in claims}}
            self._recorder.add([after_failure(_lost(claim, now), *policies[claim.handler]) for claim in claims], True)
            return 0.05
        return 1.0

    def _policy(self, name: str) -> tuple[Options, bool]:
        handler = self._app.registry.handlers.get(name)
        task = handler.definition() if handler else self._app.repository.tasks.get(name)
        # With no definition to go by, a second start might be one too many.
        return (task.options, task.has_on_failure) if task else (Options(max_attempts=1), False)


def _lost(claim: Claim, now: int) -> Outcome:
    error = ErrorInfo("WorkerLost", "The worker stopped renewing the job's lease: it died, froze or was cut off.")
    return Outcome(claim, "lost", "failed", claim.claimed_at, max(0, now - claim.claimed_at) / SECOND, error=error)

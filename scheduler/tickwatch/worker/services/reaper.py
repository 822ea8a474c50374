"""Recover the jobs of workers that have stopped renewing their leases."""

import time
from collections.abc import Callable, Sequence
from math import inf

from tickwatch.clock import SECOND
from tickwatch.execution.results import Policy, Stopped, outcome_of
from tickwatch.models import ErrorInfo, Options
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Outcome, TaskRow
from tickwatch.tasks.registry import Registry
from tickwatch.worker.recorder import BATCH
from tickwatch.worker.services.heartbeat import Heartbeat

_LOST = Stopped(
    ErrorInfo("WorkerLost", "The worker stopped renewing the job's lease: it died, froze or was cut off."), "lost"
)


class Reaper:
    def __init__(
        self,
        repository: ScheduleRepository,
        registry: Registry,
        heartbeat: Heartbeat,
        record: Callable[[Sequence[Outcome]], object],
    ) -> None:
        self._repository = repository
        self._registry = registry
        self._heartbeat = heartbeat
        self._record = record
        # Since when there has been nothing to reap.
        self.clear_since = inf

    def step(self) -> float:
        began = time.monotonic()
        if (left := self._repository.leases.until_expiry()) >= 0:
            self.clear_since = min(self.clear_since, began)
            # Wait only half the time: a claim that is being committed is not counted yet, and the clock may jump.
            return max(0.5, left / 2)
        self.clear_since = inf
        if not self._heartbeat.may_judge():
            return 1.0
        now, claims = self._repository.now(), self._repository.leases.take_expired(BATCH)
        policies = {handler: self._policy(handler) for handler in {claim.handler for claim in claims}}
        # If this fails, the leases that were taken over run out again, and the jobs are reaped then.
        self._record(
            [
                outcome_of(
                    claim, _LOST, policies[claim.handler], claim.claimed_at, max(0, now - claim.claimed_at) / SECOND
                )
                for claim in claims
            ]
        )
        return 0.05

    def _policy(self, name: str) -> Policy:
        # With no definition to go by, the job may have been allowed only one start.
        unknown = TaskRow(name=name, handler=name, options=Options(max_attempts=1))
        return self._registry.handlers.get(name) or self._repository.tasks.get(name) or unknown

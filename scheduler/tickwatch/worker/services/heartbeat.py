"""Say that this worker is alive."""

import time
from collections.abc import Callable
from math import inf

from tickwatch.models import WorkerProfile
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import LEASE
from tickwatch.tasks.manager import TaskManager

BEAT = 2.0
# A longer silence between heartbeats counts as an outage.
OUTAGE = 2.5 * BEAT
# A new worker waits this long before it reaps. An outage may have just ended, and the others must get to renew first.
NEWCOMER_WAIT = 2 * BEAT


class Heartbeat:
    """Says that this worker is alive, and keeps its definitions in force while it is the newest."""

    def __init__(
        self,
        repository: ScheduleRepository,
        tasks: TaskManager,
        worker: str,
        profile: Callable[[], WorkerProfile],
        daemon: bool,
    ) -> None:
        self._repository = repository
        self._tasks = tasks
        self._worker = worker
        self._profile = profile
        self._daemon = daemon
        self._beat_at: float | None = None
        self._steady_since = inf
        self._judge_from = inf

    def steady_for(self) -> float:
        """Return for how long the database has been taking this worker's writes."""
        now = time.monotonic()
        return now - self._steady_since if self._beat_at and now - self._beat_at < OUTAGE else 0.0

    def may_judge(self) -> bool:
        """Say whether every live worker has had the chance to renew its leases."""
        return self.steady_for() > 0 and time.monotonic() >= self._judge_from

    def step(self) -> float:
        if self._beat_at is None or time.monotonic() - self._beat_at >= BEAT / 2:
            self._beat()
        self._tasks.sync(self._worker if self._daemon else None)
        return BEAT

    def _beat(self) -> None:
        self._repository.fleet.heartbeat(self._worker, self._profile(), self._daemon)
        now = time.monotonic()
        if self._beat_at is None or now - self._beat_at >= OUTAGE:
            self._steady_since = now
            self._judge_from = now + (NEWCOMER_WAIT if self._beat_at is None else LEASE)
        self._beat_at = now

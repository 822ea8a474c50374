"""Say that this worker is alive."""

import time
from collections.abc import Callable
from math import inf

from msgspec.structs import replace

from tickwatch.clock import SECOND
from tickwatch.models import WorkerProfile
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import LEASE
from tickwatch.tasks.manager import TaskManager

BEAT = 2.0
# A longer silence between heartbeats counts as an outage.
OUTAGE = 2.5 * BEAT
# A new worker waits this long before it reaps. An outage may have just ended, and the others must get to renew first.
NEWCOMER_WAIT = 2 * BEAT
# The database's clock has stepped if it has gained this many seconds on the monotonic clock between two readings.
CLOCK_STEP = 1.0
# Between batches of stored tasks, other writers get a turn.
INHERIT_PAUSE = 0.02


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
        # The most by which the database's clock can have been ahead of the monotonic clock, at the last reading.
        self._clock_lead = inf
        self._stepped_at = self._sync_from = -inf

    def steady_for(self) -> float:
        """Return for how long the database has been taking this worker's writes."""
        now = time.monotonic()
        return now - self._steady_since if self._beat_at and now - self._beat_at < OUTAGE else 0.0

    def may_judge(self) -> bool:
        """Say whether every live worker has had the chance to renew its leases."""
        return self._clock_is_steady() and self.steady_for() > 0 and time.monotonic() >= self._judge_from

    def step(self) -> float:
        if self._beat_at is None or time.monotonic() - self._beat_at >= BEAT / 2:
            self._beat()
        # After an outage or a step of the clock, newer workers look dead until their next heartbeats.
        if not self._clock_is_steady() or time.monotonic() < self._sync_from:
            return BEAT
        if not self._daemon:
            self._tasks.sync()
            return BEAT
        self._tasks.definitions.store(self._worker)
        return INHERIT_PAUSE if self._tasks.definitions.inherit() else BEAT

    def _clock_is_steady(self) -> bool:
        """Read the clock, and say whether every live worker has written since its last step forward."""
        before, now, after = time.monotonic(), self._repository.now() / SECOND, time.monotonic()
        if now - after > self._clock_lead + CLOCK_STEP:
            self._stepped_at = after
        self._clock_lead = now - before
        return after - self._stepped_at >= NEWCOMER_WAIT

    def _beat(self) -> None:
        profile = replace(self._profile(), sources=self._tasks.definitions.sources() if self._daemon else {})
        self._repository.fleet.heartbeat(self._worker, profile, self._daemon)
        now = time.monotonic()
        if self._beat_at is None or now - self._beat_at >= OUTAGE:
            self._steady_since = now
            self._sync_from = -inf if self._beat_at is None else now + NEWCOMER_WAIT
            self._judge_from = now + (NEWCOMER_WAIT if self._beat_at is None else LEASE)
        self._beat_at = now

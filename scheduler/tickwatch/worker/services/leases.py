"""Keep the leases of the jobs that this worker holds."""

import time

from tickwatch.repository import ScheduleRepository
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.recorder import Recorder
from tickwatch.worker.services.heartbeat import BEAT

# With a second for the handler to unwind, a cancelled job is gone within two.
CANCEL_POLL = 0.4


class Leases:
    """Renews the leases of jobs that take a while, and stops those that are cancelled or lost."""

    def __init__(self, repository: ScheduleRepository, worker: str, pool: Pool, recorder: Recorder) -> None:
        self._repository = repository
        self._worker = worker
        self._pool = pool
        self._recorder = recorder

    def step(self) -> float:
        now, leases = time.monotonic(), self._repository.leases
        if self._recorder.overdue_by > BEAT:
            leases.renew(self._recorder.claims())
        jobs = [job for job in self._pool.held() if now - job.claimed_at > CANCEL_POLL / 2]
        if not jobs:
            return CANCEL_POLL
        held = leases.held_by(self._worker, [job.claim.id for job in jobs])
        self._pool.stop_jobs([job for job in jobs if job.key not in held], "lost")
        self._pool.stop_jobs([job for job in jobs if held.get(job.key)], "cancelled")
        if any(now - job.renewed_at > BEAT - CANCEL_POLL for job in jobs):
            renewed = set(leases.renew([job.key for job in jobs]))
            self._pool.renewed([job for job in jobs if job.claim.id in renewed and job.key in held], now)
        return CANCEL_POLL

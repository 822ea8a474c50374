"""Save what running jobs have printed, and how far they have come."""

import time
from collections.abc import Sequence

from tickwatch.jobs.outcomes import save_progress
from tickwatch.repository import ScheduleRepository
from tickwatch.runtime.bus import Events
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.services.heartbeat import BEAT

SAVE_EVERY = 0.4
# A save locks its jobs, and on SQLite everything. Few enough that a cancel or a renewal is never held up for long.
JOBS_PER_SAVE = 50


class LiveSaver:
    """Has a thread of its own, so that leases and cancels do not wait for it."""

    def __init__(self, repository: ScheduleRepository, events: Events, pool: Pool) -> None:
        self._repository = repository
        self._events = events
        self._pool = pool

    def step(self) -> float:
        held = self._pool.held()
        self._save_progress([job for job in held if job.progress != job.saved_progress])
        printing = [job for job in held if job.log and job.log.size > job.log.saved_size]
        for first in range(0, len(printing), JOBS_PER_SAVE):
            self._save_logs(printing[first : first + JOBS_PER_SAVE])
        return SAVE_EVERY

    def _save_progress(self, jobs: Sequence[Assignment]) -> None:
        if latest := [(job, progress) for job in _renewed(jobs) if (progress := job.progress)]:
            saved = save_progress(self._repository, self._events, [(job.claim, progress) for job, progress in latest])
            for job, progress in latest:
                if job.claim.id in saved:
                    job.saved_progress = progress

    def _save_logs(self, jobs: Sequence[Assignment]) -> None:
        if logs := self._pool.unsaved_logs(_renewed(jobs)):
            saved = self._repository.leases.save_logs({job.key: pieces for job, pieces in logs})
            for job, pieces in logs:
                if job.log and job.claim.id in saved:
                    job.log.saved_size = pieces[-1].end


def _renewed(jobs: Sequence[Assignment]) -> list[Assignment]:
    """Leave out the jobs whose leases are overdue. Renewal skips a job that a save has locked, so it must go first."""
    now = time.monotonic()
    return [job for job in jobs if now - job.renewed_at < BEAT + SAVE_EVERY]

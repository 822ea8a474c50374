"""The small services that keep a worker and its fleet in order. Each `step` returns the seconds until the next."""

import time
from collections.abc import Callable
from math import inf
from typing import TYPE_CHECKING

from tickwatch.clock import SECOND
from tickwatch.jobs.retries import after_failure
from tickwatch.models import ErrorInfo, WorkerProfile
from tickwatch.repository import Hint, Watcher
from tickwatch.repository.records import LEASE, Claim, Outcome
from tickwatch.scheduler import PRUNE_BATCH
from tickwatch.tasks.options import Options
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.recorder import BATCH, Recorder

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

BEAT = 2.0
# A longer silence between heartbeats counts as an outage.
OUTAGE = 2.5 * BEAT
# A new worker cannot know whether an outage has just ended, so it gives the others time for one more try.
NEWCOMER_WAIT = 2 * BEAT
# With a second for the handler to unwind, a cancelled job is gone within two.
CANCEL_POLL = 0.4
# Well under the time after which a step counts as stuck.
LISTEN_FOR = 5.0


class Heartbeat:
    """Says that this worker is alive, and keeps its definitions in force while it is the newest."""

    def __init__(self, app: "Scheduler", worker: str, profile: Callable[[], WorkerProfile], daemon: bool) -> None:
        self._app = app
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
        self._app.tasks.sync(self._worker if self._daemon else None)
        return BEAT

    def _beat(self) -> None:
        self._app.repository.fleet.heartbeat(self._worker, self._profile(), self._daemon)
        now = time.monotonic()
        if self._beat_at is None or now - self._beat_at >= OUTAGE:
            self._steady_since = now
            self._judge_from = now + (NEWCOMER_WAIT if self._beat_at is None else LEASE)
        self._beat_at = now


class Leases:
    """Renews the leases of jobs that take a while, saves their logs, and stops those that are cancelled or lost."""

    def __init__(self, app: "Scheduler", worker: str, pool: Pool, recorder: Recorder) -> None:
        self._app = app
        self._worker = worker
        self._pool = pool
        self._recorder = recorder

    def step(self) -> float:
        now, leases = time.monotonic(), self._app.repository.leases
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
        if logs := self._pool.unsaved_logs():
            leases.save_logs({job.key: text for job, _, text in logs})
            for job, size, _ in logs:
                if job.log:
                    job.log.saved_size = size
        return CANCEL_POLL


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


class Pruner:
    def __init__(self, app: "Scheduler", keep_days: float) -> None:
        self._app = app
        self._keep = min(keep_days, 36_500) * 86400

    def step(self) -> float:
        return 0.1 if self._app.repository.history.prune(self._keep, PRUNE_BATCH) >= PRUNE_BATCH else 60.0


class Listener:
    """Passes on the database's hints that there are new jobs."""

    def __init__(self, app: "Scheduler", on_hint: Callable[[list[Hint]], None]) -> None:
        self._app = app
        self._on_hint = on_hint
        self._watcher: Watcher | None = None
        self._stopping = False

    def step(self) -> float:
        try:
            self._watcher = self._watcher or self._app.repository.watch()
            if not self._stopping and (hints := self._watcher.wait(LISTEN_FOR)):
                self._on_hint(hints)
        except BaseException:
            self.close()
            raise
        return 0.0

    def interrupt(self) -> None:
        self._stopping = True
        if watcher := self._watcher:
            watcher.interrupt()

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.close()

"""Send a claim to the database, and pass the jobs that it leases to the pool."""

import time
from collections.abc import Mapping, Sequence
from math import inf

from tickwatch.clock import SECOND, Instant
from tickwatch.flow.journals import Journals
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import START_WITHIN, AttemptKind, Claim, ClaimRequest
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.late_rules import ready_to_run
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.pool.sequences import form_sequences
from tickwatch.worker.recorder import Recorder


class Leasing:
    """Used only on the claimer's thread."""

    def __init__(self, repository: ScheduleRepository, worker: str, pool: Pool, recorder: Recorder) -> None:
        self._repository = repository
        self._worker = worker
        self._pool = pool
        self._recorder = recorder
        self._journals = Journals(repository)
        self._claimed = 0
        # The database's clock less the monotonic clock.
        self._clock_offset: Instant = 0
        # Whether the last claim may have been committed although its answer never came.
        self._unanswered = False

    @property
    def taken(self) -> int:
        """Return how many jobs this worker has claimed and not handed back."""
        return self._claimed - self._recorder.handed_back

    def lease(self, requests: Sequence[ClaimRequest], handlers: Mapping[str, Handler]) -> list[Claim]:
        asked_at, self._unanswered = time.monotonic(), True
        claims = self._repository.claims.claim(self._worker, requests)
        claims = self._journals.attach(ready_to_run(self._repository, claims, handlers))
        if claims:
            self._pool.add(self._assignments(claims, requests, handlers, asked_at))
        self._unanswered = False
        self._claimed += len(claims)
        return claims

    def release_unanswered(self) -> None:
        """Hand back the jobs that the database gave this worker in an answer that never arrived."""
        if not self._unanswered:
            return
        leases = self._repository.leases
        known = {job.claim.id for job in self._pool.held()} | {job_id for job_id, _ in self._recorder.claims()}
        if unknown := [key for key in leases.held_by(self._worker) if key[0] not in known]:
            leases.release(unknown)
        self._unanswered = False

    def _assignments(
        self, claims: list[Claim], requests: Sequence[ClaimRequest], handlers: Mapping[str, Handler], asked_at: float
    ) -> list[Assignment]:
        now = time.monotonic()
        # The answer arrives after the database read its clock, so the largest of similar estimates is the best.
        estimate = claims[0].claimed_at - int(now * SECOND)
        if not 0 < self._clock_offset - estimate <= (now - asked_at) * SECOND:
            self._clock_offset = estimate
        lanes = {}
        for request in requests:
            durations, limited = self._pool.durations(request.handler), bool(request.max_concurrency)
            ahead = request.attempt_kind == AttemptKind.SPARE and not limited and not request.rate
            weight = durations.weight if ahead else 1.0
            lanes[request.handler, request.queue] = handlers[request.handler], durations, weight, limited
        jobs, offset = [], self._clock_offset
        for claim in claims:
            handler, durations, weight, limited = lanes[claim.handler, claim.queue]
            limited = limited or claim.exclusive or claim.concurrency_key is not None
            jobs.append(Assignment(claim, handler, durations, weight, limited, now, asked_at, offset))
        for request in requests:
            if request.per_slot > 1:
                own = [job for job in jobs if (job.claim.handler, job.claim.queue) == (request.handler, request.queue)]
                form_sequences(own, request.slots_for(len(own)), asked_at + START_WITHIN if request.rate else inf)
        return jobs

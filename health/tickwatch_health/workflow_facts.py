"""Find workflows that cannot go on. A job that sleeps or waits for a message is never among them."""

from collections.abc import Sequence

from msgspec import Struct

from tickwatch.clock import SECOND, Instant
from tickwatch.models import Job, WorkerInfo
from tickwatch.monitoring.holds import Slot
from tickwatch.monitoring.queries import Queries
from tickwatch.monitoring.queries.jobs import WaitingLane

# However often health is asked for, parked parents are examined only this often.
SEARCH_EVERY = 4 * SECOND
# How many stalled parents are remembered between searches. A reason names only a few.
REMEMBERED = 10
# For how many seconds a job must have been due before the handlers that wait for it are blamed.
STARVED_FOR = 2.0


class Deadlock(Struct, frozen=True):
    """A running job whose handler waits for another, which needs a slot that only such handlers hold."""

    waiter: Job
    awaited: Job


class StalledParents:
    """Each search covers only some of the parked jobs, so what one has found is remembered until it resumes."""

    def __init__(self, queries: Queries) -> None:
        self._jobs = queries.jobs
        self._searched_at: Instant = 0
        self._known: list[Job] = []

    def read(self, now: Instant, parked_for: float) -> list[Job]:
        # A job that has resumed has another `run_at`, even if it is parked again.
        parked_at, found = {job.id: job.run_at for job in self._known}, []
        if abs(now - self._searched_at) >= SEARCH_EVERY:
            found, self._searched_at = self._jobs.stalled_parents(parked_for), now
        jobs = self._jobs.find_many([*parked_at, *found][:REMEMBERED]).values()
        self._known = [job for job in jobs if job.wait and (job.id in found or job.run_at == parked_at[job.id])]
        return self._known


def find_deadlock(queries: Queries, lanes: Sequence[WaitingLane], workers: Sequence[WorkerInfo]) -> Deadlock | None:
    """It reads nothing unless some worker has reported that all its slots are held by handlers that wait."""
    starved = {
        (lane.handler, lane.queue)
        for lane in lanes
        if lane.waited > STARVED_FOR
        and isinstance(lane.hold, Slot)
        and all(worker.profile.job_waits for worker in lane.hold.workers)
    }
    if not starved:
        return None
    pairs = [pair for worker in workers for pair in worker.profile.job_waits]
    jobs = queries.jobs.find_many([each for pair in pairs for each in pair])
    for waiter, awaited in ((jobs.get(first), jobs.get(second)) for first, second in pairs):
        if waiter and awaited and waiter.state == "running" and _needs(queries, awaited, starved):
            return Deadlock(waiter, awaited)
    return None


def _needs(queries: Queries, job: Job, starved: set[tuple[str, str]]) -> bool:
    """Say whether a job, or a child that it is parked for, stands in one of these lanes."""
    if job.wait:
        child = queries.jobs.pending_child(job.id) if job.wait.kind == "children" else None
        return child is not None and _needs(queries, child, starved)
    return (job.handler, job.queue) in starved and isinstance(queries.jobs.hold(job), Slot)

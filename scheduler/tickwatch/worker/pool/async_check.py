"""Keep the jobs of an async child from paying for one that blocks its loop or does not stop."""

from tickwatch.child.page import LATE
from tickwatch.child.protocol import KILL_AFTER
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.loop_watch import BLOCKED
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.tracker import Tracker


def check_async(child: Child, tracker: Tracker, now: float) -> list[Assignment]:
    """Call it before timeouts are enforced. Returns the jobs that should not wait in this child any longer."""
    held_up = child.loop.look(now, bool(child.jobs or child.loop.abandoned))
    if child.ending:
        return []
    withdrawn = child.take_back_revoked()
    unstarted = child.unstarted()
    for number in unstarted:
        child.jobs[number].begin(now)
    blocker = child.loop.running if held_up > LATE else 0
    if blocker in child.jobs:
        _excuse_others(child, blocker, now)
    stopped = {number: job for number, job in child.jobs.items() if job.stop is not None}
    if blocker in child.jobs and held_up > BLOCKED:
        for number in stopped.keys() - unstarted:
            if number == blocker:
                child.loop.interrupt(number, child.pid)
            else:
                tracker.abandon(child, number, now)
    overdue = [job for job in child.jobs.values() if now >= job.stopped_at + KILL_AFTER] if stopped else []
    if overdue:
        _deal_with_overdue(child, overdue, tracker)
    if child.loop.abandoned and blocker in child.jobs:
        child.loop.abandoned = dict.fromkeys(child.loop.abandoned, now)
    elif any(now > since + KILL_AFTER for since in child.loop.abandoned.values()):
        tracker.replace(child, "a job that was stored as stopped has gone on running.")
        child.end()
    elif not child.jobs and held_up > BLOCKED + 2 * KILL_AFTER:
        tracker.replace(child, "its event loop is blocked by code that belongs to no running job.")
        child.end()
    return withdrawn


def _excuse_others(child: Child, blocker: int, now: float) -> None:
    """Keep the time for which one job holds up the loop from counting towards the timeouts of the others."""
    since = child.loop.credit_since(now)
    for number, job in child.jobs.items():
        if number != blocker:
            job.deadline += now - max(since, job.began or now)


def _deal_with_overdue(child: Child, overdue: list[Assignment], tracker: Tracker) -> None:
    """Only the end of the process ends these jobs. It comes once no other job can finish in it."""
    blocker = child.marked() if child.loop.blocked else None
    if blocker is not None and blocker not in overdue:
        # They cannot unwind before the blocker lets go, and that has a timeout of its own.
        return
    job = blocker or overdue[0]
    tracker.replace(child, f"job {job.claim.id} of {job.claim.task} was stopped, and its code has not ended.")
    if child.loop.blocked or len(overdue) == len(child.jobs):
        child.end()

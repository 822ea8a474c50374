"""Tell a queue that is stuck from one that is only long."""

from tickwatch.models import Execution, WorkerInfo
from tickwatch.monitoring.queries.jobs import WaitingLane
from tickwatch_health.facts import EXECUTION_SAMPLE, Facts

# A job that ended within this many seconds of falling due has kept no other waiting.
PROMPT = 5.0
# In a fleet that fills the sample, a job that started this much after it was due has stood in a queue.
QUEUED = 0.25


def quiet_for(facts: Facts, lane: WaitingLane, worker: WorkerInfo) -> float:
    """Return for how long the worker has done nothing that explains the lane's wait.

    A worker that has room, and runs other jobs as they come, has no reason to leave this lane waiting.
    """
    now, sample = facts.overview.now, facts.executions
    full_sample, profile = len(sample) == EXECUTION_SAMPLE, worker.profile
    # A worker that is over half full is busy enough that any job of its own may have been in the way.
    crowded = profile.busy * 2 > profile.slots or profile.async_busy * 2 > profile.async_slots

    def explains(run: Execution) -> bool:
        queued = run.lag + run.duration > PROMPT or (full_sample and run.lag > QUEUED)
        return run.worker == worker.id and (crowded or queued or run.task == lane.handler)

    latest = next((run.finished_at for run in sample if explains(run)), None)
    if latest is None and full_sample and (crowded or all(run.worker != worker.id for run in sample)):
        # The worker may have finished such a job just before the sample's oldest.
        latest = sample[-1].finished_at
    return (now - max(latest or worker.started_at, worker.started_at)).total_seconds()

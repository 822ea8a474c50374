"""Notice a run that is far longer than usual while it goes on. With no timeout, it may never end and be recorded."""

from collections.abc import Iterator
from datetime import datetime
from statistics import median

from tickwatch.clock import SECOND, Instant, format_duration
from tickwatch.monitoring.queries import Queries
from tickwatch_health.alerts.durations import is_unusual
from tickwatch_health.alerts.findings import LATEST_RUNS, TASKS_EXAMINED, Finding, successes

# A run that has lasted less than this is judged only when it ends.
SHORTEST = 30 * SECOND
# After a longer gap between reads, timing starts again: the database may have been down while jobs finished.
LONGEST_GAP = 20 * SECOND


class RunTimer:
    """Times each attempt from when this process first saw it running, so time spent in a queue never counts."""

    def __init__(self) -> None:
        self._first_seen: dict[tuple[int, int, datetime], Instant] = {}
        self._looked_at: Instant = 0

    def overruns(self, queries: Queries, now: Instant) -> Iterator[Finding]:
        for task, (job_id, seconds) in list(self._longest(queries, now).items())[:TASKS_EXAMINED]:
            row, earlier = queries.tasks.find(task), [run.duration for run in successes(queries, task)]
            in_service = row is None or not (row.disabled_at or row.retired)
            if in_service and is_unusual(seconds, earlier) and seconds > (usual := median(earlier)):
                detail = (
                    f"has been running for over {format_duration(seconds)}, and usually takes {format_duration(usual)} "
                    f"(job {job_id}). Read its log, and cancel it if it is stuck"
                )
                yield Finding(task, row.handler if row else task, now, job_id, detail)

    def _longest(self, queries: Queries, now: Instant) -> dict[str, tuple[int, float]]:
        """Map tasks to their longest-running job and its seconds, longest first."""
        # A workflow resumes as the same attempt, but with another `run_at`.
        running = {(job.id, job.attempts, job.run_at): job.task for job in queries.jobs.running(LATEST_RUNS)}
        known = self._first_seen if abs(now - self._looked_at) <= LONGEST_GAP else {}
        self._first_seen, self._looked_at = {attempt: known.get(attempt, now) for attempt in running}, now
        longest: dict[str, tuple[int, float]] = {}
        for attempt, since in sorted(self._first_seen.items(), key=lambda each: each[1]):
            if now - since >= SHORTEST:
                longest.setdefault(running[attempt], (attempt[0], (now - since) / SECOND))
        return longest

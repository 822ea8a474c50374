"""Find the tasks whose latest execution failed as a workflow's child. Such a failure is the parent's to report."""

from collections.abc import Iterable
from datetime import datetime

from tickwatch.models import FAILURES, Totals
from tickwatch.monitoring.queries import Queries

# Each look-up takes two reads. Tasks beyond this many keep their last answer until a later scrape.
LOOK_UPS_PER_SCRAPE = 25


class FailingChildren:
    def __init__(self, queries: Queries) -> None:
        self._queries = queries
        # For each failing task, when the execution that was last looked up ended, and whether it was a child's.
        self._known: dict[str, tuple[datetime | None, bool]] = {}

    def read(self, totals: Iterable[Totals]) -> list[str]:
        failing = {each.task: each.last_execution for each in totals if each.last_status in FAILURES}
        known = {task: answer for task, answer in self._known.items() if task in failing}
        new = [task for task in failing if task not in known]
        changed = [task for task, (ended, _) in known.items() if ended != failing[task]]
        for task in [*new, *changed][:LOOK_UPS_PER_SCRAPE]:
            # Moved to the end, so that the tasks take turns.
            known.pop(task, None)
            known[task] = failing[task], self._ran_as_child(task)
        self._known = known
        return [task for task, (_, as_child) in known.items() if as_child]

    def _ran_as_child(self, task: str) -> bool:
        jobs = (self._queries.jobs.find(run.job_id) for run in self._queries.history.executions(task, 1))
        return any(job and job.parent_id for job in jobs)

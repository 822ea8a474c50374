"""Delete old history."""

from tickwatch.jobs.pruning import MOST_DAYS, PRUNE_BATCH
from tickwatch.repository import ScheduleRepository
from tickwatch.scheduling.clock_steps import doubted_seconds


class Pruner:
    def __init__(self, repository: ScheduleRepository, keep_days: float) -> None:
        self._repository = repository
        self._keep = min(keep_days, MOST_DAYS) * 86400

    def step(self) -> float:
        due = self._repository.ticks.due(0)
        # A clock that has jumped ahead makes all history look old, and it may yet be put right.
        keep = self._keep + doubted_seconds(due.clock, due.now)
        return 0.1 if self._repository.history.prune(keep, PRUNE_BATCH) >= PRUNE_BATCH else 60.0

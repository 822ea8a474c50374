"""Delete old history."""

from tickwatch.jobs.pruning import MOST_DAYS, PRUNE_BATCH
from tickwatch.repository import ScheduleRepository


class Pruner:
    def __init__(self, repository: ScheduleRepository, keep_days: float) -> None:
        self._repository = repository
        self._keep = min(keep_days, MOST_DAYS) * 86400

    def step(self) -> float:
        return 0.1 if self._repository.history.prune(self._keep, PRUNE_BATCH) >= PRUNE_BATCH else 60.0

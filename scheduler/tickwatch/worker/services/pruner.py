"""Delete old history."""

from typing import TYPE_CHECKING

from tickwatch.jobs.pruning import PRUNE_BATCH

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler


class Pruner:
    def __init__(self, app: "Scheduler", keep_days: float) -> None:
        self._app = app
        self._keep = min(keep_days, 36_500) * 86400

    def step(self) -> float:
        return 0.1 if self._app.repository.history.prune(self._keep, PRUNE_BATCH) >= PRUNE_BATCH else 60.0

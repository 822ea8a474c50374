"""`app.queues`: list, pause and resume queues."""

from collections import defaultdict
from collections.abc import Callable

from tickwatch.clock import optional_datetime
from tickwatch.models import Backlog, QueueInfo
from tickwatch.repository import ScheduleRepository
from tickwatch.runtime.checks import check_name

Queues = list[QueueInfo]


class QueueManager:
    """`declared` gives the queues that this program's tasks use."""

    def __init__(self, repository: Callable[[], ScheduleRepository], declared: Callable[[], set[str]]) -> None:
        self._repository = repository
        self._declared = declared

    def list(self) -> Queues:
        """Return by name the queues that a task uses, that have unfinished jobs or that are paused.

        It counts every unfinished job.
        """
        repository, lanes = self._repository(), defaultdict(list)
        for lane in repository.jobs.backlog():
            lanes[lane.queue].append(lane)
        paused = {name: pause.since for name, pause in repository.claims.pauses().items() if pause.on}
        stored = {task.options.queue for task in repository.tasks.declared()}
        return [
            QueueInfo(
                name=name, paused=name in paused, paused_at=optional_datetime(paused.get(name)), **_sum(lanes[name])
            )
            for name in sorted({*lanes, *paused, *stored, *self._declared()})
        ]

    def pause(self, name: str) -> None:
        """Have no worker start this queue's jobs. It still accepts jobs, and those that are running go on."""
        self._repository().claims.set_paused(check_name(name, "queue"), True)

    def resume(self, name: str) -> None:
        self._repository().claims.set_paused(check_name(name, "queue"), False)


def _sum(lanes: list[Backlog]) -> dict[str, int]:
    return {
        state: sum(getattr(lane, state) for lane in lanes)
        for state in ("due", "held", "scheduled", "running", "parked")
    }

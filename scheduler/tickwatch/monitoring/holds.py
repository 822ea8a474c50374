"""What live workers can take. Explanations, health and the console all ask here, so that they agree."""

from collections.abc import Sequence

from tickwatch.models import WorkerInfo


class Capacity:
    def __init__(self, workers: Sequence[WorkerInfo]) -> None:
        self._offers = [(worker, set(worker.profile.handlers), worker.profile.queues) for worker in workers]

    def able(self, handler: str, queue: str) -> list[WorkerInfo]:
        return [w for w, handlers, queues in self._offers if handler in handlers and (not queues or queue in queues)]


def is_full(worker: WorkerInfo) -> bool:
    return worker.profile.busy >= worker.profile.slots or worker.profile.async_busy >= worker.profile.async_slots

"""What a running handler asks its worker to store. The worker commits the requests of many jobs together."""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from tickwatch.errors import StorageError
from tickwatch.repository import ScheduleRepository, fast_paths
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.repository.steps import Checkpoint


class Enqueue(Struct, frozen=True, array_like=True, tag=1, gc=False):
    job: NewJob


Request = Checkpoint | Enqueue


class Answer(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """`held` is False for a checkpoint whose claim no longer holds. `error` says why the storage failed."""

    held: bool = True
    receipt: Receipt | None = None
    error: str | None = None


class Channel(Protocol):
    """Both methods return once the request has been dealt with, or at once with None if it cannot be sent from here."""

    def ask(self, request: Request) -> Answer | None: ...

    async def aask(self, request: Request) -> Answer | None: ...


_HELD, _NOT_HELD = Answer(), Answer(False)


def answer_all(repository: ScheduleRepository, requests: Sequence[Request]) -> list[Answer]:
    """Store requests, with one commit for each kind."""
    saved = iter(_save(repository, [each for each in requests if isinstance(each, Checkpoint)]))
    added = iter(_add(repository, [each.job for each in requests if isinstance(each, Enqueue)]))
    return [next(saved if isinstance(each, Checkpoint) else added) for each in requests]


def _save(repository: ScheduleRepository, checkpoints: Sequence[Checkpoint]) -> list[Answer]:
    try:
        held = repository.steps.save(checkpoints) if checkpoints else set()
    except Exception as error:
        return [_failed(error)] * len(checkpoints)
    return [_HELD if (each.job_id, each.token) in held else _NOT_HELD for each in checkpoints]


def _add(repository: ScheduleRepository, jobs: Sequence[NewJob]) -> list[Answer]:
    try:
        receipts = fast_paths.add_each(repository.intake, jobs) if jobs else []
    except Exception as error:
        return [_failed(error)] * len(jobs)
    return [Answer(receipt=each) if isinstance(each, Receipt) else _failed(each) for each in receipts]


def _failed(error: Exception) -> Answer:
    return Answer(error=str(error) if isinstance(error, StorageError) else f"{type(error).__name__}: {error}")


class DirectChannel:
    """For jobs that run without a worker: each request is stored at once, from this process."""

    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository

    def ask(self, request: Request) -> Answer:
        [answer] = answer_all(self._repository, [request])
        if answer.error:
            raise StorageError(answer.error)
        return answer

    async def aask(self, request: Request) -> Answer:
        return self.ask(request)

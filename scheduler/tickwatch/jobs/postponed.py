"""Jobs that are stored only once a transaction on another database has committed."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from tickwatch.errors import ConflictError
from tickwatch.jobs.digits import decode_arguments
from tickwatch.models import Job
from tickwatch.repository.records import NewJob
from tickwatch.runtime.transactions import OpenTransaction


class PostponedJob:
    """Has the attributes of its `Job` once that is stored. Until then it has only those that the caller chose."""

    def __init__(self, job: NewJob, stored: list[Job], index: int) -> None:
        self._job, self._stored, self._index = job, stored, index

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(Job, name):
            raise AttributeError(f"A job has no attribute {name!r}.")
        if self._stored:
            return getattr(self._stored[self._index], name)
        if name in ("task", "key", "queue", "priority"):
            return getattr(self._job, name)
        if name == "args":
            return decode_arguments(self._job.args)
        raise ConflictError(
            f"This job has no {name} yet. It is stored when the transaction commits, because Tickwatch's tables are in "
            "another database. Read it after the commit, or give the job a key and find it by that."
        )

    def __repr__(self) -> str:
        return repr(self._stored[self._index]) if self._stored else f"<Job of {self._job.task}, not stored yet>"


def must_wait(connection: object) -> bool:
    return connection is not None and isinstance(connection, OpenTransaction) and not connection.joins


def postponed(transaction: OpenTransaction, jobs: Sequence[NewJob], submit: Callable[[], list[Job]]) -> list[Job]:
    """Call `submit`, which stores these jobs, after the commit."""
    stored: list[Job] = []
    transaction.on_commit(lambda: stored.extend(submit()))
    return [cast(Job, PostponedJob(job, stored, index)) for index, job in enumerate(jobs)]

"""The one step in which a job ends, whether by its outcome, by a cancel or by the loss of its worker."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct
from sqlalchemy import ColumnElement, or_

from tickwatch.repository.records import NewJob
from tickwatch.store.admission import Admission, limits_of
from tickwatch.store.archive import ENTRY_TYPES, Archive, Entry, entry_size
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.queue import Mover
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.family import Family
from tickwatch.store.router import IntakeRouter


class Closed(Struct, gc=False, array_like=True):
    """A job that was closed. Any column of the jobs table can be added as a field, and costs no further statement."""

    id: int
    token: int
    concurrency_key: str | None
    key_limit: int | None
    parent_id: int | None
    has_steps: bool | None


def _has_consequences(job: Any) -> ColumnElement[bool]:
    """Match the jobs whose end concerns other jobs. Only these are sure to be read as `Closed`."""
    return or_(job.concurrency_key.is_not(None), job.parent_id.is_not(None), job.has_steps.is_not(None))


class Closing(Part):
    def __init__(self, db: Database, intake: IntakeRouter) -> None:
        super().__init__(db)
        self.intake = intake
        self._family = Family(db)
        self._admission = Admission(db)

    def close(
        self, tx: Tx, entries: Sequence[Entry], follow_ups: Mapping[tuple[int, int], NewJob] | None = None
    ) -> set[tuple[int, int]]:
        """Move jobs into history. Return the id and token of each entry that was out of date, and so closed nothing.

        Whatever must happen exactly once when a job ends belongs here, where it shares the transaction. So far that is
        storing the `follow_ups`, which are given by the id and token of the job that they follow, cancelling the
        descendants of a cancelled job, counting children off, and admitting the next jobs of the concurrency keys.
        """
        closed, outdated = self._move_all(tx, entries)
        descendants = self._cancel_descendants(tx, entries, closed)
        self._family.count_off(tx, [job.parent_id for job in closed if job.parent_id])
        if follow_ups:
            self.intake.add(tx, [new for key, new in follow_ups.items() if key not in outdated])
        self._admission.admit(tx, limits_of(closed + descendants))
        return outdated

    def _move_all(self, tx: Tx, entries: Sequence[Entry]) -> tuple[list[Closed], set[tuple[int, int]]]:
        closed: list[Closed] = []
        outdated: set[tuple[int, int]] = set()
        for chunk in in_chunks(entries, entry_size):
            moved, left = self._move(tx, chunk)
            closed += moved
            outdated.update([(entry.job, entry.fence) for entry in left])
        return closed, outdated

    def _cancel_descendants(self, tx: Tx, entries: Sequence[Entry], closed: list[Closed]) -> list[Closed]:
        descendants: list[Closed] = []
        while with_steps := {job.id for job in closed if job.has_steps}:
            parents = [each.job for each in entries if each.closed_as == "cancelled" and each.job in with_steps]
            entries = self._family.cancel_children(tx, parents)
            closed, _ = self._move_all(tx, entries)
            descendants += closed
        return descendants

    @cached_property
    def _move(self) -> Mover[Closed]:
        return self.dialect.mover(self.t.jobs, ENTRY_TYPES, Archive(self.db).copying, Closed, _has_consequences)

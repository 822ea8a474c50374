"""Store how far running jobs have come."""

from collections.abc import Mapping
from functools import cached_property

import msgspec
from sqlalchemy import BigInteger, Executable, Text, update

from tickwatch.models import Progress
from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx


def read_progress(text: str | None) -> Progress | None:
    return None if text is None else msgspec.json.decode(text, type=Progress)


class StoredProgress(Part):
    def set(self, tx: Tx, progress: Mapping[int, Progress]) -> None:
        """The caller has locked the jobs and checked their tokens."""
        if rows := [{"job": job, "reached": msgspec.json.encode(each).decode()} for job, each in progress.items()]:
            tx.rows(self._update, rows=rows, ids=list(progress))

    @cached_property
    def _update(self) -> Executable:
        jobs, given = self.t.jobs, self.dialect.rows(job=BigInteger, reached=Text).c
        return update(jobs).where(self.dialect.joined(jobs.c.id, given.job)).values(progress=given.reached)

"""Write the rows of history. Each is a copy of a job, with an entry that says how an attempt or the job ended."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, Executable, Insert, Text, case, func, insert, select

from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import Line
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.schema import JOB_COLUMNS


class Entry(Struct, omit_defaults=True, gc=False):
    """What a history row adds to its job. The names differ from the job's columns, so that the two can be joined."""

    job: int
    fence: int
    closed_as: str | None
    ending: str | None = None
    began: int | None = None
    took: int | None = None
    rss: int | None = None
    peak: int | None = None
    returned: str | None = None
    failure: str | None = None
    output: str | None = None


ENTRY_TYPES: dict[str, Any] = (
    dict.fromkeys(("job", "fence", "began", "took", "rss", "peak"), BigInteger)
    | dict.fromkeys(("closed_as", "ending", "returned", "failure"), Line)
    | {"output": Text}
)


def entry_size(entry: Entry) -> int:
    return 100 + len(entry.returned or "") + len(entry.failure or "") + len(entry.output or "")


class Archive(Part):
    def add_attempts(self, tx: Tx, entries: Sequence[Entry]) -> None:
        """Record attempts of jobs that stay unfinished. The caller has locked the jobs."""
        for chunk in in_chunks(entries, entry_size):
            tx.rows(self._copy, rows=chunk, ids=[entry.job for entry in chunk])

    @cached_property
    def _copy(self) -> Executable:
        jobs, given = self.t.jobs, self.dialect.rows(**ENTRY_TYPES)
        return self.copying(jobs.c, given.c, given.join(jobs, self.dialect.joined(jobs.c.id, given.c.job)))

    def copying(self, job: Any, entry: Any, source: Any) -> Insert:
        """Return the statement that adds a row for each in `source`, given the columns of its job and of its entry."""
        values = {name: job[name] for name in JOB_COLUMNS} | {
            "job_id": entry.job,
            "token": entry.fence,
            "status": entry.ending,
            "job_state": entry.closed_as,
            "started_at": entry.began,
            "finished_at": self.db.now,
            "duration": entry.took,
            "memory": entry.rss,
            "peak_memory": entry.peak,
            "result": entry.returned,
            "error": entry.failure,
            "log": func.coalesce(entry.output, job.log),
            "args": case((entry.closed_as.is_not(None), job.args)),
        }
        rows = select(*(value.label(name) for name, value in values.items())).select_from(source)
        return insert(self.t.history).from_select(list(values), rows)
